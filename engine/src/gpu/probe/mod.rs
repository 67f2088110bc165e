//! Checks a kernel variant against its CPU twin on seeded problems, and times it.

mod graphs;
mod problems;
mod sizes;
mod sketch;

use std::sync::Arc;
use std::time::Duration;

use keel_core::Fault;
use keel_shaders::{Kernel, Variant};
pub(super) use problems::Problem;
use serde::{Deserialize, Serialize};
pub(crate) use sizes::Sizes;
pub(crate) use sketch::Sketch;
use web_time::Instant;

use super::backend::Gpu;
pub(crate) use super::budget::error_budget;
use super::context::Context;
use super::requirements::{Choices, Requirement};
use crate::cpu::{Cpu, CpuPrecision};
use crate::graph::{Backend, Fusion};

/// What came of running a variant that built and ran.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Measured {
    /// The largest difference from the CPU, relative to the size of the result.
    pub error: f32,
    /// Absent if it was not timed, or is wrong.
    pub timing: Option<Timing>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Timing {
    /// For one dispatch, on a problem of the same kind for all variants of a kernel.
    pub seconds: f64,
    /// Multiply-adds in that problem, or values for a kernel that does little arithmetic.
    pub work: f64,
    /// How much longer than the best run the median took, as a fraction of the best.
    pub spread: f64,
}

/// How often a problem is run to time it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Runs {
    None,
    /// As few as a choice between variants needs.
    Few,
    /// Enough for a spread too.
    Several,
    /// For this long, after which its results are checked again.
    For(Duration),
}

impl Timing {
    /// Seconds for each unit of work.
    pub(crate) fn pace(self) -> f64 {
        self.seconds / self.work
    }
}

/// A problem of a model's size, with the CPU's results. All variants of a kernel are checked and timed on it.
pub(crate) struct FullSize {
    problem: Problem,
    pub(super) expected: Vec<f32>,
}

impl FullSize {
    pub(crate) async fn new(sketch: &Sketch) -> Result<Self, Fault> {
        let problem = Problem::new(sketch);
        let mut cpu =
            Cpu::new(Arc::clone(&problem.graph), &problem.weights, problem.capacity, CpuPrecision::F32)?;
        Ok(Self { expected: problem.solve(&mut cpu).await?, problem })
    }
}

/// Checks a variant on a small problem with every edge. If it is right, it is checked and timed at `full_size`.
pub(crate) async fn measure(
    context: &Arc<Context>,
    requirement: Requirement,
    variant: &'static Variant,
    full_size: Option<&FullSize>,
    runs: Runs,
) -> Result<Measured, Fault> {
    let error = check(context, requirement, variant, 0).await?;
    let Some(FullSize { problem, expected }) = full_size.filter(|_| error <= error_budget(variant)) else {
        return Ok(Measured { error, timing: None });
    };
    let mut gpu = load(context, problem, requirement, variant).await?;
    let mut error = error.max(difference(&problem.solve(&mut gpu).await?, expected));
    let is_timed = runs != Runs::None && error <= error_budget(variant);
    let timing = if is_timed { Some(time(problem, &mut gpu, runs).await?) } else { None };
    if let Runs::For(_) = runs {
        error = error.max(difference(&problem.solve(&mut gpu).await?, expected));
    }
    Ok(Measured { error, timing })
}

/// The CPU's time for the problem that a hardware adapter is timed on.
pub(crate) async fn time_cpu(requirement: Requirement, precision: CpuPrecision) -> Result<Timing, Fault> {
    let problem = Problem::new(&Sketch::to_time(requirement, None, false, u64::MAX));
    let mut cpu = Cpu::new(Arc::clone(&problem.graph), &problem.weights, problem.capacity, precision)?;
    problem.solve(&mut cpu).await?;
    time(&problem, &mut cpu, Runs::Few).await
}

pub(super) async fn check(
    context: &Arc<Context>,
    requirement: Requirement,
    variant: &'static Variant,
    seed: u64,
) -> Result<f32, Fault> {
    let problem = Problem::new(&Sketch::to_check(requirement, seed));
    let mut gpu = load(context, &problem, requirement, variant).await?;
    // A sound variant must never fail an audit.
    #[cfg(test)]
    gpu.audit_all(&problem.weights);
    let mut cpu =
        Cpu::oracle(Arc::new(problem.source.whole(Fusion::Off)), &problem.weights, problem.capacity)?;
    let error = difference(&problem.solve(&mut gpu).await?, &problem.solve(&mut cpu).await?);
    Ok(if requirement.kernel != Kernel::Pick || problem.refuses_nan(&mut gpu).await? {
        error
    } else {
        f32::MAX
    })
}

