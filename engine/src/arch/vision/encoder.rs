//! All that a model has for seeing.

use keel_core::ImageTraits;

use super::markup::Markup;
use super::patches::Patches;
use crate::graph::{Graph, Value, Weights};
use crate::imaging::Processor;

pub(crate) struct Vision {
    pub processor: Processor,
    pub encoder: Encoder,
    pub markup: Markup,
    pub traits: ImageTraits,
}

/// Two ordinary graphs. The tower's tokens are patches, and the projector's are the squares that they are merged into.
pub(crate) struct Encoder {
    pub patches: Patches,
    pub tower: Stage,
    /// Whether a square is the mean of its patches. Otherwise they lie side by side.
    pub pools: bool,
    /// It has an input for each of the tower's outputs, and an output for each plane of a token's vector.
    pub projector: Stage,
}

pub(crate) struct Stage {
    pub graph: Graph,
    pub weights: Weights,
    pub inputs: Vec<Value>,
    pub outputs: Vec<Value>,
}
