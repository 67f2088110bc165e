//! What is asked of a model.

use crate::error::{Error, Result};
use crate::sample::Sampling;

const MOST_STOPS: usize = 256;
const LONGEST_STOP: usize = 1024;
const MOST_ALTERNATIVES: usize = 100;

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Message {
    /// Usually `system`, `user` or `assistant`.
    pub role: String,
    /// What was said.
    pub content: String,
}

impl Message {
    /// A message in any role that the model's template knows.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        Self { role: role.into(), content: content.into() }
    }

    /// Instructions to the model.
    pub fn system(content: impl Into<String>) -> Self {
        Self::new("system", content)
    }

    /// What the user said.
    pub fn user(content: impl Into<String>) -> Self {
        Self::new("user", content)
    }

    /// What the model answered earlier.
    pub fn assistant(content: impl Into<String>) -> Self {
        Self::new("assistant", content)
    }
}

/// What the model is to continue.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Input {
    /// A conversation, put through the model's chat template. If it ends with the assistant's
    /// message, the model carries that message on.
    Chat(Vec<Message>),
    /// Text as it is. Special tokens in it are recognised.
    Text(String),
    /// Token ids as they are, with no BOS added.
    Tokens(Vec<u32>),
}

/// An input, and how to answer it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Request {
    /// What to continue.
    pub input: Input,
    /// Tokens that go before the input, such as an earlier [`Summary::tokens`](crate::Summary::tokens).
    pub history: Vec<u32>,
    /// How tokens are chosen.
    pub sampling: Sampling,
    /// The most tokens to generate. With none, the answer may fill the context.
    pub max_tokens: Option<usize>,
    /// The answer ends before the first of these, which is not sent.
    pub stop: Vec<String>,
    /// Reports each token's log-probability, with those of this many of the likeliest tokens.
    pub logprobs: Option<usize>,
    /// Goes on past the model's end of turn. For benchmarks.
    pub ignore_end: bool,
    /// Skips the work for a prefix that an earlier request computed. Default true.
    pub reuse_prefix: bool,
    /// Saves steps by guessing tokens from earlier text, with no change to their odds. Default true.
    pub speculate: bool,
}

impl Request {
    /// A request with the default settings.
    pub fn new(input: Input) -> Self {
        Self {
            input,
            history: Vec::new(),
            sampling: Sampling::default(),
            max_tokens: None,
            stop: Vec::new(),
            logprobs: None,
            ignore_end: false,
            reuse_prefix: true,
            speculate: true,
        }
    }

    /// Asks for the assistant's next turn.
    pub fn chat(messages: impl IntoIterator<Item = Message>) -> Self {
        Self::new(Input::Chat(messages.into_iter().collect()))
    }

    /// Asks for what follows `text`, with no template.
    pub fn text(text: impl Into<String>) -> Self {
        Self::new(Input::Text(text.into()))
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let problem = if self.max_tokens == Some(0) {
            "the most tokens to generate must be 1 or more".into()
        } else if self.stop.len() > MOST_STOPS || self.stop.iter().any(|stop| stop.len() > LONGEST_STOP) {
            format!("there can be at most {MOST_STOPS} stop strings, of up to {LONGEST_STOP} bytes each")
        } else if self.logprobs.is_some_and(|count| count > MOST_ALTERNATIVES) {
            format!("log-probabilities can be given for at most {MOST_ALTERNATIVES} alternatives")
        } else {
            return self.sampling.validate();
        };
        Err(Error::Invalid(problem))
    }
}
