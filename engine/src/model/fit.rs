//! Fits a prompt into the context by dropping what the request allows.

use keel_core::ImageToken;

use super::album::Album;
use super::prompt::Prompter;
use crate::conversation::Message;
use crate::error::{Error, Result};
use crate::generate::{Cuts, Input, Overflow, Request};

/// A cut leaves at least this many of the prompt's last tokens, which open the answer.
const MIN_TAIL_TOKENS: usize = 24;

struct Fitter<'a> {
    prompter: &'a Prompter,
    request: &'a Request,
    album: Option<&'a Album<'a>>,
    context: usize,
    /// Where each turn starts, of the history and then of the messages. Any but the last may be dropped.
    starts: Vec<Start>,
}

#[derive(Clone, Copy)]
struct Start {
    token: usize,
    message: usize,
}

/// The tokens to begin with, and what may be dropped later. `tokens` are those of the whole request.
pub(super) fn fit(
    prompter: &Prompter,
    request: &Request,
    album: Option<&Album<'_>>,
    mut tokens: Vec<u32>,
    context: usize,
) -> Result<(Vec<u32>, Cuts)> {
    let too_long = |tokens: &[u32]| Error::PromptTooLong {
        tokens: tokens.len(),
        image_tokens: tokens.iter().filter_map(|&id| ImageToken::of(id)).count(),
        context,
    };
    let wanted = request.max_tokens.unwrap_or(context);
    match tokens.len() {
        0 => return Err(Error::Invalid("the prompt is empty".into())),
        length if length >= context && request.overflow == Overflow::Refuse => return Err(too_long(&tokens)),
        length if length.saturating_add(wanted) <= context || request.overflow == Overflow::Refuse => {
            return Ok((tokens, Cuts::default()));
        }
        _ => {}
    }
    let fitter = Fitter::new(prompter, request, album, context);
    let (mut first, mut dropped_messages) = (0, 0);
    let newest = fitter.starts.len() - 1;
    if tokens.len() >= context {
        let max_tokens = context - wanted.min(context / 4).max(1);
        let is_long =
            |start: &Start| fitter.tokens_from(*start).is_some_and(|tokens| tokens.len() > max_tokens);
        first = fitter.starts[..newest].partition_point(is_long);
        if let Some(shorter) = fitter.tokens_from(fitter.starts[first]) {
            (tokens, dropped_messages) = (shorter, fitter.messages_before(fitter.starts[first]));
        }
    }
    // An answer about a part of an image would pass for one about all of it.
    let kept = fitter.kept().filter(|_| tokens.iter().all(|&id| ImageToken::of(id).is_none()));
    if tokens.len() >= context {
        let kept = kept.filter(|_| context > 1).ok_or_else(|| too_long(&tokens))?;
        tokens.drain(kept..kept + tokens.len() + 1 - context);
        tokens.shrink_to_fit();
    }
    let later = [newest, first.midpoint(newest)].into_iter().filter(|later| *later > first);
    let starts = later.map(|later| fitter.starts[later]);
    let mut shorter_prompts: Vec<_> = starts
        .filter_map(|start| Some((fitter.tokens_from(start)?, fitter.messages_before(start))))
        .collect();
    shorter_prompts.retain(|(shorter, _)| shorter.len() < tokens.len());
    shorter_prompts.dedup_by(|(longer, _), (shorter, _)| longer.len() <= shorter.len());
    let spares_answer = request.is_constrained();
    let cuts = Cuts { prompt_tokens: tokens.len(), dropped_messages, shorter_prompts, kept, spares_answer };
    Ok((tokens, cuts))
}

impl<'a> Fitter<'a> {
    fn new(
        prompter: &'a Prompter,
        request: &'a Request,
        album: Option<&'a Album<'a>>,
        context: usize,
    ) -> Self {
        let history = &request.history;
        let mut ends: Vec<_> =
            (1..history.len()).filter(|end| prompter.tokenizer.ends_turn(history[end - 1])).collect();
        if ends.is_empty() {
            // Plain text has no turns, and no system message.
            ends.extend(0..history.len());
        }
        let of_history = ends.into_iter().chain([history.len()]).map(|token| Start { token, message: 0 });
        let messages = if let Input::Chat(messages) = &request.input { &messages[..] } else { &[] };
        let of_messages =
            turn_starts(messages).into_iter().map(|message| Start { token: history.len(), message });
        Self { prompter, request, album, context, starts: of_history.chain(of_messages).collect() }
    }

    fn tokens_from(&self, start: Start) -> Option<Vec<u32>> {
        self.tokens_of(&self.request_from(start))
    }

    fn messages_before(&self, start: Start) -> usize {
        let Input::Chat(messages) = &self.request.input else { return 0 };
        messages[..start.message].iter().filter(|message| !message.is_system()).count()
    }

    fn tokens_of(&self, request: &Request) -> Option<Vec<u32>> {
        self.prompter.whole(request, self.album, self.context).ok().map(|(_, tokens)| tokens)
    }

    /// System messages stay, and so does the history's first turn, where any template puts one.
    fn request_from(&self, start: Start) -> Request {
        let mut request = self.request.clone();
        request.history.drain(self.starts[0].token..start.token);
        if let Input::Chat(messages) = &mut request.input {
            messages.extract_if(..start.message, |message| !message.is_system()).for_each(drop);
        }
        request
    }

    /// How many leading tokens outlast a cut, if the request allows one.
    fn kept(&self) -> Option<usize> {
        let Overflow::Shift { keep } = self.request.overflow else { return None };
        let has_bos = self.prompter.tokenizer.leading_token().is_some();
        let room = self.context.saturating_sub(2);
        let asked = keep.saturating_add(has_bos.into()).min(room / 2);
        Some(
            asked
                .max(self.tokens_before_newest_turn().unwrap_or(0).min(room - MIN_TAIL_TOKENS.min(room / 2))),
        )
    }

    /// The system message and the tools, which are what stays the same when that turn's first words change.
    fn tokens_before_newest_turn(&self) -> Option<usize> {
        let [one, other] = ["1", "Z"].map(|words| {
            let mut request = self.request_from(*self.starts.last()?);
            let Input::Chat(messages) = &mut request.input else { return None };
            messages.iter_mut().find(|message| !message.is_system())?.content = words.into();
            self.tokens_of(&request)
        });
        Some(one?.iter().zip(other?).take_while(|(one, other)| *one == other).count())
    }
}

/// A turn begins with a run of the user's messages, and has the answers, calls and results that follow.
fn turn_starts(messages: &[Message]) -> Vec<usize> {
    let mut starts = Vec::new();
    let mut is_asking = false;
    for (index, message) in messages.iter().enumerate().filter(|(_, message)| !message.is_system()) {
        let was_asking = std::mem::replace(&mut is_asking, message.role == "user");
        starts.extend(Some(index).filter(|_| is_asking && !was_asking));
    }
    starts
}
