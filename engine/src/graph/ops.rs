//! The operations. A field marked "fused" is set by `fuse.rs` alone.

use std::ops::Range;
use std::sync::Arc;

use keel_core::{CacheGroup, Token};
use keel_shaders::layout::MAX_TAPS;

use super::weights::Weight;

#[derive(Clone)]
pub(crate) enum Op {
    /// A row of `table` for each token, times `scale`.
    Embed {
        table: Weight,
        by: Lookup,
        scale: f32,
    },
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
    Add,
    Mul,
    /// The part of each vector from this place on, as wide as the output.
    Slice(usize),
    Concat,
    Activate {
        function: Activation,
        /// Fused: the result for the input's first half multiplies its second half.
        gated: bool,
    },
    /// Self-attention over a KV cache of its own, from queries, keys and values side by side.
    Attention {
        attention: Attention,
        /// Fused: the norms of each query and of each key.
        norms: Option<[Norm; 2]>,
        /// Fused: what turns them after that.
        rotary: Rotary,
    },
    /// A causal convolution of each channel along its sequence. The last tap is for the token itself.
    Conv1d(Arc<[[f32; MAX_TAPS]]>),
    /// From a score for each expert to a token's routes: their weights, and then their experts.
    TopK(Routing),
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
            Self::Embed { .. } => "embed",
            Self::Norm(_) | Self::HeadNorm(_) => "norm",
            Self::Rope { .. } => "rope",
            Self::MatMul { routing: None, .. } => "product",
            Self::Bias(_) | Self::Add | Self::Mul | Self::Slice(_) | Self::Concat => "elementwise",
            Self::Activate { .. } => "activate",
            Self::Attention { .. } => "attention",
            Self::Conv1d(_) => "conv",
            Self::TopK(_) | Self::MatMul { .. } | Self::Combine(_) => "experts",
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

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Activation {
    Silu,
    /// GELU by its approximation with `tanh`.
    GeluTanh,
    Gelu,
    /// `cap * tanh(x / cap)`.
    SoftCap(f32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Routing {
    pub experts: usize,
    /// By each token.
    pub used: usize,
    /// Whether a token's weights add up to one, or are its experts' weights among all.
    pub normalised: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pooling {
    Last,
    First,
    Mean,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Attention {
    pub heads: Heads,
    pub scale: f32,
    pub soft_cap: Option<f32>,
    pub mask: Mask,
}

/// Which positions of its sequence a token attends to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mask {
    Causal,
    /// This many, up to its own.
    Window(usize),
    /// Later ones too.
    Whole,
}

impl Mask {
    pub(crate) fn group(self) -> CacheGroup {
        if let Self::Window(_) = self { CacheGroup::Window } else { CacheGroup::Full }
    }

    pub(crate) fn of(self, token: Token) -> Range<usize> {
        let end = token.position as usize + 1;
        match self {
            Self::Causal => 0..end,
            Self::Window(window) => end.saturating_sub(window)..end,
            Self::Whole => 0..token.length as usize,
        }
    }
}

/// The shape of attention.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Heads {
    pub query: usize,
    /// Key and value heads. Each serves an equal part of the query heads.
    pub kv: usize,
    pub size: usize,
}

impl Heads {
    /// The largest head that the attention kernels take.
    pub(crate) const LARGEST: usize = 512;

    pub(crate) fn group(self) -> usize {
        self.query / self.kv
    }

    /// Of queries, keys and values side by side.
    pub(crate) fn input_width(self) -> usize {
        (self.query + 2 * self.kv) * self.size
    }
}

/// Rotary position embedding. The default turns nothing.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Rotary {
    /// Radians per position, for each pair that turns. The rest of a head is left as it is.
    pub frequencies: Arc<[f64]>,
    /// LongRoPE: those for a sequence of more than this many tokens.
    pub long: Option<(usize, Arc<[f64]>)>,
    pub pairing: Pairing,
    /// Multiplies the pairs that turn.
    pub magnitude: f32,
}

impl Default for Rotary {
    fn default() -> Self {
        Self { frequencies: Arc::default(), long: None, pairing: Pairing::Halves, magnitude: 1.0 }
    }
}

impl Rotary {
    pub(crate) fn frequencies_for(&self, is_long: bool) -> &[f64] {
        match &self.long {
            Some((_, long)) if is_long => long,
            _ => &self.frequencies,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pairing {
    /// Value `2i` with `2i + 1`.
    Neighbours,
    /// Value `i` with `i + pairs`.
    Halves,
}
