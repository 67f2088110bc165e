//! A model as a list of operations: the only language that `arch`, `cpu` and `gpu` share.

mod backend;
mod batch;
mod builder;
mod chain;
mod ops;
mod times;

use std::ops::Range;

pub(crate) use backend::{Backend, Capacity, Fault, FaultKind, Heartbeat};
pub(crate) use batch::{Batch, Prediction, Readback, Token};
pub(crate) use builder::Builder;
pub(crate) use chain::{Announce, Chain, Segment};
pub(crate) use ops::{
    Activation, Attention, Heads, Lookup, Mask, Norm, Op, Pairing, Pooling, Rotary, Routing,
};
pub use times::{Ceilings, KernelTime, StepTimes};

/// An activation: a vector for each token of a step, or for each of its outputs or routes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Value(usize);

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
    fn count(self, tokens: usize, outputs: usize) -> usize {
        match self {
            Self::Tokens => tokens,
            Self::Outputs => outputs,
            Self::Routes(used) => tokens * used,
        }
    }
}

#[derive(Clone)]
pub(crate) struct Node {
    pub op: Op,
    pub inputs: Vec<Value>,
    pub output: Option<Value>,
    /// Whether the result is added to what the output already holds.
    pub accumulates: bool,
}

/// A place where a graph can be cut, because only one value is alive there.
#[derive(Clone, Copy)]
struct Cut {
    next_node: usize,
    carried: Value,
}

pub(crate) struct Graph {
    pub nodes: Vec<Node>,
    /// The buffers that a backend allocates. Values that are never alive together share one.
    pub buffers: Vec<Shape>,
    shapes: Vec<Shape>,
    buffer_of: Vec<Option<usize>>,
    /// Between the stages: the embedding, each layer, and the head.
    cuts: Vec<Cut>,
}

impl Graph {
    fn new(nodes: Vec<Node>, shapes: Vec<Shape>, cuts: Vec<Cut>, kept: &[Value]) -> Self {
        let mut lives: Vec<Option<Range<usize>>> = vec![None; shapes.len()];
        for (index, node) in nodes.iter().enumerate() {
            for value in node.inputs.iter().chain(&node.output) {
                // A value that no node defines is an input, alive from the start.
                let born = if Some(*value) == node.output && !node.accumulates { index } else { 0 };
                lives[value.0].get_or_insert(born..index).end = index;
            }
        }
        kept.iter().for_each(|value| lives[value.0].get_or_insert(0..0).end = nodes.len());
        let mut buffers: Vec<(Shape, usize)> = Vec::new();
        let assign = |(life, &shape): (Option<Range<usize>>, &Shape)| {
            let life = life?;
            let free =
                buffers.iter().position(|&(other, busy_until)| other == shape && busy_until < life.start);
            let buffer = free.unwrap_or(buffers.len());
            buffers.resize(buffers.len().max(buffer + 1), (shape, 0));
            buffers[buffer].1 = life.end;
            Some(buffer)
        };
        let buffer_of = lives.into_iter().zip(&shapes).map(assign).collect();
        Self {
            nodes,
            buffers: buffers.into_iter().map(|(shape, _)| shape).collect(),
            shapes,
            buffer_of,
            cuts,
        }
    }

    pub(crate) fn buffer(&self, value: Value) -> usize {
        self.buffer_of[value.0].expect("a value that a node uses has a buffer")
    }

    pub(crate) fn shape(&self, value: Value) -> Shape {
        self.shapes[value.0]
    }

    pub(crate) fn stages(&self) -> usize {
        self.cuts.len() + 1
    }

    /// These stages alone.
    pub(crate) fn part(&self, stages: Range<usize>) -> Self {
        let start_of = |stage: usize| match stage {
            0 => 0,
            _ => self.cuts.get(stage - 1).map_or(self.nodes.len(), |cut| cut.next_node),
        };
        let nodes = self.nodes[start_of(stages.start)..start_of(stages.end)].to_vec();
        Self::new(nodes, self.shapes.clone(), Vec::new(), &[])
    }

    pub(crate) fn attentions(&self) -> impl Iterator<Item = &Attention> {
        self.nodes.iter().filter_map(|node| match &node.op {
            Op::Attention(attention) => Some(attention),
            _ => None,
        })
    }

    /// Whether each sequence must come in one step. If so, nothing is kept from step to step.
    pub(crate) fn needs_whole_sequences(&self) -> bool {
        self.attentions().any(|attention| attention.mask == Mask::Whole)
            || self.nodes.iter().any(|node| matches!(node.op, Op::Pool(Pooling::First | Pooling::Mean)))
    }

    /// The shape of each KV cache. Attentions take them in turn; those that keep nothing share one.
    pub(crate) fn caches(&self) -> Vec<Heads> {
        let mut caches: Vec<_> = self.attentions().map(|attention| attention.heads).collect();
        let keep_nothing = self.attentions().all(|attention| attention.mask == Mask::Whole);
        if keep_nothing && caches.iter().all(|heads| *heads == caches[0]) {
            caches.truncate(1);
        }
        caches
    }

    pub(crate) fn logits(&self) -> Option<Value> {
        self.nodes.iter().rev().find(|node| matches!(node.op, Op::Pick)).map(|node| node.inputs[0])
    }
}
