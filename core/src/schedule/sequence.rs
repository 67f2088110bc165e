//! One sequence of tokens, whoever it is computed for, and what a step's results do to it.

use keel_shaders::layout::PAGE_TOKENS;

use super::drafts::Prospects;
use super::images::Images;
use super::tables::Table;
use super::traits::Traits;
use crate::batch::{Batch, Draw, ImageVector, Prediction, Readback};
use crate::image::{ImageTraits, Tile};

/// Whoever a sequence is computed for.
pub trait Client {
    fn readback(&self) -> Readback;

    /// Takes the prediction after `tokens`. Gives the token to go on with, or none to finish.
    fn advance(&mut self, tokens: &[u32], prediction: Prediction) -> Option<u32>;

    /// The next position in the prompt, before its last, whose prediction it wants.
    fn next_scored(&self) -> Option<usize> {
        None
    }

    /// Takes the prediction at that position of `tokens`.
    fn score(&mut self, _tokens: &[u32], _prediction: Prediction) {}

    /// Hears that its sequence of `tokens` ends here, because there is memory for only `room`.
    fn run_out(&mut self, tokens: usize, room: usize);

    /// Whether an earlier sequence's pages may stand in for this one's.
    fn reuses_prefixes(&self) -> bool;

    /// Hears that it starts, or starts again, with its first `cached` tokens in the caches.
    fn resume(&mut self, _cached: usize) {}

    /// How many of the tokens to come a step may also check a draft of.
    fn max_draft(&self) -> usize;

    /// Hears that this many drafted tokens were checked, and then of each that is kept.
    fn count_drafted(&mut self, _checked: usize, _kept: usize) {}

    /// Whether its sequence keeps its pages after a finish, to be given more tokens.
    fn waits(&self) -> bool {
        false
    }

    /// What a draft head takes beside the token at this position.
    fn input_vector(&self, _position: usize) -> Option<&[f32]> {
        None
    }

    /// Gets the hidden vector of a step's last token, before its prediction.
    fn take_hidden(&mut self, _vector: &[f32]) {}

    /// How it will choose after `ahead` more tokens, if the device can do the same and the answer may go on after that.
    fn draw(&self, ahead: usize) -> Option<Draw>;

    /// Sequences with the same group take their turns as one.
    fn group(&self) -> Option<u64> {
        None
    }

    /// The context that it must have, even if the model has to be placed again for that.
    fn assured_context(&self) -> usize {
        0
    }

    /// Where the second of a pair of texts starts.
    fn second_segment(&self) -> Option<usize> {
        None
    }

    /// Those that its [image tokens](crate::ImageToken) are from.
    fn tiles(&self) -> &[Tile] {
        &[]
    }

    /// Hears that its sequence ends here, because one of those could not be encoded.
    fn cannot_see(&mut self, _cause: &str) {}

    /// After a finish, the tokens to start again from, as when a full context has been shortened.
    fn sequel(&mut self) -> Option<Vec<u32>> {
        None
    }
}

pub(super) struct Sequence<C> {
    pub client: C,
    pub tokens: Vec<u32>,
    pub prompt_tokens: usize,
    /// Counts up from the first sequence.
    pub arrival: u64,
    /// The context that it was assured of, or had before the model was last loaded.
    pub owed: usize,
    /// The context that the latest load was asked to keep for it.
    pub placed_for: usize,
    /// How many of the tokens are in the caches, by steps that have been verified.
    pub computed: usize,
    pub table: Table,
    pub is_long: bool,
    /// Whether it has been in no step yet.
    is_new: bool,
    pub prospects: Prospects,
    pub images: Images,
    /// False once a step that was queued behind one of its own has cost it that one's results.
    pub may_follow: bool,
    /// Its part of each step in flight, oldest first. It is in all of them, up to the last that counts.
    pub in_flight: Vec<Scheduled>,
}

/// What one step computes of a sequence.
#[derive(Clone)]
pub(super) struct Scheduled {
    /// Where its tokens start in the batch, and their count.
    pub first_token: usize,
    pub tokens: usize,
    /// What the step also computes after them.
    pub draft: Vec<u32>,
    /// Its outputs in that step.
    pub outputs: std::ops::Range<usize>,
    /// How many of those, from the first, are for a prompt's own tokens.
    pub scored: usize,
    pub readback: Readback,
    pub has_draw: bool,
}

impl<C: Client> Sequence<C> {
    pub(super) fn new(tokens: Vec<u32>, client: C, arrival: u64) -> Self {
        Self {
            owed: client.assured_context(),
            images: Images::of(&tokens, client.tiles()),
            placed_for: 0,
            arrival,
            client,
            prompt_tokens: tokens.len(),
            tokens,
            computed: 0,
            table: Table::new(false),
            is_long: false,
            is_new: true,
            prospects: Prospects::default(),
            may_follow: true,
            in_flight: Vec::new(),
        }
    }

