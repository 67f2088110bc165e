//! A loaded model: the library's front door.

mod album;
mod answer_builder;
mod card;
mod draft;
mod embed;
mod features;
mod fit;
mod info;
mod inspect;
mod opened;
mod options;
mod pending;
mod prompt;
mod rerank;
mod scan;
mod sight;
mod tokens;

use std::sync::Arc;

use answer_builder::AnswerBuilder;
pub use card::ModelCard;
pub use draft::DraftInfo;
pub(crate) use draft::check as check_draft;
pub use embed::{EmbedOptions, Embedding};
pub use features::Features;
pub use info::ModelInfo;
pub use inspect::Inspection;
pub(crate) use inspect::checked;
use keel_core::StepBudget;
use keel_shaders::CacheFormat;
use opened::Opened;
pub use options::{KvCache, LoadOptions};
pub use pending::PendingModel;
use prompt::Prompter;
pub use rerank::{Relevance, RerankOptions};
pub use tokens::{TokenizeOptions, Tokenizer};

use crate::arch::Task;
use crate::device::{DeviceStatus, Job, MemoryPlan, Policy, crowded_adapters};
use crate::error::Result;
use crate::format::{Location, Source};
use crate::generate::{Engine, Event, Extent, Generation, Halt, Request, Ticket};
use crate::graph::{Fusion, Weights};

/// A model, ready to answer. Clones share it, and it is unloaded when the last is dropped.
#[derive(Clone)]
pub struct Model {
    engine: Arc<Engine>,
    prompter: Arc<Prompter>,
    answers: Arc<AnswerBuilder>,
    info: Arc<ModelInfo>,
    /// What this handle, or else the options that it was loaded with, asked for.
    asked_context: Option<usize>,
    tells_segments_apart: bool,
}

impl std::fmt::Debug for Model {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Model")
            .field("info", &self.info)
            .field("context", &self.context())
            .finish_non_exhaustive()
    }
}

pub(crate) fn job_for(source: Source, options: &LoadOptions) -> Result<Job> {
    job_and_weights(source, options).map(|(job, _)| job)
}

pub(crate) fn job_and_weights(Source(location): Source, options: &LoadOptions) -> Result<(Job, Weights)> {
    Opened::with(&location, |Opened { checkpoint, mut network, .. }, watch| {
        let weights = std::mem::take(&mut network.weights);
        Ok((options.job(location.clone(), Arc::clone(watch), &checkpoint, network)?, weights))
    })
}

impl MemoryPlan {
    /// What a model would take on one GPU if it were loaded with `options`, before its KV cache has grown, and with
    /// its image encoder at work on the largest image. No device is touched.
    pub fn of(source: impl Into<Source>, options: &LoadOptions) -> Result<Self> {
        let job = job_for(source.into(), options)?;
        let text = Self::new(
            &job.graph.whole(Fusion::On),
            job.capacity(StepBudget::HARDWARE, job.cache, job.min_context),
            true,
        );
        Ok(job.encoder.map_or(text, |encoder| {
            let graphs = encoder.graphs.each_ref().map(|graph| graph.whole(Fusion::On));
            text.with_encoder(&graphs, encoder.capacities(encoder.max_tokens, CacheFormat::F16), true)
        }))
    }
}

impl Model {
    /// Loads a GGUF file or a safetensors folder with the default options.
    ///
    /// The files are memory-mapped. If one is rewritten in place, requests end with
    /// [`Error::Changed`](crate::Error::Changed). On Unix, one that is truncated while this process reads it raises SIGBUS.
    #[cfg(not(target_family = "wasm"))]
    pub fn load(source: impl Into<Source>) -> Result<Self> {
        Self::load_with(source, &LoadOptions::default())
    }

    /// Like [`Model::load`], with options.
    #[cfg(not(target_family = "wasm"))]
    pub fn load_with(source: impl Into<Source>, options: &LoadOptions) -> Result<Self> {
        Self::load_under(source.into().0, options, Policy::new(&options.device)?)
    }

