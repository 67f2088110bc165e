//! The blocks that carry a state from token to token: a short convolution, the gated delta net, and Mamba-2.

use keel_shaders::layout::{MAX_STATE_ROWS, MAX_TAPS};

use super::Net;
use crate::error::Problem;
use crate::format::{Key, Original};
use crate::graph::{
    Activation, Convolution, Decay, Norm, Recurrence, RecurrentHeads, Scope, UpdateRule, Value,
};

const TAPS: Key =
    Key { gguf: "ssm.conv_kernel", config: &["linear_conv_kernel_dim", "mamba_d_conv", "conv_kernel"] };
const KEY_SIZE: Key =
    Key { gguf: "ssm.state_size", config: &["linear_key_head_dim", "mamba_d_state", "ssm_state_size"] };
const KEY_HEADS: Key =
    Key { gguf: "ssm.group_count", config: &["linear_num_key_heads", "mamba_n_groups", "n_groups"] };
const VALUE_HEADS: Key = Key {
    gguf: "ssm.time_step_rank",
    config: &["linear_num_value_heads", "mamba_n_heads", "mamba_num_heads"],
};
const VALUE_SIZE: Key = Key { gguf: "", config: &["linear_value_head_dim", "mamba_head_dim"] };
const INNER: Key = Key { gguf: "ssm.inner_size", config: &[] };
const EXPANSION: Key = Key { gguf: "", config: &["mamba_expand"] };
const ACTIVATION: Key = Key { gguf: "", config: &["mamba_hidden_act", "hidden_act"] };
const TIME_LIMITS: Key = Key { gguf: "", config: &["mamba_dt_limit", "time_step_limit"] };

/// The settings of a model's recurrent layers.
#[derive(Clone, Copy)]
pub(super) struct StateSpace {
    pub heads: RecurrentHeads,
    taps: usize,
    epsilon: f32,
}

