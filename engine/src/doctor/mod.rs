//! Tests every kernel variant on every adapter, with no model and no network.

mod attempt;
mod cases;
mod chart;
#[cfg(not(target_family = "wasm"))]
mod divergence;
mod examination;
mod examiner;
#[cfg(not(target_family = "wasm"))]
mod replay;
mod report;
mod reproduction;
#[cfg(not(target_family = "wasm"))]
mod stress;
mod subject;
mod survey;
#[cfg(not(target_family = "wasm"))]
mod tally;

pub use report::{AdapterReport, KernelReport, MatrixReport, Outcome, Period, Report, StressReport};

use crate::device::{DeviceOptions, Policy};
use crate::error::Result;

/// What the `keel` program has besides.
#[cfg(not(target_family = "wasm"))]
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
#[cfg(not(target_family = "wasm"))]
pub fn examine(
    options: &DeviceOptions,
    thorough: bool,
    progress: impl FnMut(&str, &KernelReport),
) -> Result<Report> {
    pollster::block_on(examine_async(options, &ExamineOptions { thorough, timed: true }, progress))
}

/// How much [`examine_async`] does.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExamineOptions {
    /// Whether to try every weight format and five sizes of head.
    pub thorough: bool,
    /// Whether to time each kernel too, and so find those that a model would get.
    pub timed: bool,
}

/// The same tests for async code. Outside a browser, they block the thread that polls them.
pub async fn examine_async(
    options: &DeviceOptions,
    &ExamineOptions { thorough, timed }: &ExamineOptions,
    mut progress: impl FnMut(&str, &KernelReport),
) -> Result<Report> {
    let cases = cases::Selection { thorough, ..Default::default() }.cases()?;
    let doctor = survey::Doctor::under(Policy::new(options)?, None).await.with_a_device()?;
    let observer: &mut chart::Observer<'_> = &mut |_, result| {
        result.into_iter().for_each(|(adapter, kernel)| {
            progress(&format!("{} on {}", adapter.name, adapter.backend), kernel)
        });
    };
    let speeds = if timed { examination::Speeds::WithSpread } else { examination::Speeds::None };
    doctor.examine_all(&cases, speeds, observer).await
}

/// Like [`examine`], but it only describes the adapters. None is tested, so each counts as usable.
#[cfg(not(target_family = "wasm"))]
pub fn list(options: &DeviceOptions) -> Result<Report> {
    list_under(Policy::new(options)?)
}

#[cfg(not(target_family = "wasm"))]
pub(crate) fn list_under(policy: Policy) -> Result<Report> {
    Ok(pollster::block_on(survey::Doctor::under(policy, None)).with_a_device()?.listing())
}
