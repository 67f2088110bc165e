//! Writes a [`Graph`] as a forward pass reads.

use std::sync::Arc;

use super::attention::{Attention, Rotary, ScoreBiases};
use super::node::{Node, Scope, Shape, Value};
use super::ops::{Activation, Lookup, Norm, Op, Pooling};
use super::recurrence::{Convolution, Recurrence};
use super::routing::{Gating, Routing};
use super::weights::{Weight, Weights};
use super::whole::Graph;
use crate::format::Matrix;

#[derive(Default)]
pub(crate) struct Builder {
    graph: Graph,
    weights: Weights,
    stage: usize,
}

impl Builder {
    pub(crate) fn width(&self, value: Value) -> usize {
        self.shape(value).width
    }

    /// Names a matrix, or one for each expert.
    pub(crate) fn weight(&mut self, name: &str, experts: Vec<Matrix>) -> Weight {
        self.weights.add(name, experts)
    }

    /// A value that the caller writes before each step.
    pub(crate) fn input(&mut self, shape: Shape) -> Value {
        let input = self.push(Op::Receive, &[], shape);
        self.graph.nodes.rotate_right(1);
        input
    }

    pub(crate) fn embed(&mut self, table: Weight, by: Lookup, scale: f32) -> Value {
        let shape = Shape { width: table.columns, scope: Scope::Tokens };
        self.push(Op::Embed { table, by, scale }, &[], shape)
    }

    /// Nothing else may read `input`.
    pub(crate) fn splice(&mut self, input: Value, plane: usize) -> Value {
        let output = self.push(Op::Splice(plane), &[], self.shape(input));
        self.graph.nodes.last_mut().into_iter().for_each(|node| node.onto = Some(input));
        output
    }

    pub(crate) fn norm(&mut self, input: Value, norm: Norm) -> Value {
        self.push_alike(Op::Norm(norm), &[input])
    }

    pub(crate) fn head_norm(&mut self, input: Value, norm: Norm) -> Value {
        self.push_alike(Op::HeadNorm(norm), &[input])
    }

    pub(crate) fn rope(&mut self, input: Value, rotary: &Rotary, head_size: usize) -> Value {
        self.push_alike(Op::Rope { rotary: rotary.clone(), head_size }, &[input])
    }

    pub(crate) fn matmul(&mut self, input: Value, weight: Weight) -> Value {
        let shape = Shape { width: weight.rows, ..self.shape(input) };
        self.push(Op::MatMul { weights: vec![weight], routing: None, bias: None }, &[input], shape)
    }

    pub(crate) fn bias(&mut self, input: Value, bias: Arc<[f32]>) -> Value {
        self.push_alike(Op::Bias(bias), &[input])
    }

    pub(crate) fn scale(&mut self, input: Value, factors: Arc<[f32]>) -> Value {
        self.push_alike(Op::Scale(factors), &[input])
    }

    pub(crate) fn add(&mut self, left: Value, right: Value) -> Value {
        self.push_alike(Op::Add, &[left, right])
    }

    pub(crate) fn mul(&mut self, left: Value, right: Value) -> Value {
        self.push_alike(Op::Mul, &[left, right])
    }

    /// Cuts each vector into parts of these widths.
    pub(crate) fn split<const N: usize>(&mut self, input: Value, widths: [usize; N]) -> [Value; N] {
        let mut end = 0;
        widths.map(|width| {
            end += width;
            self.push(Op::Slice(end - width), &[input], Shape { width, ..self.shape(input) })
        })
    }

    pub(crate) fn concat(&mut self, parts: &[Value]) -> Value {
        let width = parts.iter().map(|&part| self.width(part)).sum();
        self.push(Op::Concat, parts, Shape { width, ..self.shape(parts[0]) })
    }

    /// The values at these places of each token, as one vector.
    pub(crate) fn select(&mut self, input: Value, places: impl IntoIterator<Item = usize>) -> Value {
        self.select_into(input, Scope::Tokens, places)
    }

    /// The same, cut evenly into as many vectors as `scope` gives a token.
    pub(crate) fn select_into(
        &mut self,
        input: Value,
        scope: Scope,
        places: impl IntoIterator<Item = usize>,
    ) -> Value {
        let places: Arc<[u32]> = places.into_iter().map(|place| place as u32).collect();
        let shape = Shape { width: places.len() / scope.vectors_each(), scope };
        self.push(Op::Select(places), &[input], shape)
    }

    pub(crate) fn activate(&mut self, input: Value, function: Activation) -> Value {
        self.push_alike(Op::Activate { function, gated: false }, &[input])
    }

    /// The activation of the input's first half, times its second.
    pub(crate) fn gate_halves(&mut self, input: Value, function: Activation) -> Value {
        let shape = Shape { width: self.width(input) / 2, ..self.shape(input) };
        self.push(Op::Activate { function, gated: true }, &[input], shape)
    }