impl Net<'_> {
    pub(super) fn taps(&mut self, key: Key) -> Result<usize, Problem> {
        match self.required(key, Net::count)? {
            taps @ ..=MAX_TAPS => Ok(taps),
            taps => Err(Problem::unsupported(
                format!("a convolution over {taps} tokens"),
                format!("up to {MAX_TAPS}"),
            )),
        }
    }

    pub(super) fn state_space(&mut self, rule: UpdateRule) -> Result<StateSpace, Problem> {
        self.only(ACTIVATION, &["silu", "swish"])?;
        // Infinity is not a number in JSON.
        let limits = self
            .checkpoint
            .list(TIME_LIMITS, |limit| Some(limit.as_f64().filter(|limit| (1e-30..1e30).contains(limit))))?;
        if limits.into_iter().flatten().any(|limit| limit.is_some()) {
            return Err(Problem::unsupported("a time_step_limit", "models whose time steps have no limits"));
        }
        let [key_heads, value_heads, key_size] =
            [KEY_HEADS, VALUE_HEADS, KEY_SIZE].map(|key| self.required(key, Net::count));
        let (key_heads, value_heads, key_size) = (key_heads?, value_heads?, key_size?);
        let inner = match (self.count(VALUE_SIZE)?, self.count(EXPANSION)?) {
            (Some(size), _) => size * value_heads,
            (None, Some(expansion)) => expansion * self.settings.width,
            (None, None) => self.required(INNER, Net::count)?,
        };
        if !inner.is_multiple_of(value_heads) || !value_heads.is_multiple_of(key_heads) {
            let cause = format!(
                "a recurrent layer's {inner} values cannot make {value_heads} heads in {key_heads} groups"
            );
            return Err(Problem::damaged(cause));
        }
        let value_size = inner / value_heads;
        if key_size > MAX_STATE_ROWS || !key_size.is_multiple_of(4) || !value_size.is_multiple_of(4) {
            let sizes = format!("states whose sides are multiples of 4, the first up to {MAX_STATE_ROWS}");
            return Err(Problem::unsupported(
                format!("a recurrent state of {key_size} x {value_size}"),
                sizes,
            ));
        }
        let heads = RecurrentHeads { rule, key_heads, value_heads, key_size, value_size, is_tiled: false };
        Ok(StateSpace { heads, taps: self.taps(TAPS)?, epsilon: self.settings.epsilon })
    }

    /// Each channel has a filter of this many `taps`.
    pub(super) fn conv1d(&mut self, name: &str, input: Value, taps: usize, has_silu: bool) -> Value {
        let (width, bias) = (self.graph.width(input), format!("{name}.bias"));
        let name = self.full_name(&format!("{name}.weight"));
        let filters = self.tensors.take(&name, &[width, taps]);
        let biases =
            if self.has(&bias) { self.vector(&bias, width, 0.0).to_vec() } else { self.filled(0.0, width) };
        let Some(filters) = filters else { return input };
        let padded = |filter: &[f32]| {
            std::array::from_fn(|at| (at + taps).checked_sub(MAX_TAPS).map_or(0.0, |tap| filter[tap]))
        };
        let convolution =
            Convolution { taps: filters.decoded().chunks(taps).map(padded).collect(), biases, has_silu };
        self.export.tensors.push(Original {
            name,
            shape: vec![width, taps],
            format: filters.format,
            pieces: vec![filters.data],
        });
        self.graph.conv1d(input, convolution)
    }

    pub(super) fn delta_net(&mut self, input: Value, space: StateSpace) -> Value {
        let heads @ RecurrentHeads { key_heads, value_heads, key_size, value_size, .. } = space.heads;
        let (inner, sharers) = (heads.output_width(), value_heads / key_heads);
        let [mixed, gate] = if self.has("ssm_in.weight") {
            let joined = self.linear(input, "ssm_in", heads.input_width() + inner);
            let [q, k, v, z] = self.ungroup(
                joined,
                key_heads,
                [key_size, key_size, sharers * value_size, sharers * value_size],
            );
            [self.graph.concat(&[q, k, v]), z]
        } else {
            self.linears(input, [("attn_qkv", heads.input_width()), ("attn_gate", inner)])
        };
        let gates = if self.has("ssm_ba.weight") {
            let joined = self.linear(input, "ssm_ba", 2 * value_heads);
            self.ungroup(joined, key_heads, [sharers; 2])
        } else {
            self.linears(input, [("ssm_beta", value_heads), ("ssm_alpha", value_heads)])
        };
        let gates = self.graph.concat(&gates);
        let scanned = self.scan(mixed, gates, space);
        let norm = Norm {
            gain: self.vector("ssm_norm.weight", value_size, 0.0),
            bias: None,
            epsilon: space.epsilon,
        };
        let normed = self.graph.head_norm(scanned, norm);
        let gated = self.gated([gate, normed], Activation::Silu);
        self.linear(gated, "ssm_out", self.settings.width)
    }

    pub(super) fn mamba2(&mut self, input: Value, space: StateSpace) -> Value {
        let (heads, inner) = (space.heads, space.heads.output_width());
        let widths = [inner, heads.input_width(), heads.value_heads];
        let joined = self.linear(input, "ssm_in", widths.iter().sum());
        let [gate, mixed, steps] = self.graph.split(joined, widths);
        let scanned = self.scan(mixed, steps, space);
        let gated = self.gated([gate, scanned], Activation::Silu);
        // Each group is normed alone.
        let group = inner / heads.key_heads;
        let shape: &[usize] = if self.checkpoint.is_gguf() { &[heads.key_heads, group] } else { &[inner] };
        let norm =
            Norm { gain: self.numbers("ssm_norm.weight", shape).into(), bias: None, epsilon: space.epsilon };
        let normed = if heads.key_heads == 1 {
            self.graph.norm(gated, norm)
        } else {
            let plain = Norm { gain: self.filled(1.0, group).into(), ..norm.clone() };
            let normed = self.graph.head_norm(gated, plain);
            self.graph.scale(normed, norm.gain)
        };
        self.linear(normed, "ssm_out", self.settings.width)
    }

    /// Takes apart a value in which each of `groups` has its share of every part.
    pub(super) fn ungroup<const N: usize>(
        &mut self,
        joined: Value,
        groups: usize,
        shares: [usize; N],
    ) -> [Value; N] {
        let (each, mut end) = (shares.iter().sum::<usize>(), 0);
        shares.map(|share| {
            end += share;
            self.select(joined, Scope::Tokens, groups * share, |at| {
                at / share * each + end - share + at % share
            })
        })
    }

    /// The convolution, and then the recurrence.
    fn scan(
        &mut self,
        mixed: Value,
        gates: Value,
        StateSpace { heads: shape, taps, .. }: StateSpace,
    ) -> Value {
        let convolved = self.conv1d("ssm_conv1d", mixed, taps, true);
        let count = shape.value_heads;
        let [growths, time_biases] = ["ssm_a", "ssm_dt.bias"].map(|name| self.numbers(name, &[count]));
        let skips = if shape.rule == UpdateRule::Mamba2 {
            self.numbers("ssm_d", &[count])
        } else {
            self.filled(0.0, count)
        };
        let heads = growths.into_iter().zip(time_biases).zip(skips).map(|((growth, time_bias), skip)| {
            // A folder has the logarithm of its size.
            Decay { growth: if self.checkpoint.is_gguf() { growth } else { -growth.exp() }, time_bias, skip }
        });
        let heads = heads.collect();
        self.graph.scan(convolved, gates, Recurrence { shape, heads })
    }
}
