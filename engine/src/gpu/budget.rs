//! How far a kernel may be from the CPU.

use keel_shaders::layout::GROUP;
use keel_shaders::{Kernel, Rounding, Variant};

use crate::cpu::single::activated;
use crate::graph::Activation;

/// A device may take an f16 below this for zero.
pub(super) const SUBNORMAL: f32 = 6.2e-5;

/// The error beyond which a variant is wrong: a few times what its rounding can explain.
pub(crate) fn error_budget(variant: &Variant) -> f32 {
    match (variant.kernel, variant.rounding()) {
        // A key that lies between two of the cache's values may round either way, and `sin` is approximate.
        (Kernel::Rope | Kernel::Attention | Kernel::Merge | Kernel::Flash, _) => 3e-2,
        (Kernel::Rotate, _) => 3e-3,
        // The errors of `exp` and `log` add up along a sequence.
        (Kernel::Scan, _) => 1e-3,
        (_, Rounding::Int8) => 4e-2,
        (_, Rounding::F16) => 4e-3,
        (_, Rounding::Int16) => 4e-4,
        (_, Rounding::None) => 1e-4,
    }
}

/// How far the kernels of a product may be off, on any weights and input.
#[derive(Clone, Copy)]
pub(super) struct Slack {
    budget: f32,
    /// Added to every magnitude, for what f16 takes for zero.
    floor: f32,
    has_int8: bool,
}

/// What the error of a product depends on, of one group of its input.
pub(super) struct InputGroup {
    peak: f32,
    /// Beside an outlier, small inputs of one sign all round to zero in int8, and that does not cancel.
    lost: f32,
}

impl Slack {
    pub(super) fn of<'a>(variants: impl Iterator<Item = &'a Variant> + Clone) -> Self {
        let rounds_to = |rounding| variants.clone().any(|variant| variant.rounding() == rounding);
        let budget = variants.clone().map(error_budget).fold(0.0, f32::max);
        let floor = if rounds_to(Rounding::F16) { SUBNORMAL / budget } else { 0.0 };
        Self { budget, floor, has_int8: rounds_to(Rounding::Int8) }
    }

    pub(super) fn input_groups(self, input: &[f32]) -> Vec<InputGroup> {
        let group = |input: &[f32]| {
            let unit = (peak(input) / 127.0).max(1e-30);
            let lost = || input.iter().map(|value| value - (value / unit).round() * unit).sum::<f32>().abs();
            InputGroup { peak: peak(input), lost: if self.has_int8 { lost() } else { 0.0 } }
        };
        input.chunks(GROUP).map(group).collect()
    }

    /// The tolerance of one row's `sum`. Errors follow the largest weight and input of each group, and mostly cancel.
    pub(super) fn of_product(
        self,
        weight_peaks: impl Iterator<Item = f32>,
        input: &[InputGroup],
        sum: f32,
    ) -> f32 {
        let [mut squares, mut drift] = [0f64; 2];
        for (weight, input) in weight_peaks.zip(input) {
            let largest = f64::from(weight + self.floor);
            squares += GROUP as f64 * (largest * f64::from(input.peak + self.floor)).powi(2);
            drift += largest * f64::from(input.lost);
        }
        (f64::from(self.budget) * (squares.sqrt() / 2.0 + f64::from(sum.abs())) + drift) as f32
    }
}

/// A gated result and its tolerance, from those of its two products.
pub(super) fn gated(
    function: Activation,
    (sum, error): (f32, f32),
    (up, up_error): (f32, f32),
) -> (f32, f32) {
    let gate = activated(function, sum);
    // No activation's slope is beyond 1.2.
    let gate_error = 1.2 * error + 1e-4 * sum.abs();
    (gate * up, gate_error * (up.abs() + up_error) + gate.abs() * up_error)
}

/// A NaN wins.
pub(super) fn peak(values: &[f32]) -> f32 {
    f32::from_bits(values.iter().map(|value| value.abs().to_bits()).fold(0, u32::max))
}