    pub(crate) fn attention(&mut self, qkv: [Value; 3], attention: Attention) -> Value {
        self.biased_attention(qkv, attention, None)
    }

    pub(crate) fn biased_attention(
        &mut self,
        qkv: [Value; 3],
        attention: Attention,
        biases: Option<Arc<ScoreBiases>>,
    ) -> Value {
        let shape = self.shape(qkv[0]);
        let joined = self.concat(&qkv);
        self.push(
            Op::Attention { attention, biases, norms: Vec::new(), rotary: Rotary::default() },
            &[joined],
            shape,
        )
    }

    pub(crate) fn conv1d(&mut self, input: Value, convolution: Convolution) -> Value {
        self.push_alike(Op::Conv1d(convolution.into()), &[input])
    }

    pub(crate) fn scan(&mut self, input: Value, gates: Value, recurrence: Recurrence) -> Value {
        let shape = Shape { width: recurrence.shape.output_width(), scope: Scope::Tokens };
        self.push(Op::Scan(recurrence.into()), &[input, gates], shape)
    }

    pub(crate) fn top_k(&mut self, scores: Value, routing: Routing, gating: Gating) -> Value {
        self.push(
            Op::TopK(routing, gating),
            &[scores],
            Shape { width: 2 * routing.used, scope: Scope::Tokens },
        )
    }

    pub(crate) fn expert_bias(
        &mut self,
        input: Value,
        routes: Value,
        routing: Routing,
        biases: Arc<[f32]>,
    ) -> Value {
        self.push_alike(Op::ExpertBias(routing, biases), &[input, routes])
    }

    /// Lets `write` treat heads as experts that every token uses, in order, so that each can have a matrix of its own.
    /// `any` is any value with at least as many numbers as there are heads.
    pub(crate) fn by_head(
        &mut self,
        any: Value,
        heads: usize,
        write: impl FnOnce(&mut Self, Value, Routing) -> Value,
    ) -> Value {
        let first = self.graph.nodes.len();
        let routing = Routing { experts: heads, used: heads, normalised: false };
        // No share can make up for these.
        let biases = Some((0..heads).map(|head| -2.0 * head as f32).collect());
        let routes = self.top_k(any, routing, Gating { is_sigmoid: true, biases, ..Gating::default() });
        let result = write(self, routes, routing);
        self.graph.nodes[first..].iter_mut().for_each(|node| node.is_expert = false);
        result
    }

    /// The product for each of a token's routes, with the matrix of that route's expert.
    pub(crate) fn expert_matmul(
        &mut self,
        input: Value,
        routes: Value,
        weight: Weight,
        routing: Routing,
    ) -> Value {
        let shape = Shape { width: weight.rows, scope: Scope::Routes(routing.used) };
        self.push(
            Op::MatMul { weights: vec![weight], routing: Some(routing), bias: None },
            &[input, routes],
            shape,
        )
    }

    pub(crate) fn combine(&mut self, results: Value, routes: Value, routing: Routing) -> Value {
        self.push(
            Op::Combine(routing),
            &[results, routes],
            Shape { scope: Scope::Tokens, ..self.shape(results) },
        )
    }

    pub(crate) fn pool(&mut self, input: Value, pooling: Pooling) -> Value {
        self.push(Op::Pool(pooling), &[input], Shape { scope: Scope::Outputs, ..self.shape(input) })
    }

    pub(crate) fn pick(&mut self, logits: Value) {
        self.graph.nodes.push(Node { stage: self.stage, ..Node::new(Op::Pick, vec![logits], None) });
    }

    pub(crate) fn next_stage(&mut self) {
        self.stage += 1;
    }

    /// `outputs` can be read after a step.
    pub(crate) fn finish(mut self, outputs: &[Value]) -> (Graph, Weights) {
        let sends = outputs
            .iter()
            .map(|&output| Node { stage: self.stage, ..Node::new(Op::Send, vec![output], None) });
        self.graph.nodes.extend(sends);
        (self.graph, self.weights)
    }

    fn shape(&self, value: Value) -> Shape {
        self.graph.shapes[value.0]
    }

    /// Its output has the shape of its first input.
    fn push_alike(&mut self, op: Op, inputs: &[Value]) -> Value {
        self.push(op, inputs, self.shape(inputs[0]))
    }

    fn push(&mut self, op: Op, inputs: &[Value], shape: Shape) -> Value {
        let output = Value(self.graph.shapes.len());
        let is_expert =
            matches!(op, Op::TopK(..) | Op::Combine(_)) || matches!(shape.scope, Scope::Routes(_));
        self.graph.shapes.push(shape);
        self.graph.nodes.push(Node {
            stage: self.stage,
            is_expert,
            ..Node::new(op, inputs.into(), Some(output))
        });
        output
    }
}
