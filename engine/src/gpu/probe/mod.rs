//! Checks a kernel variant against its CPU twin on a seeded problem, and times it.

mod problems;

use std::sync::Arc;
use std::time::{Duration, Instant};

use keel_shaders::{Capabilities, Kernel, Variant};
use problems::Problem;
use serde::{Deserialize, Serialize};

use super::needs::PRODUCTS;
use super::{Choices, Context, Gpu, Need};
use crate::cpu::Cpu;
use crate::graph::{Backend, Fault};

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
    /// For one dispatch, on a problem that is the same for all variants of a kernel.
    pub seconds: f64,
    /// Multiply-adds in that problem, or values for a kernel that does little arithmetic.
    pub work: f64,
}

/// The error beyond which a variant is wrong: a few times what its rounding can explain.
pub(crate) fn error_budget(variant: &Variant) -> f32 {
    match variant.kernel {
        _ if variant.needs.contains(Capabilities::DOT) => 4e-2,
        _ if variant.needs.contains(Capabilities::F16) => 4e-3,
        // A key that lies between two f16 values may round either way, and `sin` is approximate.
        Kernel::Rope | Kernel::Attention => 1e-2,
        _ => 1e-4,
    }
}

pub(crate) fn measure(
    context: &Arc<Context>,
    need: Need,
    variant: &'static Variant,
    timed: bool,
) -> Result<Measured, Fault> {
    let error = check(context, need, variant, 0)?;
    let timing =
        (timed && error <= error_budget(variant)).then(|| time(context, need, variant)).transpose()?;
    Ok(Measured { error, timing })
}

pub(super) fn check(
    context: &Arc<Context>,
    need: Need,
    variant: &'static Variant,
    seed: u64,
) -> Result<f32, Fault> {
    let problem = Problem::to_check(need, seed);
    let mut gpu = load(context, &problem, need, variant)?;
    let mut cpu = Cpu::new(Arc::clone(&problem.graph), problem.capacity)?;
    let (found, expected) = (problem.solve(&mut gpu)?, problem.solve(&mut cpu)?);

    let squares: f32 = expected.iter().map(|value| value * value).sum();
    let size = (squares / expected.len().max(1) as f32).sqrt().max(f32::MIN_POSITIVE);
    let errors = found.iter().zip(&expected).map(|(found, expected)| (found - expected).abs() / size);
    // Finite, so that it can be saved as JSON.
    Ok(errors.map(|error| if error.is_finite() { error } else { f32::MAX }).fold(0.0, f32::max))
}

fn time(context: &Arc<Context>, need: Need, variant: &'static Variant) -> Result<Timing, Fault> {
    const ENOUGH: Duration = Duration::from_millis(60);
    const MOST_RUNS: usize = 8;
    let problem = Problem::to_time(need, context.is_software);
    let mut gpu = load(context, &problem, need, variant)?;
    problem.solve(&mut gpu)?;
    let (mut best, mut spent) = (Duration::MAX, Duration::ZERO);
    for batch in std::iter::repeat_n(problem.batches.last(), MOST_RUNS).flatten() {
        let started = Instant::now();
        gpu.step(batch)?;
        best = best.min(started.elapsed());
        spent += started.elapsed();
        if spent > ENOUGH {
            break;
        }
    }
    Ok(Timing { seconds: best.as_secs_f64() / problem.repeats as f64, work: problem.work })
}

fn load(context: &Arc<Context>, problem: &Problem, need: Need, variant: &Variant) -> Result<Gpu, Fault> {
    // A product stands in for its siblings, so that it runs at every count of tokens.
    let kernels = if PRODUCTS.contains(&need.kernel) { &PRODUCTS[..] } else { &[need.kernel] };
    let choices =
        Choices(kernels.iter().map(|&kernel| (Need { kernel, ..need }, variant.name.into())).collect());
    Gpu::new(Arc::clone(context), Arc::clone(&problem.graph), problem.capacity, &choices)
}
