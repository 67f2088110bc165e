//! Times a loaded model's prefill and decode, for `keel bench` and `keel report`.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use keel_engine::{Error, Event, Generation, Input, LoadOptions, Model, Request, Source, Summary, tools};
use serde::{Deserialize, Serialize};

use super::Failure;

/// New tokens in a chat's next turn.
const TURN_TOKENS: usize = 24;

static STOPPED: AtomicBool = AtomicBool::new(false);

/// Lets Ctrl-C end the work in good order, which would otherwise leave gigabytes of random weights behind.
pub(super) fn catch_interrupts() {
    let _ = ctrlc::set_handler(|| STOPPED.store(true, Ordering::Relaxed));
}

pub(super) fn is_interrupted() -> bool {
    STOPPED.load(Ordering::Relaxed)
}

/// What is timed, in tokens.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Sizes {
    pub prefill: usize,
    pub decode: usize,
    pub depth: Option<usize>,
    pub streams: Option<usize>,
    pub runs: usize,
}

#[derive(Serialize)]
pub(super) struct Speed {
    pub tokens: usize,
    pub tokens_per_second: f64,
    pub runs: Vec<f64>,
}

#[derive(Serialize)]
pub(super) struct Depth {
    pub tokens: usize,
    pub decode: Speed,
    /// To the first token of the answer.
    pub cold_seconds: f64,
    pub next_turn_seconds: f64,
}

impl Sizes {
    pub(super) fn context(self) -> usize {
        let Sizes { prefill, decode, depth, streams, .. } = self;
        let deepest = depth.map_or(0, |depth| depth + TURN_TOKENS + decode + 2);
        // Each stream holds whole pages of the KV cache.
        let together = streams.map_or(0, |streams| streams * (decode + 2).next_multiple_of(64));
        (prefill + 1).max(decode + 2).max(deepest).max(together)
    }
}

pub(super) struct Stopwatch {
    pub model: Model,
    pub load_seconds: f64,
    sizes: Sizes,
    options: LoadOptions,
}

impl Stopwatch {
    /// Loads the model with just the context that `sizes` need, and warms it up.
    pub(super) fn load(source: Source, mut options: LoadOptions, sizes: Sizes) -> Result<Self, Failure> {
        let needed = sizes.context();
        options.context = Some(needed);
        options.parallel = sizes.streams.or(options.parallel);
        let started = Instant::now();
        let model = Model::load_with(source, &options)?;
        let stopwatch = Self { load_seconds: started.elapsed().as_secs_f64(), model, sizes, options };
        let context = stopwatch.model.context();
        if context < needed {
            return Err(Failure::Other(format!(
                "the benchmark needs {needed} tokens and the model's context holds {context}; lower --prefill, --decode or --depth"
            )));
        }
        // The first steps pay for page faults, and for drivers that compile on first use.
        finish(stopwatch.ask(sizes.prefill.min(32), 2)?)?;
        tools::require_sound_run(&stopwatch.options, &stopwatch.model.device())?;
        Ok(stopwatch)
    }

    pub(super) fn prefill(&self) -> Result<Speed, Failure> {
        self.speed(self.sizes.prefill, || Ok(finish(self.ask(self.sizes.prefill, 1)?)?.prompt_time))
    }

    pub(super) fn decode(&self) -> Result<Speed, Failure> {
        self.speed(self.sizes.decode, || Ok(finish(self.ask(1, self.sizes.decode + 1)?)?.answer_time))
    }

    pub(super) fn streams(&self, streams: usize) -> Result<Speed, Failure> {
        let tokens = self.sizes.decode + 1;
        self.speed(streams * tokens, || {
            let started = Instant::now();
            let answers = (0..streams).map(|_| self.ask(1, tokens)).collect::<Result<Vec<_>, _>>()?;
            answers.into_iter().try_for_each(|answer| finish(answer).map(drop))?;
            Ok(started.elapsed())
        })
    }

    pub(super) fn at_depth(&self, tokens: usize) -> Result<Depth, Failure> {
        let history = self.random(tokens);
        let mut turns = Vec::new();
        let cold_seconds = finish(self.start(history.clone(), 1, true)?)?.prompt_time.as_secs_f64();
        let decode = self.speed(self.sizes.decode, || {
            let prompt = [history.clone(), self.random(TURN_TOKENS)].concat();
            let summary = finish(self.start(prompt, self.sizes.decode + 1, true)?)?;
            turns.push(summary.prompt_time.as_secs_f64());
            Ok(summary.answer_time)
        })?;
        Ok(Depth { tokens, decode, cold_seconds, next_turn_seconds: median(&turns) })
    }

    fn speed(
        &self,
        tokens: usize,
        mut time: impl FnMut() -> Result<Duration, Failure>,
    ) -> Result<Speed, Failure> {
        let runs = (0..self.sizes.runs).map(|_| time().map(|time| tokens as f64 / time.as_secs_f64()));
        let runs = runs.collect::<Result<Vec<_>, _>>()?;
        tools::require_sound_run(&self.options, &self.model.device())?;
        Ok(Speed { tokens, tokens_per_second: median(&runs), runs })
    }

    /// Random tokens cost what text costs.
    fn random(&self, count: usize) -> Vec<u32> {
        std::iter::repeat_with(|| fastrand::u32(..self.model.info().vocabulary as u32)).take(count).collect()
    }

    fn ask(&self, prompt_tokens: usize, answer_tokens: usize) -> Result<Generation, Error> {
        self.start(self.random(prompt_tokens), answer_tokens, false)
    }

    fn start(&self, prompt: Vec<u32>, answer_tokens: usize, reuses: bool) -> Result<Generation, Error> {
        let mut request = Request::new(Input::Tokens(prompt));
        request.max_tokens = Some(answer_tokens);
        request.ignore_end = true;
        request.reuse_prefix = reuses;
        request.sampling.temperature = 0.0;
        request.speculate = false;
        self.model.generate(request)
    }
}

fn finish(generation: Generation) -> Result<Summary, Failure> {
    match generation.take_while(|_| !is_interrupted()).last().transpose()? {
        Some(Event::Done(summary)) => Ok(summary),
        _ => Err(Failure::Other("the benchmark was interrupted".into())),
    }
}

pub(super) fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    f64::midpoint(sorted[(sorted.len() - 1) / 2], sorted[sorted.len() / 2])
}
