//! The one path from a request, in any protocol, to the engine.

use std::sync::Arc;
use std::time::Instant;

use keel_engine::{
    Image, Input, Message, Model, Overflow, Request, Task, Template, Think, Tokenizer, ToolChoice,
};
use serde_json::{Map, Value};

use super::answer::{Answer, Delivery, require_room_for_whole};
use super::error::ApiError;
use super::infill::Infill;
use super::lanes::Pace;
use super::options::Options;
use super::pieces::Pieces;
use super::prepared::Prepared;
use super::target::{Held, Target};
use super::toolbox::Toolbox;
use super::{Server, media, scope};
use crate::store::{Entry, Recipe};

const MAX_ALTERNATIVES: usize = 20;
const MAX_CHOICES: usize = 128;
/// Of all the prompts of one request.
const MAX_ANSWERS: usize = 2048;
const MAX_BIASES: usize = 1 << 18;
/// No logit outweighs a bias of this size.
pub(super) const BAN: f32 = -1e6;
const MAX_CHECKED_VARIABLES: usize = 64;
/// Claude Code opens its instructions with this line, which is for billing and changes with each request.
const BILLING_LINE: &str = "x-anthropic-billing-header:";

#[derive(Default)]
pub(super) struct Ask {
    pub target: Target,
    pub prompt: Prompt,
    /// Those of a prompt that is one text.
    pub images: Vec<Image>,
    /// A Go template, in place of the model's.
    pub template: String,
    pub template_variables: Map<String, Value>,
    pub schema: Option<Value>,
    /// In GBNF.
    pub grammar: Option<String>,
    pub toolbox: Toolbox,
    /// Whether calls are sent as they are written.
    pub previews: bool,
    pub one_call: bool,
    pub think: Option<Think>,
    pub max_thinking_tokens: Option<usize>,
    /// Whether a model that cannot think answers all the same when it is asked to.
    pub thinking_is_optional: bool,
    pub logprobs: bool,
    pub top_logprobs: usize,
    pub scores_prompt: bool,
    pub token_ids: bool,
    pub logit_bias: Vec<(Pieces, f32)>,
    /// Whether the tokens that end an answer are banned.
    pub never_ends: bool,
    pub recomputes_prompt: bool,
    /// Whether a limit of zero tokens means that, and not that there is none.
    pub may_ask_for_nothing: bool,
    /// What may be done to fit the context.
    pub drops_turns: bool,
    pub cuts_tokens: bool,
    /// How many answers to give to each prompt, if not one.
    pub choices: Option<usize>,
}

pub(super) enum Prompt {
    Chat(Vec<Message>),
    /// One turn, after the tokens of earlier ones.
    Turn {
        system: String,
        text: String,
        suffix: String,
        history: Vec<u32>,
    },
    /// Each is answered by itself, with no template around it.
    Raw(Vec<Pieces>),
    Infill(Infill),
}

impl Default for Prompt {
    fn default() -> Self {
        Self::Chat(Vec::new())
    }
}

impl Ask {
    pub(super) async fn answer(self, server: &Arc<Server>, delivery: Delivery) -> Result<Answer, ApiError> {
        let started = Instant::now();
        let choices = self.choices.unwrap_or(1);
        if !(1..=MAX_CHOICES).contains(&choices) {
            return Err(ApiError::bad_request(format!("n must be between 1 and {MAX_CHOICES}")));
        }
        let answers = choices * if let Prompt::Raw(prompts) = &self.prompt { prompts.len() } else { 1 };
        if answers > MAX_ANSWERS {
            return Err(ApiError::bad_request(format!("the prompts may have {MAX_ANSWERS} answers in all")));
        }
        let prepared = self.prepare(server).await?;
        if let Delivery::Whole = delivery {
            require_room_for_whole(&prepared, answers)?;
        }
        Answer::start(server, prepared, answers, started, delivery).await
    }

    /// The text that the model would be given, and its count of tokens.
    pub(super) async fn render(self, server: &Arc<Server>) -> Result<(String, usize), ApiError> {
        self.prepare(server).await?.render(server).await
    }

