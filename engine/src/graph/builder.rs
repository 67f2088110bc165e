//! Writes a [`Graph`] as a forward pass reads.

use std::sync::Arc;

use super::{
    Activation, Attention, Cut, Graph, Lookup, Node, Norm, Op, Pooling, Routing, Scope, Shape, Value,
};
use crate::format::Matrix;

#[derive(Default)]
pub(crate) struct Builder {
    nodes: Vec<Node>,
    shapes: Vec<Shape>,
    cuts: Vec<Cut>,
}

impl Builder {
    /// A value that the caller writes before each step.
    pub(crate) fn input(&mut self, shape: Shape) -> Value {
        self.shapes.push(shape);
        Value(self.shapes.len() - 1)
    }

    pub(crate) fn width(&self, value: Value) -> usize {
        self.shapes[value.0].width
    }

    pub(crate) fn embed(&mut self, table: Matrix, by: Lookup, scale: f32) -> Value {
        let shape = Shape { width: table.columns, scope: Scope::Tokens };
        self.push(Op::Embed { table, by, scale }, &[], shape)
    }

    pub(crate) fn norm(&mut self, input: Value, norm: Norm) -> Value {
        self.push(Op::Norm(norm), &[input], self.shapes[input.0])
    }

    /// The products with each of `weights`, side by side.
    pub(crate) fn linear(&mut self, input: Value, weights: Vec<Matrix>, bias: Option<Arc<[f32]>>) -> Value {
        let shape = self.with_width(input, weights.iter().map(|matrix| matrix.rows).sum());
        self.push(Op::Linear { weights, bias }, &[input], shape)
    }

    pub(crate) fn attention(&mut self, qkv: Value, attention: Attention) -> Value {
        let shape = self.with_width(qkv, attention.heads.query * attention.heads.size);
        self.push(Op::Attention(attention), &[qkv], shape)
    }

    pub(crate) fn activate(&mut self, input: Value, function: Activation) -> Value {
        self.push(Op::Activate { function, gated: false }, &[input], self.shapes[input.0])
    }

    pub(crate) fn gated(&mut self, gate_and_up: Value, function: Activation) -> Value {
        let shape = self.with_width(gate_and_up, self.width(gate_and_up) / 2);
        self.push(Op::Activate { function, gated: true }, &[gate_and_up], shape)
    }

    pub(crate) fn route(&mut self, scores: Value, routing: Routing) -> Value {
        self.push(Op::Route(routing), &[scores], self.with_width(scores, 2 * routing.used))
    }

    /// `weights` has the same matrices, by shape and format, for every expert.
    pub(crate) fn experts(
        &mut self,
        inputs: [Value; 2],
        weights: Vec<Vec<Matrix>>,
        routing: Routing,
    ) -> Value {
        let width = weights[0].iter().map(|matrix| matrix.rows).sum();
        self.push(
            Op::Experts { weights, routing },
            &inputs,
            Shape { width, scope: Scope::Routes(routing.used) },
        )
    }

    pub(crate) fn add_combined(&mut self, sum: Value, inputs: [Value; 2], routing: Routing) {
        let (op, inputs) = (Op::Combine(routing), inputs.into());
        self.nodes.push(Node { op, inputs, output: Some(sum), accumulates: true });
    }

    /// Adds a lookup, a norm or a product to `sum`. It must be the value just made, and is then gone.
    pub(crate) fn add(&mut self, sum: Value, added: Value) {
        for node in self.nodes.iter_mut().rev().filter(|node| node.output == Some(added)) {
            assert!(matches!(node.op, Op::Embed { .. } | Op::Norm(_) | Op::Linear { .. }));
            node.output = Some(sum);
            if !std::mem::replace(&mut node.accumulates, true) {
                return;
            }
        }
    }

    pub(crate) fn pool(&mut self, input: Value, pooling: Pooling) -> Value {
        self.push(Op::Pool(pooling), &[input], Shape { scope: Scope::Outputs, ..self.shapes[input.0] })
    }

    pub(crate) fn pick(&mut self, logits: Value) {
        self.nodes.push(Node { op: Op::Pick, inputs: vec![logits], output: None, accumulates: false });
    }

    /// Ends a stage. What follows needs nothing from before but `carried`.
    pub(crate) fn cut(&mut self, carried: Value) {
        self.cuts.push(Cut { next_node: self.nodes.len(), carried });
    }

    pub(crate) fn finish(self) -> Graph {
        self.finish_keeping(&[])
    }

    /// `kept` can all be read after a step.
    pub(crate) fn finish_keeping(self, kept: &[Value]) -> Graph {
        Graph::new(self.nodes, self.shapes, self.cuts, kept)
    }

    fn with_width(&self, like: Value, width: usize) -> Shape {
        Shape { width, ..self.shapes[like.0] }
    }

    fn push(&mut self, op: Op, inputs: &[Value], shape: Shape) -> Value {
        let output = self.input(shape);
        self.nodes.push(Node { op, inputs: inputs.to_vec(), output: Some(output), accumulates: false });
        output
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_share_a_buffer_only_when_they_are_not_alive_together() {
        let mut builder = Builder::default();
        let norm = Norm { gain: [1.0; 4].into(), bias: None, epsilon: 0.1 };
        let kept = builder.input(Shape { width: 4, scope: Scope::Tokens });
        let first = builder.norm(kept, norm.clone());
        let second = builder.norm(first, norm.clone());
        let third = builder.norm(second, norm.clone());
        let fourth = builder.norm(kept, norm);
        let graph = builder.finish();
        assert_eq!([kept, first, second, third, fourth].map(|value| graph.buffer(value)), [0, 1, 2, 1, 1]);
    }
}
