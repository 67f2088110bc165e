//! How a mixture of experts chooses and weighs them.

use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Routing {
    pub experts: usize,
    /// By each token.
    pub used: usize,
    /// Whether a token's weights add up to one, or are its experts' weights among all.
    pub normalised: bool,
}

/// From a router's scores to each expert's share. The default is a plain softmax.
#[derive(Clone, Debug, Default)]
pub(crate) struct Gating {
    pub is_sigmoid: bool,
    /// Added to each share for the choice, but not for the weights.
    pub biases: Option<Arc<[f32]>>,
    /// Of each expert's weight, in the end.
    pub scales: Option<Arc<[f32]>>,
    pub groups: Option<Groups>,
}

/// Only the experts of the best groups compete.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Groups {
    pub count: usize,
    pub used: usize,
    /// A group is as good as this many of its best experts together: one or two.
    pub leaders: usize,
}

impl Gating {
    /// Otherwise the scores themselves are ranked, which no rounding can reorder.
    pub(crate) fn ranks_shares(&self) -> bool {
        self.biases.is_some() || self.groups.is_some()
    }

    pub(crate) fn bias_and_scale(&self, expert: usize) -> [f32; 2] {
        [(&self.biases, 0.0), (&self.scales, 1.0)]
            .map(|(each, default)| each.as_ref().map_or(default, |each| each[expert]))
    }
}
