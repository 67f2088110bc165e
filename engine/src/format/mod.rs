//! Model files: GGUF and Hugging Face folders, memory-mapped, as one [`Checkpoint`].

mod adapter;
pub(crate) mod blocks;
mod bytes;
mod checkpoint;
pub(crate) mod codebooks;
mod finite;
pub(crate) mod floats;
mod foreign;
pub(crate) mod gguf;
mod headers;
mod history;
mod holes;
pub(crate) mod hugging_face;
mod input;
mod json;
pub mod model_files;
mod notices;
mod parts;
mod random;
mod reader;
mod rearrange;
mod source;
mod spec;
mod stamp;
mod tensor;
mod truncation;
mod vision;
mod watch;
mod weight_format;

#[cfg(test)]
mod tests;

pub(crate) use adapter::Adapter;
pub(crate) use bytes::Bytes;
pub(crate) use checkpoint::{Checkpoint, Key, Metadata};
pub(crate) use finite::{non_finite, pieces};
pub(crate) use model_files::POOLING_FILE;
pub(crate) use notices::Notices;
pub use parts::{has_header, holds_a_projector};
pub use reader::ReadAt;
pub(crate) use rearrange::MXFP4_CODE_BYTES;
pub(crate) use source::Location;
pub use source::Source;
pub use stamp::Stamp;
pub(crate) use tensor::{Matrix, Original, Tensor};
pub use truncation::survive_truncation;
pub(crate) use vision::PROJECTOR;
pub(crate) use watch::Watch;
pub(crate) use weight_format::Format;
