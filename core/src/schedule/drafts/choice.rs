//! Asks for guesses, and chooses among them. A token is checked only if the time that it is likely to save is more than
//! it adds to the step.

use keel_shaders::layout::PAGE_TOKENS;

use super::account::Stake;
use super::proposal::{Brief, Drafts, Round, Wish};
use super::prospects::Prospects;
use super::trail::Trail;
use crate::batch::Draw;
use crate::image::ImageToken;
use crate::schedule::traits::MAX_DRAFT_TOKENS;
use crate::schedule::{Client, Obstacle, Scheduler};

/// A step with more tokens has a prompt in it, and gains nothing by drafts.
const MAX_DRAFTED_STEP: usize = 32;
/// A sequence's own text costs nothing, so the draft model is not asked while that is right this often.
const SURE_LOOKUP: f32 = 0.8;
/// No token is checked for less than this, whatever noise has made of the measurements.
const MIN_TOKEN_COST: f32 = 0.03;
/// After a miss, a recurrent state takes the tokens that were right again, in a step with no draft.
const STATE_TOKEN_COST: f32 = 0.15;
/// A round that takes this many of the model's steps longer than its guesses should was more likely interrupted.
const MAX_CATCHING_UP: f32 = 1.0;
const STEPS_TO_COMPARE: u64 = 64;
const FORGETTING: f32 = 0.05;

/// What drafts would save and cost in the next step.
struct Outlook {
    /// Without drafts.
    tokens: usize,
    /// The sequences that could take one, and the outputs that are left for them.
    takers: usize,
    spare: usize,
    /// Of a token that is right.
    worth: f32,
    token_cost: f32,
}

impl<C: Client> Scheduler<C> {
    /// An error asks the draft model for guesses, and has it read the prompts.
    pub(in crate::schedule) fn consult(&mut self) -> Result<(), Obstacle> {
        if self.drafting.model_cost.is_none() || self.drafting.spent.is_some() {
            return Ok(());
        }
        let outlook = self.outlook(false);
        let wishes: Vec<Wish> =
            (0..self.running.len()).filter_map(|index| self.wish(index, outlook.as_ref())).collect();
        if wishes.is_empty() {
            return Ok(());
        }
        self.drafting.spent = Some(0.0);
        Err(Obstacle::Drafts(Round {
            wishes,
            live: self.running.iter().map(|sequence| sequence.arrival).collect(),
        }))
    }

    /// With none, the draft model is not asked again.
    pub(crate) fn drafted(&mut self, drafts: Option<Drafts>) {
        let (Some(Drafts { guesses, seconds, round_seconds }), Some(cost)) =
            (drafts, &mut self.drafting.model_cost)
        else {
            self.drafting.model_cost = None;
            return;
        };
        if let Some((seconds, unit)) = seconds.zip(self.drafting.costs.seconds(1.0)) {
            *cost += 4.0 * FORGETTING * (seconds / unit - *cost);
        }
        let longest = guesses.iter().map(|(_, own)| own.len()).max().unwrap_or(0);
        let expected = *cost * longest as f32;
        let measured = self.drafting.costs.seconds(1.0).map_or(expected, |unit| round_seconds / unit);
        self.drafting.spent = Some(if longest > 0 { measured.min(expected + MAX_CATCHING_UP) } else { 0.0 });
        for (id, guesses) in guesses {
            if let Some(sequence) = self.running.iter_mut().find(|sequence| sequence.arrival == id) {
                sequence.prospects.guesses = (sequence.tokens.len(), guesses);
            }
        }
    }

