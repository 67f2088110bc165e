//! From an image's file to the tiles of pixels that a model's encoder takes.

mod decode;
mod jpeg;
mod processor;
mod resample;
#[cfg(test)]
mod tests;

pub(crate) use decode::{Unreadable, decode, measure};
pub(crate) use processor::{Layout, Processor, Sizing};
pub(crate) use resample::Filter;