    pub(super) async fn prepare(mut self, server: &Arc<Server>) -> Result<Prepared, ApiError> {
        if self.top_logprobs > MAX_ALTERNATIVES {
            return Err(ApiError::bad_request(format!(
                "top_logprobs must be between 0 and {MAX_ALTERNATIVES}, as must n_probs"
            )));
        }
        let (held, options) = self.target.hold(server).await?;
        let account = scope::account();
        let pace = if self.template.is_empty() { Pace::Even } else { Pace::Unknown };
        let size = account.size();
        if options.names_unknown_sampler() {
            scope::leave_out("samplers");
        }
        if let (Prompt::Chat(messages), false) = (&mut self.prompt, held.lease.model.features(None).vision) {
            media::leave_out_tools_images(messages);
        }
        let has_own_template = server.pool.defaults.chat_template.is_some();
        let prepare = move || {
            let (request, inputs) = self.into_request(&held, options, has_own_template)?;
            Prepared::new(request, inputs, held, pace, account)
        };
        let prepared = server.lanes.run(size, pace, prepare).await?;
        note_left_out(&prepared.request, &prepared.held.lease.model);
        Ok(prepared)
    }

    /// With several prompts, the request has none, and their inputs follow it.
    fn into_request(
        self,
        Held { entry, lease, .. }: &Held,
        options: Options,
        has_own_template: bool,
    ) -> Result<(Request, Vec<Input>), ApiError> {
        let model = &lease.model;
        let template = match self.template.as_str() {
            "" if has_own_template => None,
            // Raw text needs no format, so one that is unknown does not stop it.
            "" if matches!(self.prompt, Prompt::Raw(_)) => {
                entry.recipe.chat_format(&entry.config).unwrap_or_default()
            }
            "" => entry.recipe.chat_format(&entry.config)?,
            given => Some(Template::go(given)?),
        };
        self.check_features(entry, model, template.as_ref())?;
        let (mut request, inputs) = self.prompt.into_request(&entry.recipe, &model.tokenizer())?;
        match &mut request.input {
            Input::Chat(messages) => {
                messages.last_mut().into_iter().for_each(|turn| turn.images.extend_from_slice(&self.images))
            }
            _ => request.images = self.images,
        }
        request.template = template;
        request.schema = self.schema;
        request.grammar = self.grammar;
        request.think = self.think;
        request.max_thinking_tokens = self.max_thinking_tokens;
        request.template_variables = self.template_variables;
        request.previews = self.previews;
        request.tools = self.toolbox.tools;
        request.tool_choice = self.toolbox.choice;
        request.parallel_tool_calls = !self.one_call;
        request.logprobs = self.logprobs.then_some(self.top_logprobs);
        request.score_prompt = self.scores_prompt;
        request.token_ids = self.token_ids;
        request.reuse_prefix = !self.recomputes_prompt;
        request.sampling.logit_bias = biases(&self.logit_bias, self.never_ends, model)?;
        request.overflow = match (self.drops_turns, self.cuts_tokens) {
            // The scores would not be those of the prompt that is echoed.
            _ if self.scores_prompt => Overflow::Refuse,
            (_, true) => Overflow::shift(options.kept()),
            (true, false) => Overflow::DropMessages,
            (false, false) => Overflow::Refuse,
        };
        let asks_for_nothing = self.may_ask_for_nothing && options.asks_for_no_tokens();
        options.apply(&mut request);
        request.max_tokens = request.max_tokens.or(asks_for_nothing.then_some(0));
        Ok((request, inputs))
    }

