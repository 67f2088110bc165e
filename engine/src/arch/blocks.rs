//! The blocks that most transformers are made of.

use super::net::placeholder;
use super::{Net, Task};
use crate::error::Problem;
use crate::format::{Key, Matrix};
use crate::graph::{Activation, Attention, Norm, Pooling, Routing, Value};

const TIED: Key = Key { gguf: "", config: &["tie_word_embeddings"] };

impl Net<'_> {
    /// The projections to queries, keys and values, attention, and the projection back.
    pub(super) fn attend(&mut self, input: Value, attention: Attention) -> Value {
        let heads = attention.heads;
        let (queries, keys) = (heads.query * heads.size, heads.kv * heads.size);
        let qkv = match self.has("attn_qkv.weight") {
            true => self.linear(input, &[("attn_qkv", heads.input_width())]),
            false => self.linear(input, &[("attn_q", queries), ("attn_k", keys), ("attn_v", keys)]),
        };
        let attended = self.graph.attention(qkv, attention);
        self.linear(attended, &[("attn_output", self.settings.width)])
    }

    pub(super) fn head_norms(&mut self) -> [Norm; 2] {
        ["attn_q_norm", "attn_k_norm"].map(|name| self.norm(name, self.settings.heads.size))
    }

    pub(super) fn feed_forward(&mut self, input: Value, activation: Activation) -> Value {
        let inner = self.settings.feed_forward;
        let gate_and_up = self.linear(input, &[("ffn_gate", inner), ("ffn_up", inner)]);
        let activated = self.graph.gated(gate_and_up, activation);
        self.linear(activated, &[("ffn_down", self.settings.width)])
    }

    /// Through a mixture of experts, if there is a `routing`.
    pub(super) fn add_feed_forward(
        &mut self,
        sum: Value,
        input: Value,
        activation: Activation,
        routing: Option<Routing>,
    ) {
        let Some(routing) = routing else {
            let fed = self.feed_forward(input, activation);
            return self.add(sum, fed);
        };
        let (width, inner) = (self.settings.width, self.settings.feed_forward);
        let scores = self.linear(input, &[("ffn_gate_inp", routing.experts)]);
        let routes = self.graph.route(scores, routing);
        let [gates, ups] =
            ["ffn_gate", "ffn_up"].map(|name| self.expert_matrices(name, routing.experts, inner, width));
        let both = gates.into_iter().zip(ups).map(|(gate, up)| vec![gate, up]).collect();
        let gate_and_up = self.graph.experts([input, routes], both, routing);
        let activated = self.graph.gated(gate_and_up, activation);
        let downs = self
            .expert_matrices("ffn_down", routing.experts, width, inner)
            .into_iter()
            .map(|down| vec![down]);
        let results = self.graph.experts([activated, routes], downs.collect(), routing);
        self.graph.add_combined(sum, [results, routes], routing);
    }

    /// The last norm, and then the logits, or the embedding if the model was trained to make one.
    pub(super) fn predict(&mut self, hidden: Value, cap: Option<f32>) -> Result<(), Problem> {
        if let Some(pooling) = self.pooling(None)? {
            self.settings.task = Task::Embed;
            self.weights.ignore("output.weight");
            let normed = self.rms_norm("output_norm", hidden);
            let pooled = self.graph.pool(normed, pooling);
            self.graph.pick(pooled);
            return Ok(());
        }
        let last = self.graph.pool(hidden, Pooling::Last);
        let (normed, weights) = (self.rms_norm("output_norm", last), self.output_projection()?);
        let logits = self.product(normed, &[("output", weights.rows)], vec![weights]);
        let logits = cap.map_or(logits, |cap| self.graph.activate(logits, Activation::SoftCap(cap)));
        self.graph.pick(logits);
        Ok(())
    }

    /// The model's own, or the embedding table if the two are tied. GGUF has no flag, and leaves the tensor out.
    fn output_projection(&mut self) -> Result<Matrix, Problem> {
        let (rows, columns) = (self.settings.vocabulary, self.settings.width);
        if self.checkpoint.flag(TIED)? == Some(false) || self.has("output.weight") {
            return Ok(self.matrix("output", rows, columns));
        }
        Ok(self
            .weights
            .take("token_embd.weight", &[rows, columns])
            .unwrap_or_else(|| placeholder(rows, columns)))
    }
}
