//! What a model answers.

use std::time::Duration;

use crate::conversation::ToolCall;

/// A part of an answer. The last is always [`Event::Done`], unless an error ends the answer.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Event {
    /// More of the answer.
    Chunk(Chunk),
    /// A whole call of one of the request's tools, exactly as the model wrote it.
    ToolCall(ToolCall),
    /// The answer is complete.
    Done(Summary),
    /// The prompt's turn has come. It is sent only with [`Request::previews`](crate::Request::previews).
    Prefill(Prefill),
    /// More of a call that is being written. It is sent only with [`Request::previews`](crate::Request::previews).
    CallPiece(CallPiece),
    /// The prompt's next token. It is sent only with [`Request::score_prompt`](crate::Request::score_prompt).
    PromptToken(PromptToken),
}

impl Event {
    /// The text that this event adds to the answer, which may be none.
    pub fn text(&self) -> &str {
        match self {
            Self::Chunk(chunk) => &chunk.text,
            _ => "",
        }
    }
}

/// Text of the answer, in whole characters.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Chunk {
    /// Empty while the model thinks, or when only a token's log-probability is being sent.
    pub text: String,
    /// What the model thought before answering, without its tags.
    pub thinking: String,
    /// The token just generated, if log-probabilities were asked for.
    pub token: Option<TokenLogprob>,
    /// The likeliest tokens in its place, best first.
    pub alternatives: Vec<TokenLogprob>,
    /// The tokens generated since the last chunk, with [`Request::token_ids`](crate::Request::token_ids).
    pub ids: Vec<u32>,
    /// [`Summary::truncated_messages`] so far, for an answer that is stopped before its summary.
    pub truncated_messages: usize,
}

/// A token of the prompt, and how likely the model found it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct PromptToken {
    /// Its id.
    pub id: u32,
    /// Its bytes, which may be only part of a character.
    pub bytes: Vec<u8>,
    /// The natural logarithm of its probability. The first has none, since nothing comes before it.
    pub logprob: Option<f32>,
    /// The likeliest tokens in its place, best first.
    pub alternatives: Vec<TokenLogprob>,
}

/// How much of a prompt the prefix cache holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Prefill {
    /// All of the prompt's tokens.
    pub tokens: usize,
    /// Those that earlier requests computed.
    pub cached_tokens: usize,
    /// Those that this request computes, and leaves for later ones.
    pub cache_write_tokens: usize,
}

/// What drafts did for an answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Drafted {
    /// The drafted tokens that the model checked.
    pub tokens: usize,
    /// Those that were right. Each saved a step.
    pub accepted_tokens: usize,
}

/// A part of a call's arguments. The parts join to a start of their compact JSON, and never to all of it.
///
/// The [`Event::ToolCall`] with the same id follows, unless a part retracts the call or the answer ends with an error.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CallPiece {
    /// The call's id.
    pub id: String,
    /// The tool's name.
    pub name: String,
    /// What follows the earlier parts.
    pub arguments: String,
    /// The call was cut off or is malformed, and the answer ends here. This part gives each argument again as an
    /// error, and leaves the JSON open, so that not even a client that repairs it can run the call.
    pub retracts: bool,
}

/// A token, with the log-probability that the model gave it before any stage of sampling.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct TokenLogprob {
    /// Its id.
    pub id: u32,
    /// Its bytes, which may be only part of a character.
    pub bytes: Vec<u8>,
    /// The natural logarithm of its probability.
    pub logprob: f32,
}

/// How an answer ended, and what it took.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Summary {
    /// Why it ended.
    pub reason: FinishReason,
    /// The stop string that ended it, if one did.
    pub stop: Option<String>,
    /// The prompt's tokens, then the answer's, with the one that ended it.
    pub tokens: Vec<u32>,
    /// How many of them are the prompt's.
    pub prompt_tokens: usize,
    /// How many of the prompt's came from the prefix cache, and how many went into it.
    pub prefill: Prefill,
    /// How many tokens were drafted, and how many of those the model went on to choose.
    pub drafted: Drafted,
    /// How many of the answer's were thinking, with its tags.
    pub thinking_tokens: usize,
    /// How many tokens were dropped to fit the context, before the answer or during it.
    pub truncated_tokens: usize,
    /// How many of a chat's oldest messages went whole with them. System messages stay, and do not count.
    pub truncated_messages: usize,
    /// The time from the request to the first token of the answer, waiting for a turn included.
    pub prompt_time: Duration,
    /// The time from the first token of the answer to the last.
    pub answer_time: Duration,
}

impl Summary {
    /// How many tokens were generated.
    pub fn answer_tokens(&self) -> usize {
        self.tokens.len() - self.prompt_tokens
    }
}

/// Why an answer ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FinishReason {
    /// The model ended its turn, or wrote a stop string. If there is a schema, the answer follows it.
    Stop,
    /// The answer reached its most tokens, or filled the context. JSON is left open, and an unfinished call is text.
    Length,
}
