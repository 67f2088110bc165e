//! Fits a prompt, and then its growing answer, into the context by dropping what the request allows.

use std::sync::Arc;

use super::prompt::Prompter;
use crate::error::{Error, Result};
use crate::generate::{Input, MakeRoom, Message, Overflow, Request};

struct Fitter {
    prompter: Arc<Prompter>,
    request: Request,
    context: usize,
    /// How many of the tokens in the context are the prompt's.
    prompt_tokens: usize,
}

/// The tokens to begin with, and the way to make room later. `tokens` are those of the whole request.
pub(super) fn fit(
    prompter: &Arc<Prompter>,
    request: &Request,
    mut tokens: Vec<u32>,
    context: usize,
) -> Result<(Vec<u32>, Option<MakeRoom>)> {
    let too_long = |tokens: &[u32]| Error::PromptTooLong { tokens: tokens.len(), context };
    if tokens.is_empty() {
        return Err(Error::Invalid("the prompt is empty".into()));
    }
    if request.overflow == Overflow::Refuse {
        return if tokens.len() < context { Ok((tokens, None)) } else { Err(too_long(&tokens)) };
    }
    let mut fitter =
        Fitter { prompter: Arc::clone(prompter), request: request.clone(), context, prompt_tokens: 0 };
    if tokens.len() >= context {
        let most = context - fitter.stride(request.max_tokens.unwrap_or(usize::MAX));
        tokens = fitter.without_old_turns(most).unwrap_or(tokens);
    }
    if tokens.len() >= context {
        let kept = fitter.kept().filter(|_| context > 1).ok_or_else(|| too_long(&tokens))?;
        tokens.drain(kept..kept + tokens.len() + 1 - context);
    }
    fitter.prompt_tokens = tokens.len();
    Ok((tokens, Some(Box::new(move |window, wanted| fitter.make_room(window, wanted)))))
}

impl Fitter {
    /// All after a cut is computed again, so each makes room for a good stretch of the `wanted` tokens.
    fn stride(&self, wanted: usize) -> usize {
        wanted.min(self.context / 4).max(1)
    }

    fn make_room(&mut self, window: &[u32], wanted: usize) -> Option<Vec<u32>> {
        let (stride, answer) = (self.stride(wanted), &window[self.prompt_tokens..]);
        let shorter = self.without_old_turns(self.prompt_tokens.saturating_sub(stride));
        if let Some(shorter) = shorter.filter(|shorter| shorter.len() < self.prompt_tokens) {
            self.prompt_tokens = shorter.len();
            return Some([&shorter, answer].concat());
        }
        let kept = self.kept()?;
        let of_prompt = stride.min(self.prompt_tokens.saturating_sub(kept));
        // JSON that has lost its beginning is not worth finishing.
        let dropped =
            if self.request.is_constrained() { of_prompt } else { stride.min(window.len() - 1 - kept) };
        self.prompt_tokens -= of_prompt.min(dropped);
        (dropped > 0).then(|| [&window[..kept], &window[kept + dropped..]].concat())
    }

    fn tokens_of(&self, history: &[u32], input: Input) -> Option<Vec<u32>> {
        let request = Request { history: history.into(), input, ..self.request.clone() };
        self.prompter.whole(&request, self.context).ok().map(|(_, tokens)| tokens)
    }

    /// The prompt with as many of its latest turns as fit in `most` tokens, or else with the newest alone.
    fn without_old_turns(&self, most: usize) -> Option<Vec<u32>> {
        let Request { history, input, .. } = &self.request;
        let own = self.tokens_of(&[], input.clone())?;
        match (most.checked_sub(own.len()), input) {
            (Some(room), _) => self.tokens_of(&history[history.len().saturating_sub(room)..], input.clone()),
            (None, Input::Chat(messages)) => {
                let from = |start: usize| self.tokens_of(&[], Input::Chat(from(messages, start)));
                let starts = turn_starts(messages);
                let first =
                    starts.partition_point(|start| from(*start).is_some_and(|tokens| tokens.len() > most));
                from(*starts.get(first).or(starts.last())?)
            }
            (None, _) => Some(own),
        }
    }

    /// How many leading tokens outlast a cut, if the request allows one.
    fn kept(&self) -> Option<usize> {
        let Overflow::Shift { keep } = self.request.overflow else { return None };
        let has_bos = self.prompter.tokenizer.leading_token().is_some();
        let room = self.context.saturating_sub(2);
        let asked = keep.saturating_add(has_bos.into()).min(room / 2);
        Some(asked.max(self.tokens_before_newest_turn().unwrap_or(0).min(room * 3 / 4)))
    }

    /// The system message and the tools, which are what stays the same when that turn's first words change.
    fn tokens_before_newest_turn(&self) -> Option<usize> {
        let Input::Chat(messages) = &self.request.input else { return None };
        let messages = from(messages, *turn_starts(messages).last()?);
        let first = messages.iter().position(|message| message.role != "system")?;
        let [one, other] = ["1", "Z"].map(|words| {
            let mut messages = messages.clone();
            messages[first].content = words.into();
            self.tokens_of(&[], Input::Chat(messages))
        });
        Some(one?.iter().zip(other?).take_while(|(one, other)| *one == other).count())
    }
}

/// A turn begins with a run of the user's messages, and has the answers, calls and results that follow.
fn turn_starts(messages: &[Message]) -> Vec<usize> {
    let (mut starts, mut is_asking) = (vec![0], false);
    for (index, message) in messages.iter().enumerate().filter(|(_, message)| message.role != "system") {
        let was_asking = std::mem::replace(&mut is_asking, message.role == "user");
        starts.extend(Some(index).filter(|_| is_asking && !was_asking));
    }
    starts
}

/// The messages from `start` on, and every system message.
fn from(messages: &[Message], start: usize) -> Vec<Message> {
    let systems = messages[..start].iter().filter(|message| message.role == "system");
    systems.chain(&messages[start..]).cloned().collect()
}
