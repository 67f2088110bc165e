//! How a model is to be loaded.

use std::sync::Arc;

use keel_shaders::CacheFormat;

use crate::arch::{Network, Vision};
use crate::chat::ChatTemplate;
use crate::device::{DeviceOptions, EncoderJob, Job, Policy};
use crate::error::{Error, Result};
use crate::format::{Checkpoint, Location, Watch};

/// Page tables are sized for the whole context, so a file cannot have them sized for billions of tokens unasked.
const MAX_DEFAULT_CONTEXT: usize = 1 << 20;
const DEFAULT_PARALLEL: usize = 8;
const MAX_PARALLEL: usize = 64;
/// The most that any family's own processor gives an image.
const MAX_IMAGE_TOKENS: usize = 16_384;

/// How to load a model.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LoadOptions {
    /// Which devices may run it.
    pub device: DeviceOptions,
    /// The most tokens in a prompt and its answer together. Requests that run at once share this much KV cache. It is
    /// never more than the model was trained for. Default: as much of that as fits beside the weights, in a cache that
    /// grows with use.
    pub context: Option<usize>,
    /// Without a `context`, the least to have, even if layers must go to slower devices for it. Default 4,096.
    pub min_context: Option<usize>,
    /// The most requests to run at once, from 1 to 64. Others wait their turn. Default 8.
    pub parallel: Option<usize>,
    /// The most layers to put on GPUs; the CPU takes the rest. With 0, no graphics driver is loaded.
    /// Default: as many as fit.
    pub gpu_layers: Option<usize>,
    /// How the KV cache holds its values.
    pub kv_cache: KvCache,
    /// A Jinja chat template, in place of the model's own.
    pub chat_template: Option<String>,
    /// An image that would take more tokens is scaled down, as far as its model allows. From 1 to 16,384. Default: as
    /// many as its own processor gives it.
    pub max_image_tokens: Option<usize>,
    /// Whether to load neither its draft model nor its own draft head, which saves their memory.
    pub skips_drafts: bool,
}

/// How the KV cache holds its values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum KvCache {
    /// Half precision, which moves to f32 if a value is ever beyond its range.
    #[default]
    F16,
    /// Bytes with a scale for each 32: a little over half the memory, and a little less exact.
    Q8_0,
}

impl std::str::FromStr for KvCache {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name.trim().to_lowercase().as_str() {
            "f16" => Ok(Self::F16),
            "q8_0" => Ok(Self::Q8_0),
            _ => Err(Error::Invalid(format!(
                "there is no KV cache type {}; choose f16 or q8_0",
                crate::error::quoted(name)
            ))),
        }
    }
}

impl LoadOptions {
    /// The default of [`LoadOptions::min_context`].
    pub const DEFAULT_MIN_CONTEXT: usize = 4096;

    /// Checks the options and their environment variables, as loading would, and touches no device.
    pub(crate) fn validate(&self) -> Result<()> {
        if let Some(source) = &self.chat_template {
            ChatTemplate::try_out(source)?;
        }
        self.sizes().and(self.image_tokens()).and(Policy::new(&self.device)).map(drop)
    }

    /// The most requests to run at once.
    pub(crate) fn running(&self) -> usize {
        self.parallel.unwrap_or(DEFAULT_PARALLEL)
    }

    pub(super) fn image_tokens(&self) -> Result<usize> {
        match self.max_image_tokens.unwrap_or(MAX_IMAGE_TOKENS) {
            tokens @ 1..=MAX_IMAGE_TOKENS => Ok(tokens),
            tokens => Err(Error::Invalid(format!(
                "an image cannot be limited to {tokens} tokens; choose from 1 to {MAX_IMAGE_TOKENS}"
            ))),
        }
    }

    /// The least context, and the requests that share it.
    fn sizes(&self) -> Result<(usize, usize)> {
        let context = self.context.or(self.min_context).unwrap_or(Self::DEFAULT_MIN_CONTEXT);
        let sequences = self.running();
        if context < 2 {
            return Err(Error::Invalid(format!("the context size is {context}, and must be 2 or more")));
        }
        if !(1..=MAX_PARALLEL).contains(&sequences) {
            return Err(Error::Invalid(format!(
                "{sequences} requests cannot run at once; choose from 1 to {MAX_PARALLEL}"
            )));
        }
        Ok((context, sequences))
    }

    pub(crate) fn job(
        &self,
        location: Location,
        watch: Arc<Watch>,
        checkpoint: &Checkpoint,
        network: Network,
    ) -> Result<Job> {
        #[cfg(not(target_family = "wasm"))]
        if location.is_in_memory() && self.device.worker.is_some() {
            let cause = "a worker process cannot read a model that is in memory; give its path, or leave the worker out";
            return Err(Error::Invalid(cause.into()));
        }
        let (context, sequences) = self.sizes()?;
        let traits = network.graph.traits(sequences);
        let trained = network.settings.context;
        let min_context = context.min(trained);
        // A model that takes each text in one step needs scratch for all of its context from the start.
        let grows = self.context.is_none() && !traits.needs_whole_sequences;
        let max_context = if grows { trained.min(MAX_DEFAULT_CONTEXT).max(min_context) } else { min_context };
        let image_tokens = self.image_tokens()?;
        let encoder = network.vision.ok().map(|Vision { encoder, processor, .. }| EncoderJob {
            graphs: [encoder.tower.graph, encoder.projector.graph],
            merged: encoder.patches.merge.pow(2),
            max_tokens: processor.limited_to(image_tokens).longest_tile(),
        });
        Ok(Job {
            encoder,
            location,
            watch,
            fingerprint: checkpoint.fingerprint(),
            draft: None,
            is_draft: false,
            graph: network.graph,
            role: network.role,
            vocabulary: network.settings.vocabulary,
            traits,
            min_context,
            max_context,
            max_tokens: max_context * if grows { sequences } else { 1 },
            has_whole_context: max_context == trained,
            cache: if self.kv_cache == KvCache::Q8_0 { CacheFormat::Q8 } else { CacheFormat::F16 },
            gpu_layers: self.gpu_layers,
        })
    }
}
