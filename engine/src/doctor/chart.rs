//! One adapter's part of a report, as it is filled in.

use super::report::{AdapterReport, KernelReport, Report};

/// Hears of each change to a report, and of the result that made it if there is one.
pub type Observer<'a> = dyn FnMut(&Report, Option<(&AdapterReport, &KernelReport)>) + 'a;

pub(super) struct Chart<'a> {
    pub report: &'a mut Report,
    /// Its place in the report.
    pub index: usize,
    pub observer: &'a mut Observer<'a>,
}

impl Chart<'_> {
    pub(super) fn adapter(&mut self) -> &mut AdapterReport {
        &mut self.report.adapters[self.index]
    }

    pub(super) fn kernels(&self) -> &[KernelReport] {
        &self.report.adapters[self.index].kernels
    }

    pub(super) fn find(&mut self, name: &str) -> Option<&mut KernelReport> {
        self.adapter().kernels.iter_mut().find(|kernel| kernel.name() == name)
    }

    /// In place of any result of the same name.
    pub(super) fn record(&mut self, kernel: KernelReport) {
        match self.find(&kernel.name()) {
            Some(earlier) => earlier.clone_from(&kernel),
            None => self.adapter().kernels.push(kernel.clone()),
        }
        (self.observer)(self.report, Some((&self.report.adapters[self.index], &kernel)));
    }

    pub(super) fn announce(&mut self) {
        (self.observer)(self.report, None);
    }
}
