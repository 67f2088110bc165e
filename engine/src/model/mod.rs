//! A loaded model: the library's front door.

mod info;
mod inspect;
mod prompt;
mod tokens;

use std::sync::{Arc, mpsc};

pub use info::ModelInfo;
pub use inspect::Inspection;
pub(crate) use inspect::checked;
use keel_shaders::layout::PAGE_TOKENS;
use prompt::Prompter;
pub use tokens::{TokenizeOptions, Tokenizer};

use crate::arch::{self, Network};
use crate::device::{DeviceOptions, DeviceStatus, Job, Policy};
use crate::error::{Error, Problem, Result};
use crate::format::{Checkpoint, Location, Source};
use crate::generate::{Answer, Engine, Event, Generation, Request, Ticket};

const DEFAULT_CONTEXT: usize = 4096;
const DEFAULT_PARALLEL: usize = 8;
const MOST_PARALLEL: usize = 64;

/// How to load a model.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LoadOptions {
    /// Which devices may run it.
    pub device: DeviceOptions,
    /// The most tokens in a prompt and its answer together. Requests that run at once share this
    /// much KV cache. Default 4,096; never more than the model was trained for.
    pub context: Option<usize>,
    /// The most requests to run at once, from 1 to 64. Others wait their turn. Default 8.
    pub parallel: Option<usize>,
}

/// A model, ready to answer. Clones share it, and it is unloaded when the last is dropped.
#[derive(Clone)]
pub struct Model {
    engine: Arc<Engine>,
    prompter: Arc<Prompter>,
    info: Arc<ModelInfo>,
    context: usize,
}

/// A model's files, checked and understood, but on no device yet.
struct Opened {
    checkpoint: Checkpoint,
    network: Network,
    prompter: Prompter,
}

impl Opened {
    fn new(location: &Location) -> Result<Self> {
        let failed = |problems: Vec<Problem>| Error::Model { path: location.path().into(), problems };
        let checkpoint = Checkpoint::open(location).map_err(|problem| failed(vec![problem]))?;
        let network = arch::build(&checkpoint).map_err(failed)?;
        let prompter = Prompter::new(&checkpoint, network.settings.vocabulary)
            .map_err(|problem| failed(vec![problem]))?;
        Ok(Self { checkpoint, network, prompter })
    }
}

impl Model {
    /// Loads a GGUF file or a safetensors folder with the default options.
    ///
    /// The files are memory-mapped, and must not be rewritten in place while the model is loaded.
    pub fn load(source: impl Into<Source>) -> Result<Self> {
        Self::load_with(source, &LoadOptions::default())
    }

    /// Like [`Model::load`], with options.
    pub fn load_with(source: impl Into<Source>, options: &LoadOptions) -> Result<Self> {
        Self::load_under(source.into().0, options, Policy::new(&options.device)?)
    }

    pub(crate) fn load_under(location: Location, options: &LoadOptions, policy: Policy) -> Result<Self> {
        let (context, sequences) =
            (options.context.unwrap_or(DEFAULT_CONTEXT), options.parallel.unwrap_or(DEFAULT_PARALLEL));
        if context < 2 {
            return Err(Error::Invalid(format!("the context size is {context}, and must be 2 or more")));
        }
        if !(1..=MOST_PARALLEL).contains(&sequences) {
            return Err(Error::Invalid(format!(
                "{sequences} requests cannot run at once; choose from 1 to {MOST_PARALLEL}"
            )));
        }
        let opened = Opened::new(&location)?;
        let info = ModelInfo::of(&opened);
        let Opened { checkpoint, network, prompter } = opened;
        checkpoint.notices.and(&prompter.notices).announce();
        prompter.warn_of_template();
        let context = context.min(network.settings.context);
        let pages = context.div_ceil(PAGE_TOKENS);
        let job =
            Job { location, fingerprint: checkpoint.fingerprint(), graph: network.graph, pages, sequences };
        Ok(Self {
            engine: Engine::start(job, policy)?,
            prompter: Arc::new(prompter),
            info: Arc::new(info),
            context,
        })
    }

    /// What the model is.
    pub fn info(&self) -> &ModelInfo {
        &self.info
    }

    /// The most tokens in a prompt and its answer together.
    pub fn context(&self) -> usize {
        self.context
    }

    /// Where the model is running now. That can change after a fault.
    pub fn device(&self) -> DeviceStatus {
        self.engine.status()
    }

    /// Starts an answer. A request that cannot be answered is refused here, before any event.
    pub fn generate(&self, request: Request) -> Result<Generation> {
        let (sender, events) = mpsc::channel();
        let ticket = self.submit(request, move |event| drop(sender.send(event)))?;
        Ok(Generation::new(events, ticket))
    }

    /// Like [`Model::generate`], for callers that must not block: each event is passed to `sink`.
    ///
    /// `sink` runs on the engine's thread, so it should only hand the event on, as to a channel.
    /// It is dropped after the last event, or when the request is cancelled.
    pub fn submit(
        &self,
        request: Request,
        sink: impl FnMut(Result<Event>) + Send + 'static,
    ) -> Result<Ticket> {
        request.validate()?;
        let tokens = self.prompter.tokens(&request, self.context)?;
        let answer =
            Answer::new(request, Arc::clone(&self.prompter.tokenizer), tokens.len(), self.context, sink);
        self.engine.submit(tokens, answer)
    }
}
