//! Values, and the nodes that make them.

use keel_core::Batch;

use super::ops::Op;

/// An activation: a vector for each token of a step, or for each of its outputs or routes. It is written once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Value(pub(super) usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Shape {
    pub width: usize,
    pub scope: Scope,
}

/// What a value has vectors for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    Tokens,
    /// Only the tokens whose successor is to be predicted.
    Outputs,
    /// This many experts of each token.
    Routes(usize),
}

impl Scope {
    pub(super) fn count(self, tokens: usize, outputs: usize) -> usize {
        match self {
            Self::Tokens => tokens,
            Self::Outputs => outputs,
            Self::Routes(used) => tokens * used,
        }
    }

    /// For one token or output.
    pub(crate) fn vectors_each(self) -> usize {
        self.count(1, 1)
    }

    pub(crate) fn count_in(self, batch: &Batch) -> usize {
        self.count(batch.tokens.len(), batch.outputs.len())
    }
}

#[derive(Clone)]
pub(crate) struct Node {
    pub op: Op,
    pub inputs: Vec<Value>,
    pub output: Option<Value>,
    /// The embedding is stage 0, each layer is a stage, and the head is the last.
    pub stage: usize,
    /// Whether it chooses, runs or sums experts.
    pub is_expert: bool,
    /// Which run of nodes on one device it is in.
    pub segment: usize,
    /// Its result is added to this value, whose buffer it takes over. Only a splice has one before it is fused.
    pub onto: Option<Value>,
    /// Fused: a kernel may do it and the next node in one dispatch.
    pub joins_next: bool,
    /// Which of its subgraph's caches it keeps, if it keeps any.
    pub cache: usize,
}

impl Node {
    pub(super) fn new(op: Op, inputs: Vec<Value>, output: Option<Value>) -> Self {
        Self {
            op,
            inputs,
            output,
            stage: 0,
            is_expert: false,
            segment: 0,
            onto: None,
            joins_next: false,
            cache: 0,
        }
    }

    pub(super) fn reads(&self) -> impl Iterator<Item = Value> {
        self.inputs.iter().copied().chain(self.onto)
    }
}