    /// A refusal is in Ollama's words, which clients look for in order to ask again without the feature.
    fn check_features(
        &self,
        entry: &Entry,
        model: &Model,
        template: Option<&Template>,
    ) -> Result<(), ApiError> {
        let features = model.features(template);
        let (has_called, infills) = match &self.prompt {
            Prompt::Chat(messages) => (messages.iter().any(|message| !message.tool_calls.is_empty()), false),
            Prompt::Turn { suffix, .. } => (false, !suffix.is_empty()),
            Prompt::Raw(_) => (false, false),
            Prompt::Infill(_) => (false, true),
        };
        let is_left_to_call =
            !self.toolbox.tools.is_empty() && self.toolbox.choice == ToolChoice::Auto && !has_called;
        let must_think =
            self.think.as_ref().is_some_and(|think| *think != Think::Off) && !self.thinking_is_optional;
        let route = if matches!(self.prompt, Prompt::Chat(_)) { "chat" } else { "generate" };
        let lack = match () {
            () if model.info().task != Task::Generate => {
                format!("{:?} does not support {route}", self.target.model)
            }
            () if is_left_to_call && !features.tools => {
                format!("{} does not support tools", entry.name.in_full())
            }
            () if infills && !features.infill => format!("{} does not support insert", entry.name.in_full()),
            () if must_think && !features.thinking => {
                format!("{:?} does not support thinking", self.target.model)
            }
            () => return Ok(()),
        };
        Err(ApiError::unable(lack))
    }
}

fn biases(given: &[(Pieces, f32)], never_ends: bool, model: &Model) -> Result<Vec<(u32, f32)>, ApiError> {
    let ends = keel_engine::tools::end_tokens(model).iter().filter(|_| never_ends);
    let mut biases: Vec<_> = ends.map(|end| (*end, BAN)).collect();
    for (pieces, bias) in given {
        biases
            .extend(pieces.tokens(&model.tokenizer(), Default::default())?.into_iter().map(|id| (id, *bias)));
        if biases.len() > MAX_BIASES {
            return Err(ApiError::bad_request(format!("logit_bias can have at most {MAX_BIASES} tokens")));
        }
    }
    Ok(biases)
}

fn note_left_out(request: &Request, model: &Model) {
    let template = request.template.as_ref();
    if request.think.as_ref().is_some_and(|think| *think != Think::Off) && !model.features(template).thinking
    {
        scope::leave_out("thinking");
    }
    // Each is looked for in the whole template.
    for name in request.template_variables.keys().take(MAX_CHECKED_VARIABLES) {
        if !keel_engine::tools::template_reads(model, request, name) {
            scope::leave_out(name);
        }
    }
}

/// The line means nothing to a model, and no prefix would be reused after it.
fn drop_billing_line(messages: &mut Vec<Message>) {
    let Some(first) = messages
        .first_mut()
        .filter(|first| first.role == "system" && first.content.starts_with(BILLING_LINE))
    else {
        return;
    };
    first.content = first.content.split_once('\n').map_or("", |(_, rest)| rest.trim_start()).into();
    if first.content.is_empty() {
        messages.remove(0);
    }
}

impl Prompt {
    fn into_request(self, recipe: &Recipe, tokenizer: &Tokenizer) -> Result<(Request, Vec<Input>), ApiError> {
        let system = |text: &str| Some(text).filter(|text| !text.is_empty()).map(Message::system);
        let stored = recipe.messages.iter().map(|turn| Message::new(&turn.role, &turn.content));
        let request = match self {
            Self::Raw(prompts) => {
                let inputs = prompts.into_iter().map(|prompt| prompt.into_input(tokenizer));
                match <[Input; 1]>::try_from(inputs.collect::<Result<Vec<_>, _>>()?) {
                    Ok([only]) => Request::new(only),
                    Err(several) => return Ok((Request::text(""), several)),
                }
            }
            Self::Infill(infill) => infill.into_request(tokenizer)?,
            Self::Chat(mut messages) => {
                drop_billing_line(&mut messages);
                let has_own = messages.first().is_some_and(|first| first.role == "system");
                Request::chat(
                    system(&recipe.system).filter(|_| !has_own).into_iter().chain(stored).chain(messages),
                )
            }
            Self::Turn { text, suffix, .. } if !suffix.is_empty() => {
                Request::new(Input::Infill { prefix: text, suffix })
            }
            Self::Turn { system: own, text, history, .. } => {
                let system = system(&own).or(system(&recipe.system));
                let earlier = system.into_iter().chain(stored.filter(|_| history.is_empty()));
                let mut request = Request::chat(earlier.chain([Message::user(text)]));
                request.history = history;
                request
            }
        };
        Ok((request, Vec::new()))
    }
}
