//! Model files: GGUF and Hugging Face folders, memory-mapped, as one [`Checkpoint`].

pub(crate) mod blocks;
mod bytes;
mod checkpoint;
mod foreign;
pub(crate) mod gguf;
pub(crate) mod hugging_face;
mod random;
mod source;
mod tensor;

#[cfg(test)]
mod tests;

pub(crate) use blocks::Format;
pub(crate) use bytes::Bytes;
pub(crate) use checkpoint::{Checkpoint, Key, Metadata};
pub(crate) use source::Location;
pub use source::Source;
pub(crate) use tensor::{Matrix, Tensor};
