//! What is asked of a model.

use keel_core::sample::Sampling;
use serde_json::{Map, Value};

use crate::chat::Template;
use crate::conversation::{Image, Message, Think, Tool, ToolCall, ToolChoice};
use crate::error::{Error, Result, quoted};

const MAX_STOPS: usize = 256;
const MAX_STOP_BYTES: usize = 1024;
const MAX_ALTERNATIVES: usize = 100;
const MAX_IMAGES: usize = 256;
const MAX_MESSAGES: usize = 10_000;
/// The most tools that a request may have.
pub const MAX_TOOLS: usize = 1024;
const OWN_VARIABLES: [&str; 5] = ["messages", "tools", "add_generation_prompt", "bos_token", "eos_token"];

/// What the model is to continue.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Input {
    /// A conversation, put through the model's chat template. If it ends with the assistant's
    /// message, the model carries that message on. Special tokens in the messages stay text, unless the
    /// template puts nothing around them.
    Chat(Vec<Message>),
    /// Text as it is. Special tokens in it are recognised.
    Text(String),
    /// Token ids as they are, with no BOS added.
    Tokens(Vec<u32>),
    /// A gap for a code model to fill. Special tokens in either text stay text.
    Infill {
        /// The text before the gap.
        prefix: String,
        /// The text after it.
        suffix: String,
    },
}

/// What to do when the context is too small. [`Summary`](crate::Summary) counts any tokens that are dropped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Overflow {
    /// Refuse a prompt that does not fit, and end an answer that fills the context.
    #[default]
    Refuse,
    /// First drop the oldest turns, before the answer or during it. System messages stay, and so does the newest turn,
    /// which begins with the user's last messages.
    DropMessages,
    /// Drop turns, and then the oldest tokens after the system message, as few as it takes. An answer that fills the
    /// context goes on in the same way.
    #[non_exhaustive]
    Shift {
        /// How many leading tokens stay, besides BOS.
        keep: usize,
    },
}

impl Overflow {
    /// Makes an [`Overflow::Shift`].
    pub fn shift(keep: usize) -> Self {
        Self::Shift { keep }
    }
}

/// An input, and how to answer it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Request {
    /// What to continue.
    pub input: Input,
    /// Tokens that go before the input, such as an earlier [`Summary::tokens`](crate::Summary::tokens).
    pub history: Vec<u32>,
    /// Images for an [`Input::Text`], each [placed](Image::at) in that text. A chat's are in its messages.
    pub images: Vec<Image>,
    /// Writes a chat in place of the model's own template.
    pub template: Option<Template>,
    /// More variables for the model's own Jinja template, as `transformers` takes them by keyword.
    pub template_variables: Map<String, Value>,
    /// A JSON Schema that the answer is constrained to, and checked against. `{"type": "object"}` allows any object.
    pub schema: Option<Value>,
    /// A grammar in llama.cpp's GBNF that the answer is constrained to. There can then be no schema and no tools.
    pub grammar: Option<String>,
    /// The functions that the model may call.
    pub tools: Vec<Tool>,
    /// Whether it must call one.
    pub tool_choice: ToolChoice,
    /// Whether the answer may go on after its first call. Default true.
    pub parallel_tool_calls: bool,
    /// Whether the model thinks first. By default, one that can think does.
    pub think: Option<Think>,
    /// The thinking is closed after this many tokens, and the answer begins.
    pub max_thinking_tokens: Option<usize>,
    /// Also sends [`Event::Prefill`](crate::Event::Prefill) and [`Event::CallPiece`](crate::Event::CallPiece). A call
    /// that turns out malformed after its first piece is then retracted, where it would have been text.
    pub previews: bool,
    /// What to do when the context is too small.
    pub overflow: Overflow,
    /// How tokens are chosen.
    pub sampling: Sampling,
    /// The most tokens to generate. With none, the answer may fill the context, but ends after ten times
    /// the context that was asked for, or else ten times 4,096. With 0, only the prompt is computed.
    pub max_tokens: Option<usize>,
    /// The answer ends before the first of these, which is not sent.
    pub stop: Vec<String>,
    /// Reports each token's log-probability, with those of this many of the likeliest tokens.
    pub logprobs: Option<usize>,
    /// With `logprobs`, also reports those of the prompt's tokens, and of the token that ends the answer.
    pub score_prompt: bool,
    /// Sends a chunk for every token, with its id.
    pub token_ids: bool,
    /// Goes on past the model's end of turn. For benchmarks.
    pub ignore_end: bool,
    /// Skips the work for a prefix that an earlier request computed. Default true.
    pub reuse_prefix: bool,
    /// Saves steps by drafting tokens from earlier text, or with a draft model, with no change to their odds. Default true.
    pub speculate: bool,
    /// The most tokens to draft for one step. Default: as many as pay, up to 7.
    pub max_draft_tokens: Option<usize>,
    /// Requests with the same group, such as the choices of one question, take their turns as one, and share
    /// what is compiled from their schemas.
    pub group: Option<u64>,
}