    /// The draft of each running sequence. Pages are taken for them.
    pub(in crate::schedule) fn choose_drafts(&mut self) -> Vec<Vec<u32>> {
        let spent = self.drafting.spent.take().unwrap_or(0.0);
        let mut drafts = vec![Vec::new(); self.running.len()];
        let Some(outlook) = self.outlook(false) else { return drafts };
        // Each with the chance that it and all before it are right, so a sequence's stay in their order.
        let mut offers = Vec::new();
        for index in 0..self.running.len() {
            offers.extend(self.offer(index).into_iter().map(|(token, chance)| (index, token, chance)));
        }
        offers.sort_by(|a, b| b.2.total_cmp(&a.2));
        let (mut best, mut expected) = ((0, 0.0, 0.0), 0.0);
        for (count, (.., chance)) in (1..=outlook.spare).zip(&offers) {
            expected += chance;
            let saved = expected * outlook.worth - self.added_cost(outlook.tokens, count);
            if saved > best.1 {
                best = (count, saved, expected);
            }
        }
        let (count, _, expected) = best;
        offers[..count].iter().for_each(|&(index, token, _)| drafts[index].push(token));
        for (sequence, draft) in
            self.running.iter_mut().zip(&mut drafts).filter(|(_, draft)| !draft.is_empty())
        {
            let is_covered =
                self.caches.cover(&mut sequence.table, sequence.tokens.len() + draft.len()).is_ok();
            if !is_covered || !self.caches.reserve_spare(&mut sequence.table) {
                draft.clear();
            }
        }
        let drafted = drafts.iter().map(Vec::len).sum();
        self.drafting.account.stake(Stake { tokens: outlook.tokens, drafted, spent });
        let plain = self.drafting.costs.of(outlook.tokens);
        let gain = (1.0 + expected / outlook.tokens as f32) * plain
            / (plain + spent + self.added_cost(outlook.tokens, count));
        self.drafting.gain += FORGETTING * (gain - self.drafting.gain);
        drafts
    }

    /// Whether the step after the one in flight is likely to have a draft, for which it must wait for that one's tokens.
    pub(in crate::schedule) fn expects_drafts(&mut self) -> bool {
        let Some(outlook) = self.outlook(true) else { return false };
        let min_hit_rate = self.min_hit_rate(&outlook);
        let steps = self.steps;
        self.running.iter_mut().filter(|sequence| sequence.client.max_draft() > 0).any(|sequence| {
            let Prospects { lookup, hit_rate, next_try, .. } = &mut sequence.prospects;
            let has_match = !lookup.draft(&sequence.tokens).is_empty();
            (has_match && lookup.hit_rate * outlook.worth > 2.0 * outlook.token_cost)
                || min_hit_rate.is_some_and(|least| *hit_rate > least || *next_try <= steps)
        })
    }

    /// Learns from the tokens that a step has brought.
    pub(in crate::schedule) fn judge_guesses(&mut self) {
        let least = self.outlook(true).and_then(|outlook| self.min_hit_rate(&outlook)).unwrap_or(0.0);
        for sequence in &mut self.running {
            // One that costs too much even when it is right gains nothing by more tries.
            let is_resting = (sequence.prospects.hit_rate..1.0).contains(&least);
            sequence.prospects.judge(&sequence.tokens, &mut self.drafting.odds, is_resting);
        }
    }

    /// None if the step is to have no drafts. It may be one that `is_later` than the next.
    fn outlook(&self, is_later: bool) -> Option<Outlook> {
        let tokens: usize = self.running.iter().map(|sequence| sequence.pending()).sum();
        let takers = (0..self.running.len()).filter(|&index| self.room_for_draft(index) > 0).count();
        let outputs: usize =
            self.running.iter().map(|sequence| sequence.tokens.len() - sequence.first_predicted()).sum();
        let spare = self.traits.max_outputs().saturating_sub(outputs);
        let is_allowed = match self.limits.measures_steps {
            true => !self.drafting.account.is_overdrawn() && (is_later || !self.is_to_compare()),
            false => self.running.len() == 1,
        };
        if !is_allowed || takers == 0 || spare == 0 || tokens > MAX_DRAFTED_STEP {
            return None;
        }
        let typical = spare.min(2 * takers);
        let worth = self.drafting.costs.of(tokens) / tokens as f32 / self.drafting.gain.max(1.0);
        Some(Outlook {
            tokens,
            takers,
            spare,
            worth,
            token_cost: self.added_cost(tokens, typical) / typical as f32,
        })
    }

    /// Whether the next step goes without drafts, to measure the others against.
    fn is_to_compare(&self) -> bool {
        let only_decodes = self.running.iter().all(|sequence| sequence.pending() == 1);
        self.steps.is_multiple_of(STEPS_TO_COMPARE)
            || (only_decodes && !self.drafting.costs.is_measured(self.running.len()))
    }

