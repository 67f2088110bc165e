//! Tests every kernel variant on every adapter, with no model and no network.

mod attempt;
mod cases;
mod chart;
mod divergence;
mod examination;
mod examiner;
mod replay;
mod report;
mod reproduction;
mod stress;
mod subject;
mod survey;
mod tally;

pub use report::{AdapterReport, KernelReport, MatrixReport, Outcome, Period, Report, StressReport};

use crate::device::{DeviceOptions, Policy};
use crate::error::Result;

/// What the `keel` program has besides.
pub(crate) mod unstable {
    pub use super::cases::{Cases, Selection};
    pub use super::chart::Observer;
    pub use super::examination::Speeds;
    pub use super::reproduction::Reproduction;
    pub use super::survey::Doctor;
}

/// Tests the adapters that `options` names, or all of them if it names none. The product kernels are
/// tried with two weight formats and attention with one size of head, or with all formats and five sizes if
/// `thorough`. `progress` gets each result as it comes.
pub fn examine(
    options: &DeviceOptions,
    thorough: bool,
    mut progress: impl FnMut(&str, &KernelReport),
) -> Result<Report> {
    let cases = cases::Selection { thorough, ..Default::default() }.cases()?;
    survey::Doctor::new(options, None)?.with_a_device()?.examine(
        &cases,
        examination::Speeds::WithSpread,
        &mut |_, result| {
            result.into_iter().for_each(|(adapter, kernel)| {
                progress(&format!("{} on {}", adapter.name, adapter.backend), kernel)
            });
        },
    )
}

/// Like [`examine`], but it only describes the adapters. None is tested, so each counts as usable.
pub fn list(options: &DeviceOptions) -> Result<Report> {
    list_under(Policy::new(options)?)
}

pub(crate) fn list_under(policy: Policy) -> Result<Report> {
    Ok(survey::Doctor::under(policy, None).with_a_device()?.listing())
}
