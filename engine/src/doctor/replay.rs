//! Runs a reproduction again.

use std::time::Instant;

use super::chart::Observer;
use super::report::{Outcome, Report};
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
        self.on_each_adapter(observer, |examiner| {
            let started = Instant::now();
            let mut result = reproduction.untried();
            if examiner.admits(reproduction.origin().needs, &mut result) {
                let (mut failed, mut failures, mut strain) = (None, 0, 0f64);
                for attempt in (0..times).map(|_| examiner.subject.attempt(reproduction.trial.clone())) {
                    if attempt.outcome() == Outcome::Passed {
                        strain = strain.max(attempt.strain());
                    } else {
                        failed.get_or_insert(attempt);
                        failures += 1;
                    }
                }
                (result.outcome, result.error) = (Outcome::Passed, Some(strain as f32 * result.error_budget));
                if let Some(attempt) = failed {
                    attempt.describe(&mut result);
                    if failures < times {
                        result.outcome = Outcome::Flaky;
                        result.cause = result
                            .cause
                            .map(|cause| format!("it failed {failures} of {times} times: {cause}"));
                    }
                    examiner.reproduce(reproduction.origin(), &attempt, &mut result);
                }
            }
            result.seconds = started.elapsed().as_secs_f64();
            examiner.chart.record(result);
            Ok(())
        })?;
        Ok(self.finish())
    }
}