impl Request {
    /// A request with the default settings.
    pub fn new(input: Input) -> Self {
        Self {
            input,
            history: Vec::new(),
            images: Vec::new(),
            template: None,
            template_variables: Map::new(),
            schema: None,
            grammar: None,
            tools: Vec::new(),
            tool_choice: ToolChoice::Auto,
            parallel_tool_calls: true,
            think: None,
            max_thinking_tokens: None,
            previews: false,
            overflow: Overflow::Refuse,
            sampling: Sampling::default(),
            max_tokens: None,
            stop: Vec::new(),
            logprobs: None,
            score_prompt: false,
            token_ids: false,
            ignore_end: false,
            reuse_prefix: true,
            speculate: true,
            max_draft_tokens: None,
            group: None,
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

    pub(crate) fn offered_tools(&self) -> &[Tool] {
        if self.tool_choice == ToolChoice::None { &[] } else { &self.tools }
    }

    /// The size of the text that a template is given.
    pub(crate) fn input_bytes(&self) -> usize {
        let json = |value: &Value| value.to_string().len();
        let call = |ToolCall { id, name, arguments }: &ToolCall| {
            id.len()
                + name.len()
                + arguments.iter().map(|(key, value)| key.len() + json(value)).sum::<usize>()
        };
        let message =
            |Message { role, content, thinking, tool_calls, tool_name, tool_call_id, .. }: &Message| {
                let texts = [role, content, thinking, tool_name, tool_call_id].map(String::len);
                texts.into_iter().chain(tool_calls.iter().map(call)).sum::<usize>()
            };
        let tool = |tool: &Tool| tool.name.len() + tool.description.len() + json(&tool.parameters);
        match &self.input {
            Input::Chat(messages) => {
                let tools = self.offered_tools().iter().map(tool);
                messages
                    .iter()
                    .map(message)
                    .chain(tools)
                    .chain(self.template_variables.values().map(json))
                    .sum()
            }
            Input::Text(text) => text.len(),
            Input::Tokens(_) => 0,
            Input::Infill { prefix, suffix } => prefix.len() + suffix.len(),
        }
    }

    pub(crate) fn all_images(&self) -> impl Iterator<Item = &Image> {
        let messages = if let Input::Chat(messages) = &self.input { &messages[..] } else { &[] };
        self.images.iter().chain(messages.iter().flat_map(|message| &message.images))
    }

    pub(crate) fn must_call(&self) -> bool {
        matches!(self.tool_choice, ToolChoice::Required | ToolChoice::Named(_))
    }

    pub(crate) fn is_constrained(&self) -> bool {
        self.schema.is_some() || self.grammar.is_some() || self.must_call()
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let problem = if self.grammar.is_some() && (self.schema.is_some() || !self.offered_tools().is_empty())
        {
            "a grammar cannot hold together with a schema or tools; give one of them".into()
        } else if self.stop.len() > MAX_STOPS || self.stop.iter().any(|stop| stop.len() > MAX_STOP_BYTES) {
            format!("there can be at most {MAX_STOPS} stop strings, of up to {MAX_STOP_BYTES} bytes each")
        } else if self.logprobs.is_some_and(|count| count > MAX_ALTERNATIVES) {
            format!("log-probabilities can be given for at most {MAX_ALTERNATIVES} alternatives")
        } else if matches!(&self.input, Input::Chat(messages) if messages.len() > MAX_MESSAGES) {
            format!("a chat can have at most {MAX_MESSAGES} messages")
        } else if self.all_images().count() > MAX_IMAGES {
            format!("a request can have at most {MAX_IMAGES} images; leave the oldest out")
        } else if !self.images.is_empty() && !matches!(self.input, Input::Text(_)) {
            "only a text or a chat's messages can have images".into()
        } else if self.score_prompt && self.all_images().next().is_some() {
            "a prompt with images cannot be scored, since their tokens have no probabilities".into()
        } else if self.tools.len() > MAX_TOOLS {
            format!("there can be at most {MAX_TOOLS} tools")
        } else if let Some(at) =
            self.tools.iter().position(|tool| tool.name.is_empty() || !tool.parameters.is_object())
        {
            format!("tools[{at}] needs a name, and parameters that are a JSON Schema object")
        } else if let Some(name) =
            OWN_VARIABLES.iter().find(|name| self.template_variables.contains_key(**name))
        {
            format!("the template's variable {name} is Keel's to set; leave it out")
        } else if self.must_call() && self.tools.is_empty() {
            "a tool call is required, and there are no tools".into()
        } else if let ToolChoice::Named(name) = &self.tool_choice
            && self.tools.iter().all(|tool| tool.name != *name)
        {
            format!("the tool {} is to be called, and is not among the tools", quoted(name))
        } else {
            return self.sampling.validate().map_err(|wrong| Error::Invalid(wrong.to_string()));
        };
        Err(Error::Invalid(problem))
    }
}
