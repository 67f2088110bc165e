//! A model as a list of operations: the only language that `arch`, `cpu` and `gpu` share.

mod backend;
mod batch;
mod builder;

use std::sync::Arc;

pub(crate) use backend::{Backend, Capacity, Fault, FaultKind, Pulse};
pub(crate) use batch::{Batch, Prediction};
pub(crate) use builder::Builder;

use crate::format::Matrix;

/// An activation: a vector for each token of a step, or for each of its outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Value(usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Shape {
    pub width: usize,
    pub scope: Scope,
}

/// Which of a step's tokens a value has vectors for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    Tokens = 0,
    /// Only those whose next token is to be predicted.
    Outputs = 1,
}

/// The shape of attention.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Heads {
    pub query: usize,
    /// Key and value heads. Each serves an equal share of the query heads.
    pub kv: usize,
    pub size: usize,
}

impl Heads {
    /// The largest head that the attention kernel takes.
    pub(crate) const LARGEST: usize = 512;

    /// Queries and cached heads are padded with zeros to this, so that they load in whole vectors.
    pub(crate) fn padded_size(self) -> usize {
        self.size.next_multiple_of(8)
    }

    pub(crate) fn group(self) -> usize {
        self.query / self.kv
    }
}

/// Rotary position embedding.
#[derive(Clone, Debug)]
pub(crate) struct Rotary {
    /// Radians per position, for each pair that turns. The rest of a head is left as it is.
    pub frequencies: Arc<[f64]>,
    pub pairing: Pairing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pairing {
    /// Value `2i` with `2i + 1`.
    Neighbours,
    /// Value `i` with `i + pairs`.
    Halves,
}

#[derive(Clone)]
pub(crate) enum Op {
    /// Each token's row of `table`.
    Embed {
        table: Matrix,
    },
    RmsNorm {
        gain: Arc<[f32]>,
        epsilon: f32,
    },
    /// The input times the rows of all `weights`, one matrix after another. With `accumulate`,
    /// the result is added to what the output already holds.
    Linear {
        weights: Vec<Matrix>,
        accumulate: bool,
    },
    /// Takes queries, keys and values side by side. Turns the first two, writes the last two to
    /// cache number `cache`, and gives the queries.
    Rope {
        heads: Heads,
        rotary: Rotary,
        cache: usize,
    },
    /// Attends from each token to its sequence's positions up to its own.
    Attention {
        heads: Heads,
        scale: f32,
        cache: usize,
    },
    /// Takes a gate and an up projection side by side, and gives `silu(gate) * up`.
    Gated,
    /// Narrows a value from [`Scope::Tokens`] to [`Scope::Outputs`].
    Select,
    /// Takes the logits, and makes the step's predictions.
    Argmax,
}

#[derive(Clone)]
pub(crate) struct Node {
    pub op: Op,
    pub inputs: Vec<Value>,
    pub output: Option<Value>,
}

pub(crate) struct Graph {
    pub nodes: Vec<Node>,
    /// The buffers that a backend allocates. Values that are never alive together share one.
    pub buffers: Vec<Shape>,
    pub caches: Vec<Heads>,
    buffer_of: Vec<usize>,
}

impl Graph {
    pub(crate) fn buffer(&self, value: Value) -> usize {
        self.buffer_of[value.0]
    }

    pub(crate) fn shape(&self, value: Value) -> Shape {
        self.buffers[self.buffer(value)]
    }

    /// Whether a step needs nothing but its batch, and so can be run in pieces.
    pub(crate) fn starts_from_tokens(&self) -> bool {
        self.logits().is_some() && self.nodes[0].inputs.is_empty()
    }

    pub(crate) fn logits(&self) -> Option<Value> {
        self.nodes.iter().rev().find(|node| matches!(node.op, Op::Argmax)).map(|node| node.inputs[0])
    }
}
