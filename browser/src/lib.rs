//! What `package/worker.js` calls. Requests and replies cross as JSON, in OpenAI's shapes.

mod blob;
mod chat;
mod embeddings;
mod failure;
mod log_lines;

use std::pin::pin;

use futures_util::future::{Either, select};
use js_sys::{Function, Promise};
use keel_engine::{DeviceOptions, LoadOptions, LoadProgress, Source};
use serde::Deserialize;
use serde_json::{Value, json};
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;

use crate::blob::BlobFile;
use crate::failure::Failure;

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
    gpu_memory: Option<u64>,
    chat_template: Option<String>,
    disable: Option<Vec<String>>,
}

#[wasm_bindgen]
pub struct Model(keel_engine::Model);

#[wasm_bindgen]
pub async fn load(
    names: Vec<String>,
    blobs: Vec<web_sys::Blob>,
    options: &str,
    on_progress: Function,
) -> Result<Model, Failure> {
    let Options { context, gpu_memory, chat_template, disable } = serde_json::from_str(options)?;
    let mut options = LoadOptions::default();
    (options.context, options.chat_template) = (context, chat_template);
    (options.device.memory, options.device.disable) = (gpu_memory, disable.map(|names| names.join(",")));
    let name = names.first().cloned().unwrap_or_default();
    let source = Source::from_readers(&name, names.into_iter().zip(blobs.into_iter().map(BlobFile)));
    let mut pending = keel_engine::Model::begin_loading(source, &options)?;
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
pub async fn doctor(thorough: bool, on_result: Function) -> Result<String, Failure> {
    let progress = |_: &str, kernel: &_| tell(&on_result, &json!(kernel));
    Ok(json!(keel_engine::doctor::examine_async(&DeviceOptions::default(), thorough, progress).await?)
        .to_string())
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
