//! Runs a reproduction again.

use std::time::Instant;

use pollster::block_on;

use super::chart::Observer;
use super::report::{KernelReport, Outcome, Report};
use super::reproduction::Reproduction;
use super::survey::Doctor;
use crate::error::Result;

impl Doctor {
    /// Runs the dispatch this many `times` on each adapter.
    pub fn replay(
        mut self,
        reproduction: &Reproduction,
        times: usize,
        observer: &mut Observer<'_>,
    ) -> Result<Report> {
        self.report.adapters.iter_mut().for_each(|adapter| adapter.kernels.push(reproduction.untried()));
        self.report.notes.extend(reproduction.remark());
        block_on(self.on_each_adapter(observer, async |examiner| {
            let started = Instant::now();
            let mut result = reproduction.untried();
            if !examiner.admits(reproduction.origin().needs, &mut result) {
                examiner.chart.record(result);
                return Ok(());
            }
            let (mut first_failure, mut failures, mut strain) = (None, 0, 0f64);
            // The report is kept up to date, since a long hunt is often stopped.
            for done in 1..=times {
                let attempt = examiner.subject.attempt(reproduction.trial.clone()).await;
                if attempt.outcome() == Outcome::Passed {
                    strain = strain.max(attempt.strain());
                } else {
                    failures += 1;
                    first_failure.get_or_insert_with(|| {
                        let mut failure = reproduction.untried();
                        attempt.describe(&mut failure);
                        examiner.reproduce(reproduction.origin(), &attempt, &mut failure);
                        failure
                    });
                }
                let error = Some(strain as f32 * result.error_budget);
                let passed = || KernelReport { outcome: Outcome::Passed, error, ..result.clone() };
                let mut latest = first_failure.clone().unwrap_or_else(passed);
                if (1..done).contains(&failures) {
                    latest.outcome = Outcome::Flaky;
                    latest.cause =
                        latest.cause.map(|cause| format!("it failed {failures} of {done} times: {cause}"));
                }
                examiner.chart.record(KernelReport { seconds: started.elapsed().as_secs_f64(), ..latest });
            }
            Ok(())
        }))?;
        Ok(block_on(self.finish()))
    }
}
