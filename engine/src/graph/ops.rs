//! The operations. A field marked "fused" is set by `fuse.rs` alone.

use std::sync::Arc;

use super::attention::{Attention, Rotary, ScoreBiases};
use super::recurrence::{Convolution, Recurrence};
use super::routing::{Gating, Routing};
use super::weights::Weight;

#[derive(Clone)]
pub(crate) enum Op {
    /// A row of `table` for each token, times `scale`.
    Embed {
        table: Weight,
        by: Lookup,
        scale: f32,
    },
    /// Its output is the value that it goes onto, but for images' tokens. Those get this plane of their vectors: the
    /// first in place of what they had, and any other added to it.
    Splice(usize),
    Norm(Norm),
    /// The RMS norm of each head, which is as wide as the gain.
    HeadNorm(Norm),
    Rope {
        rotary: Rotary,
        head_size: usize,
    },
    /// With `routing`, each route is multiplied by its expert's matrix, and the second input is the routes.
    MatMul {
        /// Fused: several, whose products lie side by side.
        weights: Vec<Weight>,
        routing: Option<Routing>,
        /// Fused.
        bias: Option<Arc<[f32]>>,
    },
    Bias(Arc<[f32]>),
    /// Multiplies by a constant vector.
    Scale(Arc<[f32]>),
    Add,
    Mul,
    /// The part of each vector from this place on, as wide as the output.
    Slice(usize),
    Concat,
    /// For each of a token's values, the place that it is copied from. Places count on through all a token's vectors.
    Select(Arc<[u32]>),
    Activate {
        function: Activation,
        /// The result multiplies the second input, or else the second half of the only one.
        gated: bool,
    },
    /// Self-attention over a KV cache of its own, from queries, keys and values side by side.
    Attention {
        attention: Attention,
        biases: Option<Arc<ScoreBiases>>,
        /// Fused: the norms of each query, of each key, and perhaps of each value.
        norms: Vec<Norm>,
        /// Fused: what turns queries and keys after that.
        rotary: Rotary,
    },
    Conv1d(Arc<Convolution>),
    Scan(Arc<Recurrence>),
    /// From a score for each expert, at the start of its input, to a token's routes: their weights, and then their experts.
    TopK(Routing, Gating),
    /// Adds to each route the row of its expert. Its second input is the routes.
    ExpertBias(Routing, Arc<[f32]>),
    /// Sums each token's routes by their weights. Its second input is the routes.
    Combine(Routing),
    /// Narrows a value from tokens to outputs.
    Pool(Pooling),
    /// Takes the logits, or an embedding, and makes the step's predictions.
    Pick,
    /// Its output is written from outside the device, before its segment runs.
    Receive,
    /// Its input can be read from outside the device, after its segment has run.
    Send,
}

impl Op {
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Embed { .. } | Self::Splice(_) => "embed",
            Self::Norm(_) | Self::HeadNorm(_) => "norm",
            Self::Rope { .. } => "rope",
            Self::MatMul { routing: None, .. } => "product",
            Self::Bias(_) | Self::Scale(_) | Self::Add | Self::Mul | Self::Slice(_) | Self::Concat => {
                "elementwise"
            }
            Self::Select(_) => "select",
            Self::Scan(_) => "scan",
            Self::Activate { .. } => "activate",
            Self::Attention { .. } => "attention",
            Self::Conv1d(_) => "conv",
            Self::TopK(..) | Self::ExpertBias(..) | Self::MatMul { .. } | Self::Combine(_) => "experts",
            Self::Pool(_) => "pool",
            Self::Pick => "pick",
            Self::Receive | Self::Send => "transfer",
        }
    }

    pub(crate) fn weights(&self) -> &[Weight] {
        match self {
            Self::Embed { table, .. } => std::slice::from_ref(table),
            Self::MatMul { weights, .. } => weights,
            _ => &[],
        }
    }

    pub(crate) fn attention(&self) -> Option<Attention> {
        if let Self::Attention { attention, .. } = self { Some(*attention) } else { None }
    }
}

/// What names a token's row. The numbers are those of its words in `step.wgsl`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lookup {
    Id = 0,
    Position = 1,
    Segment = 2,
}

/// RMS norm, or layer norm if it has a bias.
#[derive(Clone, Debug)]
pub(crate) struct Norm {
    pub gain: Arc<[f32]>,
    pub bias: Option<Arc<[f32]>>,
    pub epsilon: f32,
}

impl Norm {
    /// An RMS norm whose result is multiplied by `factor`.
    pub(crate) fn times(self, factor: f32) -> Self {
        Self { gain: self.gain.iter().map(|gain| gain * factor).collect(), ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Activation {
    Silu,
    /// GELU by its approximation with `tanh`.
    GeluTanh,
    Gelu,
    /// `cap * tanh(x / cap)`.
    SoftCap(f32),
    Sigmoid,
    ReluSquared,
    /// gpt-oss's gate, with this limit. It also clamps what it multiplies, and adds one to that.
    ClampedSwiglu(f32),
    /// Between a floor and a cap.
    Clamp(f32, f32),
}

impl Activation {
    /// Whether a product's kernel can apply it.
    pub(super) fn joins_products(self) -> bool {
        matches!(self, Self::Silu | Self::GeluTanh | Self::Gelu)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pooling {
    Last,
    First,
    Mean,
}
