//! The blocks that most transformers are made of.

use super::experts::Mixture;
use super::net::placeholder;
use super::{Net, Task};
use crate::error::Problem;
use crate::format::Key;
use crate::graph::{Activation, Attention, Mask, Pooling, Rotary, Value, Weight};

const TIED: Key = Key { gguf: "", config: &["tie_word_embeddings"] };

/// What comes between the last layer and the logits.
pub(super) struct Head {
    pub norm: &'static str,
    /// Of the logits. It is taken into the norm's gain.
    pub divisor: f32,
    pub cap: Option<f32>,
    /// For a model that embeds even if its files name no pooling.
    pub pooling: Option<Pooling>,
}

impl Head {
    pub(super) const PLAIN: Self = Self { norm: "output_norm", divisor: 1.0, cap: None, pooling: None };
}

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
        Attention::new(heads, (heads.size as f32).powf(-0.5), mask)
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

    /// The gated MLP, where one matrix holds the gate's rows and then the others.
    pub(super) fn joined_feed_forward(&mut self, input: Value, activation: Activation) -> Value {
        let (width, inner) = (self.settings.width, self.settings.feed_forward);
        let joined = self.linear(input, "ffn_up", 2 * inner);
        let gate_and_up = self.graph.split(joined, [inner; 2]);
        let gated = self.gated(gate_and_up, activation);
        self.linear(gated, "ffn_down", width)
    }

    /// The gated MLP, or the experts if there is a `mixture` and this layer is not one of its dense ones.
    pub(super) fn feed_forward(
        &mut self,
        input: Value,
        activation: Activation,
        mixture: Option<&Mixture>,
    ) -> Value {
        match mixture {
            None => self.gated_mlp(input, "", self.settings.feed_forward, activation),
            Some(_) if self.has("ffn_up.weight") => self.mlp(input, "", activation),
            Some(mixture) => self.sparse(input, mixture, activation),
        }
    }

    /// An MLP as wide as its tensors, whose names end in `suffix`. With a squared ReLU it has no gate.
    pub(super) fn mlp(&mut self, input: Value, suffix: &str, activation: Activation) -> Value {
        let [up, down] = ["up", "down"].map(|name| format!("ffn_{name}{suffix}"));
        let [[rows, _], [_, inner]] = [&up, &down].map(|name| self.measure(name));
        let activated = if activation == Activation::ReluSquared {
            let projected = self.linear(input, &up, inner);
            self.graph.activate(projected, activation)
        } else if rows == 2 * inner {
            let joined = self.linear(input, &up, rows);
            self.graph.gate_halves(joined, activation)
        } else {
            return self.gated_mlp(input, suffix, inner, activation);
        };
        self.linear(activated, &down, self.settings.width)
    }

    fn gated_mlp(&mut self, input: Value, suffix: &str, inner: usize, activation: Activation) -> Value {
        let [gate, up, down] = ["gate", "up", "down"].map(|name| format!("ffn_{name}{suffix}"));
        let gate_and_up = self.linears(input, [(&gate, inner), (&up, inner)]);
        let gated = self.gated(gate_and_up, activation);
        self.linear(gated, &down, self.settings.width)
    }

    /// The last norm, and then the logits, or the embedding if the model was trained to make one.
    pub(super) fn predict(&mut self, hidden: Value, cap: Option<f32>) -> Result<(), Problem> {
        self.predict_with(Head { cap, ..Head::PLAIN }, hidden)
    }

    pub(super) fn predict_with(
        &mut self,
        Head { norm, divisor, cap, pooling }: Head,
        hidden: Value,
    ) -> Result<(), Problem> {
        if let Some(pooling) = self.pooling(pooling)? {
            self.settings.task = Task::Embed;
            self.tensors.ignore("output.weight");
            let normed = self.rms_norm(norm, hidden);
            let embedding = self.embedding(normed, pooling)?;
            self.graph.pick(embedding);
            return Ok(());
        }
        let norm = self.last_norm(norm, hidden);
        let last = self.graph.pool(hidden, Pooling::Last);
        let normed = self.graph.norm(last, norm.times(divisor.recip()));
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
