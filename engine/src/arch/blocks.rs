//! The blocks that most transformers are made of.

use super::net::placeholder;
use super::{Net, Task};
use crate::error::Problem;
use crate::format::Key;
use crate::graph::{Activation, Attention, Mask, Pooling, Rotary, Routing, Value, Weight};

const TIED: Key = Key { gguf: "", config: &["tie_word_embeddings"] };

impl Net<'_> {
    /// The projections to queries, keys and values. Some files hold them as one matrix.
    pub(super) fn qkv(&mut self, input: Value) -> [Value; 3] {
        let heads = self.settings.heads;
        let (queries, keys) = (heads.query * heads.size, heads.kv * heads.size);
        if !self.has("attn_qkv.weight") {
            return self.linears(input, [("attn_q", queries), ("attn_k", keys), ("attn_v", keys)]);
        }
        let joined = self.linear(input, "attn_qkv", heads.input_width());
        self.graph.split(joined, [queries, keys, keys])
    }

    pub(super) fn norm_heads(&mut self, [q, k]: [Value; 2]) -> [Value; 2] {
        [self.head_norm("attn_q_norm", q), self.head_norm("attn_k_norm", k)]
    }

    pub(super) fn rope(&mut self, values: [Value; 2], rotary: &Rotary) -> [Value; 2] {
        values.map(|value| self.graph.rope(value, rotary, self.settings.heads.size))
    }

    /// Scaled dot-product attention, as most models have it.
    pub(super) fn attention(&self, mask: Mask) -> Attention {
        let heads = self.settings.heads;
        Attention { heads, scale: (heads.size as f32).powf(-0.5), soft_cap: None, mask }
    }

    /// Attention, and the projection back.
    pub(super) fn attend(&mut self, qkv: [Value; 3], attention: Attention) -> Value {
        let attended = self.graph.attention(qkv, attention);
        self.linear(attended, "attn_output", self.settings.width)
    }

    /// `activation(gate) · up`.
    pub(super) fn gated(&mut self, [gate, up]: [Value; 2], activation: Activation) -> Value {
        let activated = self.graph.activate(gate, activation);
        self.graph.mul(activated, up)
    }

    /// The gated MLP, or a mixture of experts if there is a `routing`.
    pub(super) fn feed_forward(
        &mut self,
        input: Value,
        activation: Activation,
        routing: Option<Routing>,
    ) -> Value {
        let (width, inner) = (self.settings.width, self.settings.feed_forward);
        let Some(routing) = routing else {
            let gate_and_up = self.linears(input, [("ffn_gate", inner), ("ffn_up", inner)]);
            let gated = self.gated(gate_and_up, activation);
            return self.linear(gated, "ffn_down", width);
        };
        let scores = self.linear(input, "ffn_gate_inp", routing.experts);
        let routes = self.graph.top_k(scores, routing);
        let product = |net: &mut Self, input: Value, name: &str, rows: usize| {
            let weight = net.expert_matrices(name, routing.experts, rows, net.graph.width(input));
            net.graph.expert_matmul(input, routes, weight, routing)
        };
        let gate_and_up = ["ffn_gate", "ffn_up"].map(|name| product(self, input, name, inner));
        let gated = self.gated(gate_and_up, activation);
        let results = product(self, gated, "ffn_down", width);
        self.graph.combine(results, routes, routing)
    }

    /// The last norm, and then the logits, or the embedding if the model was trained to make one.
    pub(super) fn predict(&mut self, hidden: Value, cap: Option<f32>) -> Result<(), Problem> {
        self.predict_after("output_norm", hidden, cap)
    }

    pub(super) fn predict_after(
        &mut self,
        norm: &str,
        hidden: Value,
        cap: Option<f32>,
    ) -> Result<(), Problem> {
        if let Some(pooling) = self.pooling(None)? {
            self.settings.task = Task::Embed;
            self.tensors.ignore("output.weight");
            let normed = self.rms_norm(norm, hidden);
            let pooled = self.graph.pool(normed, pooling);
            self.graph.pick(pooled);
            return Ok(());
        }
        let last = self.graph.pool(hidden, Pooling::Last);
        let normed = self.rms_norm(norm, last);
        let weights = self.output_projection()?;
        let [logits] = self.products(normed, [("output", weights)]);
        let logits = cap.map_or(logits, |cap| self.graph.activate(logits, Activation::SoftCap(cap)));
        self.graph.pick(logits);
        Ok(())
    }

    /// The model's own, or the embedding table if the two are tied. GGUF has no flag, and leaves the tensor out.
    fn output_projection(&mut self) -> Result<Weight, Problem> {
        let (rows, columns) = (self.settings.vocabulary, self.settings.width);
        if self.checkpoint.flag(TIED)? == Some(false) || self.has("output.weight") {
            return Ok(self.matrix("output", rows, columns));
        }
        let table = self.tensors.take("token_embd.weight", &[rows, columns]);
        Ok(self.graph.weight("token_embd.weight", vec![table.unwrap_or_else(|| placeholder(rows, columns))]))
    }
}
