//! One run of the doctor at a time, which any tab of the chat page can watch.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use keel_engine::doctor::Report;
use keel_engine::tools::{Doctor, Selection, Speeds};
use keel_engine::{DeviceOptions, Error};

use crate::settings;

/// The report of the latest run, which is going on unless that is finished.
#[derive(Default)]
pub(super) struct Checkup(Mutex<Option<Report>>);

impl Checkup {
    pub(super) fn report(&self) -> MutexGuard<'_, Option<Report>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Does nothing while a run is going on.
    pub(super) fn start(self: &Arc<Self>, options: DeviceOptions) -> io::Result<()> {
        let mut report = self.report();
        if report.as_ref().is_none_or(|report| report.is_finished) {
            let checkup = Arc::clone(self);
            let run = move || checkup.end(checkup.examine(&options));
            // The runtime would wait for a thread of its own before the server could exit.
            std::thread::Builder::new().name("keel-doctor".into()).spawn(run)?;
            *report = Some(Report::default());
        }
        Ok(())
    }

    /// Nothing is timed, since models may be using the device.
    fn examine(&self, options: &DeviceOptions) -> Result<Report, Error> {
        let doctor = Doctor::new(options, settings::reproductions())?;
        let observer = &mut |report: &Report, _: Option<(&_, &_)>| *self.report() = Some(report.clone());
        doctor.examine(&Selection::default().cases()?, Speeds::None, observer)
    }

    fn end(&self, outcome: Result<Report, Error>) {
        let mut latest = self.report();
        let mut report = outcome.unwrap_or_else(|cause| {
            let mut report = latest.take().unwrap_or_default();
            report.failures.push(cause.to_string());
            report
        });
        report.is_finished = true;
        *latest = Some(report);
    }
}