    pub(super) fn start_over(&mut self, tokens: Vec<u32>) {
        self.images = Images::of(&tokens, self.client.tiles());
        (self.tokens, self.prospects) = (tokens, Prospects::default());
    }

    pub(super) fn pending(&self) -> usize {
        self.tokens.len() - self.computed
    }

    /// The first position whose prediction is still wanted, which no cache can stand in for.
    pub(super) fn first_predicted(&self) -> usize {
        self.client.next_scored().unwrap_or(self.tokens.len() - 1)
    }

    /// How many of its tokens may come from the caches.
    pub(super) fn reusable(&self) -> usize {
        if self.client.reuses_prefixes() { self.first_predicted() } else { 0 }
    }

    /// Its length and a quarter more, as far as it is owed that.
    pub(super) fn context_in_use(&self) -> usize {
        self.owed.min((self.tokens.len() + self.tokens.len() / 4).next_multiple_of(PAGE_TOKENS))
    }

    /// Adds a run that starts at `start`, with a prediction after each of its last `outputs` tokens.
    pub(super) fn join(
        &mut self,
        batch: &mut Batch,
        traits: ImageTraits,
        [ids, draft]: [&[u32]; 2],
        start: usize,
        outputs: usize,
    ) {
        batch.needs_audit |= std::mem::take(&mut self.is_new) || start + ids.len() == self.prompt_tokens;
        let first_token = batch.tokens.len();
        let first_output = batch.outputs.len();
        batch.push_run(&[ids, draft].concat(), start, &self.table.rows);
        let second = self.client.second_segment().unwrap_or(usize::MAX);
        for token in &mut batch.tokens[first_token..] {
            token.segment = (token.position as usize >= second).into();
            token.is_long = self.is_long;
        }
        self.images.place(batch, first_token, self.client.tiles(), traits);
        for (token, position) in (first_token as u32..).zip(start..start + ids.len()) {
            batch.images.extend(
                self.client.input_vector(position).map(|values| ImageVector { token, values: values.into() }),
            );
        }
        batch.state_copies.extend(self.table.copy_to_spare(start).filter(|_| !draft.is_empty()));
        let readback = self.client.readback();
        batch.push_outputs(outputs, readback);
        let scored = (start + ids.len()).min(self.tokens.len() - 1).saturating_sub(self.first_predicted());
        let draw =
            self.client.draw(self.in_flight.len()).filter(|_| (outputs, ids.len(), scored) == (1, 1, 0));
        batch.outputs[first_output..].iter_mut().for_each(|output| output.draw = draw);
        self.in_flight.push(Scheduled {
            first_token,
            tokens: ids.len(),
            draft: draft.into(),
            outputs: first_output..batch.outputs.len(),
            scored,
            readback,
            has_draw: draw.is_some(),
        });
    }

    /// Takes the results of the oldest step in flight. False once it has finished.
    pub(super) fn complete(&mut self, all: &mut [Prediction], hidden: &[f32], traits: Traits) -> bool {
        if self.in_flight.is_empty() {
            return true;
        }
        let Scheduled { first_token, tokens, draft, outputs, scored, readback, .. } =
            self.in_flight.remove(0);
        let hidden = hidden.chunks_exact(traits.hidden_width.max(1)).skip(first_token);
        hidden.clone().nth(tokens - 1).inspect(|vector| self.client.take_hidden(vector));
        self.client.count_drafted(draft.len(), 0);
        let start = self.computed;
        let mut written = self.computed + tokens + draft.len();
        self.computed += tokens;
        let mut is_foreseen = true;
        let mut predictions = all[outputs].iter_mut().map(std::mem::take);
        predictions.by_ref().take(scored).for_each(|prediction| self.client.score(&self.tokens, prediction));
        for (index, prediction) in predictions.enumerate() {
            if matches!(readback, Readback::Candidates(_)) && prediction.candidates.is_empty() {
                (self.may_follow, is_foreseen) = (false, false);
                self.computed -= 1;
                break;
            }
            let drawn = prediction.drawn;
            let Some(token) = self.client.advance(&self.tokens, prediction) else { return false };
            self.tokens.push(token);
            let suffices = self.client.readback() == readback;
            is_foreseen = suffices && token == drawn;
            if !suffices || draft.get(index) != Some(&token) {
                break;
            }
            self.client.count_drafted(0, 1);
            self.computed += 1;
        }
        if traits.has_drafter && self.client.max_draft() > 0 {
            self.prospects.remember(start, hidden.take(self.computed - start));
        }
        if !is_foreseen {
            written += self.in_flight.drain(..).count();
        }
        // Keys and values are simply written again. A state that has taken in a wrong token returns to its copy from
        // before a draft, or else to its snapshot.
        if traits.caches.has_state && written > self.computed {
            let is_copied = !draft.is_empty() && self.table.return_to_spare(start);
            self.computed = if is_copied { start } else { self.computed - self.computed % PAGE_TOKENS };
        }
        true
    }
}
