//! Writes a [`Graph`] as a forward pass reads, and plans its buffers.

use std::sync::Arc;

use super::{Graph, Heads, Node, Op, Rotary, Scope, Shape, Value};
use crate::format::Matrix;

#[derive(Default)]
pub(crate) struct Builder {
    nodes: Vec<Node>,
    shapes: Vec<Shape>,
    caches: Vec<Heads>,
}

impl Builder {
    /// A value that the caller writes before each step.
    pub(crate) fn input(&mut self, shape: Shape) -> Value {
        self.shapes.push(shape);
        Value(self.shapes.len() - 1)
    }

    pub(crate) fn embed(&mut self, table: Matrix) -> Value {
        let shape = Shape { width: table.columns, scope: Scope::Tokens };
        self.push(Op::Embed { table }, &[], shape)
    }

    pub(crate) fn rms_norm(&mut self, input: Value, gain: Arc<[f32]>, epsilon: f32) -> Value {
        self.push(Op::RmsNorm { gain, epsilon }, &[input], self.shapes[input.0])
    }

    /// The products with each of `weights`, side by side.
    pub(crate) fn linear(&mut self, input: Value, weights: impl Into<Vec<Matrix>>) -> Value {
        let weights = weights.into();
        let shape = self.with_width(input, weights.iter().map(|matrix| matrix.rows).sum());
        self.push(Op::Linear { weights, accumulate: false }, &[input], shape)
    }

    /// Adds a product to `sum`, in place.
    pub(crate) fn add_linear(&mut self, sum: Value, input: Value, weights: Matrix) {
        let op = Op::Linear { weights: vec![weights], accumulate: true };
        self.nodes.push(Node { op, inputs: vec![input], output: Some(sum) });
    }

    /// Self-attention over a new KV cache, from queries, keys and values side by side.
    pub(crate) fn attention(&mut self, qkv: Value, heads: Heads, rotary: &Rotary, scale: f32) -> Value {
        let cache = self.caches.len();
        self.caches.push(heads);
        let padded = self.with_width(qkv, heads.query * heads.padded_size());
        let queries = self.push(Op::Rope { heads, rotary: rotary.clone(), cache }, &[qkv], padded);
        let shape = self.with_width(qkv, heads.query * heads.size);
        self.push(Op::Attention { heads, scale, cache }, &[queries], shape)
    }

    pub(crate) fn gated(&mut self, gate_and_up: Value) -> Value {
        let shape = self.with_width(gate_and_up, self.shapes[gate_and_up.0].width / 2);
        self.push(Op::Gated, &[gate_and_up], shape)
    }

    pub(crate) fn select_outputs(&mut self, input: Value) -> Value {
        self.push(Op::Select, &[input], Shape { scope: Scope::Outputs, ..self.shapes[input.0] })
    }

    pub(crate) fn predict(&mut self, logits: Value) {
        self.nodes.push(Node { op: Op::Argmax, inputs: vec![logits], output: None });
    }

    pub(crate) fn finish(self) -> Graph {
        let mut last_use = vec![0; self.shapes.len()];
        // A value that no node defines is an input, alive from the start.
        let mut first_use = vec![None; self.shapes.len()];
        for (index, node) in self.nodes.iter().enumerate() {
            let reads_output = matches!(node.op, Op::Linear { accumulate: true, .. });
            for value in node.inputs.iter().chain(&node.output) {
                let defined_here = Some(*value) == node.output && !reads_output;
                first_use[value.0].get_or_insert(if defined_here { index } else { 0 });
                last_use[value.0] = index;
            }
        }

        let mut buffers: Vec<(Shape, usize)> = Vec::new();
        let mut buffer_of = Vec::new();
        for (value, &shape) in self.shapes.iter().enumerate() {
            let born = first_use[value].unwrap_or(0);
            let free = buffers.iter().position(|&(other, busy_until)| other == shape && busy_until < born);
            let buffer = free.unwrap_or_else(|| {
                buffers.push((shape, 0));
                buffers.len() - 1
            });
            buffers[buffer].1 = last_use[value];
            buffer_of.push(buffer);
        }
        let buffers = buffers.into_iter().map(|(shape, _)| shape).collect();
        Graph { nodes: self.nodes, buffers, caches: self.caches, buffer_of }
    }

    fn with_width(&self, like: Value, width: usize) -> Shape {
        Shape { width, ..self.shapes[like.0] }
    }

    fn push(&mut self, op: Op, inputs: &[Value], shape: Shape) -> Value {
        let output = self.input(shape);
        self.nodes.push(Node { op, inputs: inputs.to_vec(), output: Some(output) });
        output
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_share_a_buffer_only_when_they_are_not_alive_together() {
        let mut builder = Builder::default();
        let gain: Arc<[f32]> = [1.0; 4].into();
        let kept = builder.input(Shape { width: 4, scope: Scope::Tokens });
        let first = builder.rms_norm(kept, gain.clone(), 0.1);
        let second = builder.rms_norm(first, gain.clone(), 0.1);
        let third = builder.rms_norm(second, gain.clone(), 0.1);
        let fourth = builder.rms_norm(kept, gain, 0.1);
        let graph = builder.finish();
        assert_eq!([kept, first, second, third, fourth].map(|value| graph.buffer(value)), [0, 1, 2, 1, 1]);
    }
}
