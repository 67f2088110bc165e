//! Runs language models on any GPU, through one set of WGSL kernels.
//!
//! ```no_run
//! use keel_engine::{Message, Model, Request};
//!
//! let model = Model::load("model.gguf")?;
//! for event in model.generate(Request::chat([Message::user("Why is the sky blue?")]))? {
//!     print!("{}", event?.text());
//! }
//! # Ok::<(), keel_engine::Error>(())
//! ```
//!
//! It needs no async runtime. [`Model::begin_loading`] and [`Generation::try_iter`] serve a frame loop, and
//! [`Generation::into_stream`] async code. A [`Model`] can be shared between threads, and their
//! requests are batched. Fallbacks and recovered faults are reported through the `log` crate.

#![warn(missing_docs)]
// What serves only a feature that is left out, or only an operating system, goes unused, and the linker drops it.
#![cfg_attr(not(all(feature = "templates", feature = "grammars", feature = "images")), allow(dead_code))]
#![cfg_attr(target_family = "wasm", allow(dead_code, unused_imports))]

mod arch;
#[cfg(not(target_family = "wasm"))]
mod bench;
mod chat;
#[cfg_attr(not(feature = "grammars"), path = "constrain/unbuilt.rs")]
mod constrain;
mod conversation;
#[cfg(not(target_family = "wasm"))]
mod convert;
mod cpu;
mod device;
pub mod doctor;
mod environment;
mod error;
mod format;
mod generate;
mod gpu;
mod graph;
mod imaging;
mod model;
mod platform;
mod progress;
#[cfg(test)]
mod testing;
mod tokenizer;
#[cfg(not(target_family = "wasm"))]
pub mod tools;

pub use arch::Task;
pub use chat::Template;
pub use conversation::{Image, Message, Think, Tool, ToolCall, ToolChoice};
#[cfg(not(target_family = "wasm"))]
pub use convert::{Conversion, Quantization, Written};
pub use cpu::CpuPrecision;
pub use device::{ContextLimit, DeviceOptions, DeviceStatus, MemoryPlan, Placement};
#[cfg(not(target_family = "wasm"))]
pub use device::{WorkerCommand, serve_worker};
pub use error::{Error, Problem, ProblemKind, Result};
pub use format::{ReadAt, Source};
pub use generate::{
    CallPiece, Chunk, Drafted, Event, EventStream, FinishReason, Generation, Input, Overflow, Prefill,
    PromptToken, Request, Summary, Ticket, TokenLogprob,
};
pub use gpu::SharedDevice;
pub use keel_core::sample::{Dry, Mirostat, Sampling, Stage};
pub use model::{
    DraftInfo, EmbedOptions, Embedding, Features, Inspection, KvCache, LoadOptions, Model, ModelInfo,
    PendingModel, Relevance, RerankOptions, TokenizeOptions, Tokenizer,
};
#[cfg(target_family = "wasm")]
pub use platform::{restore_probes, saved_probes};
pub use progress::{LoadProgress, LoadStage};
/// The version that Keel is built with, whose device it can [share](SharedDevice).
pub use wgpu;