/// The largest, relative to the size of what was expected.
fn difference(found: &[f32], expected: &[f32]) -> f32 {
    let squares: f32 = expected.iter().map(|value| value * value).sum();
    let size = (squares / expected.len().max(1) as f32).sqrt().max(f32::MIN_POSITIVE);
    let errors = found.iter().zip(expected).map(|(found, expected)| (found - expected).abs() / size);
    // Finite, so that it can be saved as JSON.
    let errors = errors.map(|error| if error.is_finite() { error } else { f32::MAX });
    errors.fold(if found.len() == expected.len() { 0.0 } else { f32::MAX }, f32::max)
}

/// The `backend` has solved the problem once already.
async fn time(problem: &Problem, backend: &mut impl Backend, runs: Runs) -> Result<Timing, Fault> {
    const BRIEF: Duration = Duration::from_millis(60);
    let (least, most, enough) = match runs {
        Runs::None | Runs::Few => (1, 8, BRIEF),
        Runs::Several => (5, 8, BRIEF),
        Runs::For(duration) => (1, usize::MAX, duration),
    };
    let mut times = Vec::new();
    let started = Instant::now();
    while times.len() < least || (times.len() < most && started.elapsed() < enough) {
        times.push(last_step(problem, backend).await?.as_secs_f64().max(1e-9));
    }
    times.sort_by(f64::total_cmp);
    // The worst may have been audited, or have been the first.
    let spread = times[times.len() / 2] / times[0] - 1.0;
    Ok(Timing { seconds: times[0] / problem.repeats as f64, work: problem.work, spread })
}

/// How many times as long as the first variant the second takes. They run in turn, so that a clock
/// that is rising, or another user of the device, slows both alike.
pub(crate) async fn race(
    context: &Arc<Context>,
    requirement: Requirement,
    variants: [&'static Variant; 2],
    FullSize { problem, .. }: &FullSize,
) -> Result<f64, Fault> {
    const ENOUGH: Duration = Duration::from_millis(300);
    const ROUNDS: std::ops::Range<usize> = 3..15;
    let mut gpus = [
        load(context, problem, requirement, variants[0]).await?,
        load(context, problem, requirement, variants[1]).await?,
    ];
    for gpu in &mut gpus {
        problem.solve(gpu).await?;
    }
    let mut ratios = Vec::new();
    let started = Instant::now();
    while ratios.len() < ROUNDS.start || (ratios.len() < ROUNDS.end && started.elapsed() < ENOUGH) {
        let first = last_step(problem, &mut gpus[0]).await?;
        let second = last_step(problem, &mut gpus[1]).await?;
        ratios.push(second.as_secs_f64() / first.as_secs_f64().max(1e-9));
    }
    ratios.sort_by(f64::total_cmp);
    Ok(ratios[ratios.len() / 2])
}

async fn last_step(problem: &Problem, backend: &mut impl Backend) -> Result<Duration, Fault> {
    let started = Instant::now();
    backend.step(&problem.batches[problem.batches.len() - 1], 0, &[]).await.map(|_| started.elapsed())
}

async fn load(
    context: &Arc<Context>,
    problem: &Problem,
    requirement: Requirement,
    variant: &Variant,
) -> Result<Gpu, Fault> {
    let choices = Choices::only(requirement, variant);
    Gpu::new(Arc::clone(context), Arc::clone(&problem.graph), &problem.weights, problem.capacity, &choices)
        .await
}

#[cfg(test)]
mod tests {
    use keel_shaders::CacheFormat;

    use super::*;
    use crate::gpu::requirements::Detail;

    #[test]
    fn the_fast_cpu_code_matches_the_plain() {
        let shapes = [(2, 1, CacheFormat::F16), (20, 7, CacheFormat::Q8), (96, 2, CacheFormat::F32)];
        let heads = shapes.map(|(size, together, cache)| Requirement {
            kernel: Kernel::Flash,
            detail: Detail::Heads { size, together, cache, biased: size == 20 },
        });
        let products =
            Requirement::sample(true).into_iter().filter(|requirement| requirement.kernel == Kernel::MatMul);
        for (requirement, seed) in
            products.chain(heads).flat_map(|requirement| (0..4).map(move |seed| (requirement, seed)))
        {
            let problem = Problem::new(&Sketch::to_check(requirement, seed));
            let fast =
                Cpu::new(Arc::clone(&problem.graph), &problem.weights, problem.capacity, Default::default());
            let plain =
                Cpu::oracle(Arc::new(problem.source.whole(Fusion::Off)), &problem.weights, problem.capacity);
            let [found, expected] =
                [fast, plain].map(|cpu| pollster::block_on(problem.solve(&mut cpu.unwrap())).unwrap());
            let error = difference(&found, &expected);
            assert!(error < 1e-3, "{requirement:?}, seed {seed}: off by {error}");
        }
    }
}
