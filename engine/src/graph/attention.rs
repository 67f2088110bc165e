//! What describes an attention: its heads, its mask, and what turns or biases its scores.

use std::ops::Range;
use std::sync::Arc;

use keel_core::{CacheGroup, Token};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Attention {
    pub heads: Heads,
    pub scale: f32,
    pub soft_cap: Option<f32>,
    pub mask: Mask,
    pub temperature: Option<Temperature>,
    /// Attentions with the same number are given the same keys and values, so on one device they share a cache.
    pub shared_cache: Option<usize>,
}

/// What each head adds to its softmax.
#[derive(Debug, Default)]
pub(crate) struct ScoreBiases {
    /// One more score for each head, which has no value. Empty if there are none.
    pub sinks: Vec<f32>,
    /// For each head, what is added to a key's score at each distance from `-reach` to `reach`. Beyond, it stays the same.
    pub relative: Vec<Vec<f32>>,
}

impl ScoreBiases {
    pub(crate) fn reach(&self) -> usize {
        self.relative.first().map_or(0, |biases| biases.len() / 2)
    }

    pub(crate) fn sink(&self, head: usize) -> Option<f32> {
        self.sinks.get(head).copied()
    }

    pub(crate) fn at(&self, head: usize, query: Token, position: usize) -> f32 {
        let place = (position + self.reach()).saturating_sub(query.position as usize);
        self.relative.get(head).map_or(0.0, |biases| biases[place.min(biases.len() - 1)])
    }
}

/// Sharpens attention far into a sequence, by scaling each query.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Temperature {
    pub growth: f32,
    /// It rises once in this many positions.
    pub period: u32,
}

impl Attention {
    pub(crate) fn new(heads: Heads, scale: f32, mask: Mask) -> Self {
        Self { heads, scale, soft_cap: None, mask, temperature: None, shared_cache: None }
    }

    pub(crate) fn query_factor(self, token: Token) -> f32 {
        self.temperature.map_or(1.0, |Temperature { growth, period }| {
            1.0 + growth * ((token.position / period) as f32).ln_1p()
        })
    }
}

/// Which positions of its sequence a token attends to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mask {
    Causal,
    /// This many, up to its own.
    Window(usize),
    /// Later ones too.
    Whole,
    /// This many on either side of its own.
    Around(usize),
}

impl Mask {
    pub(crate) fn group(self) -> CacheGroup {
        if let Self::Window(_) = self { CacheGroup::Window } else { CacheGroup::Full }
    }

    pub(crate) fn looks_ahead(self) -> bool {
        matches!(self, Self::Whole | Self::Around(_))
    }

    pub(crate) fn of(self, token: Token) -> Range<usize> {
        let end = token.position as usize + 1;
        let ahead = token.ahead[self.group() as usize] as usize;
        match self {
            Self::Causal => 0..end + ahead,
            Self::Window(window) => end.saturating_sub(window)..end + ahead,
            Self::Whole => 0..token.length as usize,
            Self::Around(reach) => {
                end.saturating_sub(reach + 1)..(end + reach.max(ahead)).min(token.length as usize)
            }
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
    pub(crate) const LARGEST: usize = 576;

    pub(crate) fn group(self) -> usize {
        self.query / self.kv
    }

    /// Whether the input's head `number` is a query (0), a key (1) or a value (2).
    pub(crate) fn role(self, number: usize) -> usize {
        number.checked_sub(self.query).map_or(0, |number| 1 + number / self.kv)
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
    /// Which of a token's axes each pair turns by. Empty if all take the first.
    pub axes: Arc<[u8]>,
    pub pairing: Pairing,
    /// Multiplies the pairs that turn.
    pub magnitude: f32,
}

impl Default for Rotary {
    fn default() -> Self {
        Self {
            frequencies: Arc::default(),
            long: None,
            axes: Arc::default(),
            pairing: Pairing::Halves,
            magnitude: 1.0,
        }
    }
}

impl Rotary {
    pub(crate) fn axis(&self, pair: usize) -> usize {
        self.axes.get(pair).map_or(0, |&axis| axis.into())
    }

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