    /// Of `count` drafted tokens, in a step that has this many others.
    fn added_cost(&self, tokens: usize, count: usize) -> f32 {
        let costs = &self.drafting.costs;
        let more = if self.traits.caches.has_state { STATE_TOKEN_COST } else { 0.0 };
        (costs.of(tokens + count) - costs.of(tokens)).max(MIN_TOKEN_COST * count as f32) + more * count as f32
    }

    /// How likely a guess must be to be right, for the draft model's step to pay.
    fn min_hit_rate(&self, outlook: &Outlook) -> Option<f32> {
        Some((outlook.token_cost + self.drafting.model_cost? / outlook.takers as f32) / outlook.worth)
    }

    fn room_for_draft(&self, index: usize) -> usize {
        let sequence = &self.running[index];
        let length = sequence.tokens.len();
        // A state is copied for its own page only.
        let in_page = if self.traits.caches.has_state {
            length.next_multiple_of(PAGE_TOKENS) - length
        } else {
            usize::MAX
        };
        let room =
            sequence.client.max_draft().min(MAX_DRAFT_TOKENS).min(in_page).min(self.room_after(sequence));
        if sequence.pending() == 1 { room } else { 0 }
    }

    fn wish(&mut self, index: usize, outlook: Option<&Outlook>) -> Option<Wish> {
        let (room, steps) = (self.room_for_draft(index), self.steps);
        let least = outlook.and_then(|outlook| self.min_hit_rate(outlook));
        let sequence = &mut self.running[index];
        let prospects = &mut sequence.prospects;
        let mut brief = Brief { odds: self.drafting.odds, ..Brief::default() };
        if sequence.computed + 1 < sequence.prompt_tokens {
            // A prompt is read beside the model, unless the draft model is too slow to be of any use.
            let could_pay = self.drafting.model_cost? < prospects.hit_rate * self.drafting.costs.of(1);
            (could_pay && sequence.client.max_draft() > 0).then_some(())?;
        } else {
            let is_looked_up = !prospects.lookup.draft(&sequence.tokens).is_empty()
                && prospects.lookup.hit_rate > SURE_LOOKUP;
            let least = least.filter(|_| room > 0 && !is_looked_up)?;
            let count = if prospects.hit_rate > least {
                brief.min_chance = least / prospects.hit_rate;
                room.min(outlook?.spare)
            } else {
                // Two guesses also show what a step of the draft model costs by now.
                (prospects.next_try <= steps).then(|| prospects.rest_from(steps))?;
                room.min(2)
            };
            brief.draws.extend((0..count).map(|ahead| sequence.client.draw(ahead).unwrap_or(Draw::GREEDY)));
        }
        let end = prospects.trail.end;
        let trail =
            (self.traits.hidden_width > 0).then(|| std::mem::replace(&mut prospects.trail, Trail::at(end)));
        if trail.as_ref().is_some_and(|trail| trail.start == end) {
            return None;
        }
        Some(Wish { sequence: sequence.arrival, tokens: sequence.tokens.clone(), trail, brief })
    }

    /// Its drafted tokens, each with the chance that it and all before it are right.
    fn offer(&mut self, index: usize) -> Vec<(u32, f32)> {
        let room = self.room_for_draft(index);
        let (sequence, odds) = (&mut self.running[index], &self.drafting.odds);
        if room == 0 {
            return Vec::new();
        }
        let Prospects { lookup, guesses: (start, guesses), .. } = &mut sequence.prospects;
        let chances = |each: &mut dyn Iterator<Item = (u32, f32)>| -> Vec<(u32, f32)> {
            let each = each.take(room).take_while(|(id, _)| ImageToken::of(*id).is_none());
            let so_far = |chance: &mut f32, (token, own): (u32, f32)| {
                *chance *= own;
                Some((token, *chance))
            };
            each.scan(1.0, so_far).collect()
        };
        let copied = lookup.draft(&sequence.tokens);
        let copied = chances(&mut copied.iter().map(|&token| (token, lookup.hit_rate)));
        let fresh = guesses.iter().filter(|_| *start == sequence.tokens.len());
        let guessed = chances(&mut fresh.map(|&guess| (guess.token, odds.of(guess))));
        let expected = |offer: &[(u32, f32)]| offer.iter().map(|(_, chance)| chance).sum::<f32>();
        if expected(&copied) > expected(&guessed) { copied } else { guessed }
    }
}
