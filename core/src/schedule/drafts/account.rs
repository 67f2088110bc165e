//! What drafts have lately saved or cost, over all answers. Each answer begins hopeful, and estimates leave out a draft
//! model's catching up. So drafts also stop while this is overdrawn.

use super::costs::Costs;

/// In plain steps. At first drafts may lose this much, to learn what they cost.
const FIRST_BALANCE: f32 = 4.0;
/// Gains beyond this are not saved up to cover later losses.
const MAX_BALANCE: f32 = 6.0;
/// The share of each step that may go on further tries, which bounds what drafts lose in the long run.
const ALLOWANCE: f32 = 0.025;

pub(in crate::schedule) struct Account {
    balance: f32,
    /// Of the step in flight.
    stake: Option<Stake>,
}

pub(super) struct Stake {
    /// Without drafts.
    pub tokens: usize,
    pub drafted: usize,
    /// On the draft model, in the units of [`Costs`].
    pub spent: f32,
}

impl Default for Account {
    fn default() -> Self {
        Self { balance: FIRST_BALANCE, stake: None }
    }
}

impl Account {
    pub(super) fn is_overdrawn(&self) -> bool {
        self.balance <= 0.0
    }

    pub(super) fn stake(&mut self, stake: Stake) {
        self.stake = Some(stake);
    }

    /// After a step, by which this many drafted tokens were `accepted`.
    pub(in crate::schedule) fn settle(&mut self, accepted: usize, costs: &Costs) {
        let saved = self.stake.take().map_or(0.0, |Stake { tokens, drafted, spent }| {
            let plain = costs.of(tokens);
            accepted as f32 / tokens as f32 - (costs.of(tokens + drafted) - plain + spent) / plain
        });
        self.balance = (self.balance + saved + ALLOWANCE).min(MAX_BALANCE);
    }
}
