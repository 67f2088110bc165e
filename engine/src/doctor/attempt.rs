//! A trial as it went on a device.

use keel_core::Fault;

use super::report::{KernelReport, Outcome, outcome_of};
use crate::gpu::trial::{Element, Output, Trial, Written};

#[derive(Clone)]
pub(super) struct Attempt {
    pub trial: Trial,
    pub written: Result<Written, Fault>,
}

/// One number that a device wrote, beside the CPU's.
#[derive(Clone, Copy)]
pub(super) struct Comparison<'a> {
    pub output: &'a Output,
    pub element: Element,
    /// None after a fault.
    pub actual: Option<f64>,
}

impl Comparison<'_> {
    pub(super) fn strain(&self) -> f64 {
        self.actual.map_or(0.0, |actual| self.element.strain(actual))
    }

    pub(super) fn differs(&self) -> bool {
        self.strain() > 1.0
    }
}

impl Attempt {
    pub(super) fn comparisons(&self) -> impl Iterator<Item = Comparison<'_>> {
        self.trial.outputs.iter().flat_map(|output| {
            let mut actual =
                self.written.as_ref().map(|written| output.actual(written)).unwrap_or_default().into_iter();
            output.elements.iter().map(move |&element| Comparison { output, element, actual: actual.next() })
        })
    }

    /// The largest difference, as a fraction of its tolerance.
    pub(super) fn strain(&self) -> f64 {
        self.comparisons().map(|comparison| comparison.strain()).fold(0.0, f64::max)
    }

    pub(super) fn outcome(&self) -> Outcome {
        match &self.written {
            Err(fault) => outcome_of(fault),
            Ok(_) if self.strain() > 1.0 => Outcome::Wrong,
            Ok(_) => Outcome::Passed,
        }
    }

    pub(super) fn describe(&self, result: &mut KernelReport) {
        (result.outcome, result.cause) = (self.outcome(), self.cause());
        // Finite, so that it can be saved as JSON.
        let error = (self.strain() as f32 * result.error_budget).min(f32::MAX);
        result.error = self.written.is_ok().then_some(error);
    }

    /// None if it passed.
    pub(super) fn cause(&self) -> Option<String> {
        if let Err(fault) = &self.written {
            return Some(fault.detail.clone());
        }
        let Comparison { output, element, actual } = self.comparisons().find(Comparison::differs)?;
        let count =
            self.comparisons().filter(|other| std::ptr::eq(other.output, output) && other.differs()).count();
        let [expected, actual] = [element.expected, actual?].map(|value| output.number.text(value));
        let (all, name, place) = (output.elements.len(), &output.name, output.place(element));
        Some(format!(
            "{count} of {all} numbers are wrong in the {name}; at {place} it has {actual} for {expected}"
        ))
    }
}
