//! The operations.

use std::ops::Range;
use std::sync::Arc;

use super::Token;
use crate::format::Matrix;

#[derive(Clone)]
pub(crate) enum Op {
    /// A row of `table` for each token, times `scale`.
    Embed {
        table: Matrix,
        by: Lookup,
        scale: f32,
    },
    Norm(Norm),
    /// The input times the rows of all `weights`, one matrix after another.
    Linear {
        weights: Vec<Matrix>,
        bias: Option<Arc<[f32]>>,
    },
    /// Self-attention over a KV cache of its own, from queries, keys and values side by side.
    Attention(Attention),
    /// If `gated`, the result for the input's first half multiplies its second half.
    Activate {
        function: Activation,
        gated: bool,
    },
    /// From a score for each expert to a token's routes: their shares, and then their experts.
    Route(Routing),
    /// Like `Linear`, for each route with the weights of its expert. Its second input is the routes.
    Experts {
        weights: Vec<Vec<Matrix>>,
        routing: Routing,
    },
    /// Sums each token's routes by their shares. Its second input is the routes.
    Combine(Routing),
    /// Narrows a value from tokens to outputs.
    Pool(Pooling),
    /// Takes the logits, or an embedding, and makes the step's predictions.
    Pick,
}

impl Op {
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Embed { .. } => "embed",
            Self::Norm(_) => "norm",
            Self::Linear { .. } => "product",
            Self::Attention(_) => "attention",
            Self::Activate { .. } => "activate",
            Self::Route(_) | Self::Experts { .. } | Self::Combine(_) => "experts",
            Self::Pool(_) => "pool",
            Self::Pick => "pick",
        }
    }

    pub(crate) fn matrices(&self) -> Vec<&Matrix> {
        match self {
            Self::Embed { table, .. } => vec![table],
            Self::Linear { weights, .. } => weights.iter().collect(),
            Self::Experts { weights, .. } => weights.iter().flatten().collect(),
            _ => Vec::new(),
        }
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
    /// Whether a token's shares add up to one, or are its experts' shares among all.
    pub normalised: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pooling {
    Last,
    First,
    Mean,
}

#[derive(Clone, Debug)]
pub(crate) struct Attention {
    pub heads: Heads,
    /// RMS norms of each query and of each key, before they are turned.
    pub norms: Option<[Norm; 2]>,
    pub rotary: Rotary,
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
    /// Key and value heads. Each serves an equal share of the query heads.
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
#[derive(Clone, Debug)]
pub(crate) struct Rotary {
    /// Radians per position, for each pair that turns. The rest of a head is left as it is.
    pub frequencies: Arc<[f64]>,
    /// LongRoPE: those for a model that is loaded with more than this much context.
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
    pub(crate) fn frequencies_for(&self, context: usize) -> &[f64] {
        match &self.long {
            Some((beyond, long)) if context > *beyond => long,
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
