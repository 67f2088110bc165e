//! The operations that carry a state from token to token.

use keel_shaders::layout::{MAX_TAPS, STRIP};

/// A causal convolution of each channel along its sequence.
#[derive(Debug)]
pub(crate) struct Convolution {
    /// The last is for the token itself.
    pub taps: Vec<[f32; MAX_TAPS]>,
    pub biases: Vec<f32>,
    pub has_silu: bool,
}

/// A linear recurrence, as `recurrence.wgsl` defines it. Both of its sizes are multiples of four.
#[derive(Debug)]
pub(crate) struct Recurrence {
    pub shape: RecurrentHeads,
    pub heads: Vec<Decay>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RecurrentHeads {
    pub rule: UpdateRule,
    pub key_heads: usize,
    pub value_heads: usize,
    pub key_size: usize,
    pub value_size: usize,
    /// Whether value heads take the key heads in turn. Otherwise neighbours share one.
    pub is_tiled: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum UpdateRule {
    /// Its inputs are queries, keys and values; and then the rates and the time steps.
    GatedDelta,
    /// Its inputs are values, keys and queries, which the paper calls x, B and C; and then the time steps.
    Mamba2,
}

/// What a value head has learnt.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Decay {
    /// The logarithm of the decay in a unit of time, which is negative.
    pub growth: f32,
    /// Added to the time step, before its softplus.
    pub time_bias: f32,
    /// How much of the value goes straight to the output.
    pub skip: f32,
}

impl RecurrentHeads {
    pub(crate) fn input_width(self) -> usize {
        2 * self.key_heads * self.key_size + self.output_width()
    }

    pub(crate) fn gates_width(self) -> usize {
        self.value_heads * if self.rule == UpdateRule::GatedDelta { 2 } else { 1 }
    }

    pub(crate) fn output_width(self) -> usize {
        self.value_heads * self.value_size
    }

    /// Where the queries, the keys and the values start in the input.
    pub(crate) fn starts(self) -> [usize; 3] {
        let keys = self.key_heads * self.key_size;
        match self.rule {
            UpdateRule::GatedDelta => [0, keys, 2 * keys],
            UpdateRule::Mamba2 => [self.output_width() + keys, self.output_width(), 0],
        }
    }

    /// How many value heads in a row read one key head.
    pub(crate) fn sharers(self) -> usize {
        if self.is_tiled { 1 } else { self.value_heads / self.key_heads }
    }

    pub(crate) fn strips(self) -> usize {
        self.value_size.div_ceil(STRIP)
    }

    /// The numbers in one head's state.
    pub(crate) fn head_state(self) -> usize {
        self.strips() * self.key_size * STRIP
    }
}