    /// The adapters that lack the room for this model now, by their names in [`Placement`](crate::Placement).
    ///
    /// It is empty if loading would put no more on slower devices than `options` ask for. Otherwise, unloading a
    /// model that one of them holds makes room. Drivers are asked, and nothing is loaded.
    #[cfg(not(target_family = "wasm"))]
    pub fn crowded_adapters(source: impl Into<Source>, options: &LoadOptions) -> Result<Vec<String>> {
        Ok(pollster::block_on(crowded_adapters(
            &job_for(source.into(), options)?,
            &Policy::new(&options.device)?,
        )))
    }

    #[cfg(not(target_family = "wasm"))]
    pub(crate) fn load_under(location: Location, options: &LoadOptions, policy: Policy) -> Result<Self> {
        pollster::block_on(Self::start(location, options, policy))
    }

    async fn start(location: Location, options: &LoadOptions, policy: Policy) -> Result<Self> {
        let (job, info, prompter, tells_segments_apart) = Opened::with(&location, |mut opened, watch| {
            watch.keep_history();
            options.chat_template.iter().for_each(|source| opened.prompter.replace_template(source));
            opened.prompter.limit_images(options.image_tokens()?);
            let info = ModelInfo::of(&opened);
            let draft = draft::job_for(&location, &mut opened, watch, options)?;
            let Opened { checkpoint, network, prompter } = opened;
            let tells_segments_apart = network.settings.segments > 1;
            let job =
                options.job(location.clone(), Arc::clone(watch), &checkpoint, network)?.with_draft(draft);
            scan::refuse_holes(&location, &checkpoint, watch, &policy)?;
            checkpoint.notices.and(&prompter.notices).announce();
            Ok((job, info, prompter, tells_segments_apart))
        })?;
        let prompter = Arc::new(prompter);
        Ok(Self {
            asked_context: options.context,
            engine: Engine::start(job, policy).await?,
            answers: Arc::new(AnswerBuilder::new(Arc::clone(&prompter), info.vocabulary)),
            prompter,
            info: Arc::new(info),
            tells_segments_apart,
        })
    }

    pub(crate) fn halt(&self) -> &Halt {
        &self.engine.halt
    }

    /// What the model is.
    pub fn info(&self) -> &ModelInfo {
        &self.info
    }

    /// The most tokens in a prompt and its answer together. [`DeviceStatus`] says what limits it.
    pub fn context(&self) -> usize {
        self.engine.context().min(self.asked_context.unwrap_or(usize::MAX))
    }

    /// Another handle on the same loaded model, whose requests have at most `context` tokens. With none, they have all
    /// that there is room for.
    #[must_use]
    pub fn with_context(&self, context: Option<usize>) -> Self {
        Self { asked_context: context, ..self.clone() }
    }

    /// Where the model is running now. That can change after a fault.
    pub fn device(&self) -> DeviceStatus {
        self.engine.status()
    }

    /// Starts an answer. A request that cannot be answered is refused here, before any event.
    pub fn generate(&self, request: Request) -> Result<Generation> {
        let (sender, events) = futures_channel::mpsc::unbounded();
        let ticket = self.submit(request, move |event| drop(sender.unbounded_send(event)))?;
        Ok(Generation::new(events, ticket))
    }

    /// Like [`Model::generate`], but each event is passed to `sink`. It returns once the prompt is tokenized.
    ///
    /// `sink` runs on one of the engine's threads, so it must not panic, and should only hand the event on, as to a channel.
    /// It is dropped after the last event, or when the request is cancelled.
    pub fn submit(
        &self,
        request: Request,
        sink: impl FnMut(Result<Event>) + Send + 'static,
    ) -> Result<Ticket> {
        self.require(Task::Generate)?;
        let context = self.context();
        let asked = self.asked_context.map(|asked| asked.min(context));
        let unlimited = asked.unwrap_or(context.min(LoadOptions::DEFAULT_MIN_CONTEXT));
        let (tokens, answer) =
            self.answers.build(request, Extent { context, assured: asked.unwrap_or(0), unlimited }, sink)?;
        Ticket::submit(&self.engine, tokens, answer)
    }
}
