//! What a scheduler has learnt of its drafts.

use super::account::Account;
use super::costs::Costs;
use super::odds::Odds;

/// Costs are in the units of [`Costs`].
pub(in crate::schedule) struct Drafting {
    pub costs: Costs,
    pub account: Account,
    pub(super) odds: Odds,
    /// Of one of the draft model's steps. None if there is none, or it is lost.
    pub(super) model_cost: Option<f32>,
    /// How many times as fast drafts have lately made answers. A token is then worth that much less time.
    pub(super) gain: f32,
    /// Whether the draft model has been asked since the last step, and what its steps have cost since.
    pub(super) spent: Option<f32>,
    /// For a draft model itself: the count of its steps when the round began, and their time since.
    pub(super) round_began: u64,
    pub round_seconds: f32,
}

impl Drafting {
    pub(in crate::schedule) fn new(has_model: bool) -> Self {
        let (costs, account, odds) = Default::default();
        Self {
            costs,
            account,
            odds,
            model_cost: has_model.then_some(0.15),
            gain: 1.0,
            spent: None,
            round_began: 0,
            round_seconds: 0.0,
        }
    }
}
