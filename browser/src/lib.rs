//! What `package/worker.js` calls. Requests and replies cross as JSON, in OpenAI's shapes.

mod blob;
mod chat;
mod embeddings;
mod failure;
mod log_lines;

use std::pin::pin;

use futures_util::future::{Either, select};
use js_sys::{Function, Promise};
use keel_engine::doctor::{ExamineOptions, examine_async};
use keel_engine::{DeviceOptions, LoadOptions, LoadProgress, Source};
use serde::Deserialize;
use serde_json::{Value, json};
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;

use crate::blob::BlobFile;
use crate::failure::{Failure, parse};

const PROGRESS_MILLISECONDS: u32 = 50;

/// `on_panic` gets the message of a panic, after which nothing here may be called.
#[wasm_bindgen]
pub fn start(saved_probes: &str, on_panic: Function) {
    log_lines::to_console();
    keel_engine::restore_probes(saved_probes);
    std::panic::set_hook(Box::new(move |panic| {
        drop(on_panic.call1(&JsValue::NULL, &panic.to_string().into()))
    }));
}

#[wasm_bindgen(js_name = savedProbes)]
pub fn saved_probes() -> String {
    keel_engine::saved_probes()
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Options {
    context: Option<usize>,
    gpu_memory: Option<f64>,
    chat_template: Option<String>,
    disable: Option<Vec<String>>,
}

/// They are read before a download, which a mistake in them would waste.
#[wasm_bindgen]
pub struct Settings(LoadOptions);

#[wasm_bindgen]
impl Settings {
    #[wasm_bindgen(constructor)]
    pub fn new(options: &str) -> Result<Self, Failure> {
        let Options { context, gpu_memory, chat_template, disable } = parse(options)?;
        let mut options = LoadOptions::default();
        (options.context, options.chat_template) = (context, chat_template);
        options.device.memory = gpu_memory.map(|bytes| bytes as u64);
        options.device.disable = disable.map(|names| names.join(","));
        Ok(Self(options))
    }
}

#[wasm_bindgen]
pub struct Model(keel_engine::Model);

#[wasm_bindgen]
pub async fn load(
    name: &str,
    files: Vec<BlobFile>,
    settings: Settings,
    on_progress: Function,
) -> Result<Model, Failure> {
    let source = Source::from_readers(name, files.into_iter().map(|file| (file.name().into(), file)));
    let mut pending = keel_engine::Model::begin_loading(source, &settings.0)?;
    loop {
        let LoadProgress { stage, done, total, .. } = pending.progress();
        tell(
            &on_progress,
            &json!({ "stage": format!("{stage:?}").to_lowercase(), "done": done, "total": total }),
        );
        let pause = gloo_timers::future::TimeoutFuture::new(PROGRESS_MILLISECONDS);
        if let Either::Left((loaded, _)) = select(&mut pending, pause).await {
            return Ok(Model(loaded?));
        }
    }
}

#[wasm_bindgen]
impl Model {
    pub fn info(&self) -> String {
        let info = self.0.info();
        let described = json!({
            "architecture": info.architecture,
            "task": format!("{:?}", info.task).to_lowercase(),
            "quantization": info.quantization,
            "parameters": info.parameters,
            "context": self.0.context(),
        });
        described.to_string()
    }

    pub fn device(&self) -> String {
        json!(self.0.device()).to_string()
    }

    /// Gives `on_chunk` each part of the answer, until that ends or `aborted` settles.
    pub async fn chat(&self, request: &str, on_chunk: Function, aborted: Promise) -> Result<(), Failure> {
        unless(aborted, chat::answer(&self.0, request, |chunk| tell(&on_chunk, &chunk))).await
    }

    pub async fn embed(&self, request: &str, aborted: Promise) -> Result<String, Failure> {
        Ok(unless(aborted, embeddings::embed(&self.0, request)).await?.to_string())
    }
}

#[wasm_bindgen]
pub async fn doctor(thorough: bool, timed: bool, on_result: Function) -> Result<String, Failure> {
    let mut options = ExamineOptions::default();
    (options.thorough, options.timed) = (thorough, timed);
    let progress = |_: &str, kernel: &_| tell(&on_result, &json!(kernel));
    Ok(json!(examine_async(&DeviceOptions::default(), &options, progress).await?).to_string())
}

/// Dropping the work is what cancels it.
async fn unless<T>(aborted: Promise, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    match select(pin!(work), JsFuture::from(aborted)).await {
        Either::Left((result, _)) => result,
        Either::Right(_) => Err(Failure::new("aborted", "the request was aborted")),
    }
}

/// The worker's listeners only post what they hear, and cannot fail.
fn tell(listener: &Function, news: &Value) {
    drop(listener.call1(&JsValue::NULL, &news.to_string().into()));
}
