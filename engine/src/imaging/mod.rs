//! From an image's file to the tiles of pixels that a model's encoder takes.

#[cfg_attr(not(feature = "images"), path = "unbuilt.rs")]
mod decode;
mod file;
#[cfg(feature = "images")]
mod jpeg;
mod processor;
mod resample;
#[cfg(test)]
mod tests;

pub(crate) use decode::{decode, measure};
pub(crate) use file::Unreadable;
pub(crate) use processor::{Layout, Processor, Sizing};
pub(crate) use resample::Filter;
