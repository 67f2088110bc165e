//! The text half of Gemma 4: Gemma 3's block, with shared caches, an input for each layer, and perhaps experts.

use super::experts::{Mixture, Router};
use super::gemma::{ACTIVATION, LOCAL_BASE, LOGIT_CAP};
use super::unimplemented::BIDIRECTIONAL;
use super::{Architecture, Conventions, Net, hyperparameters, rotary};
use crate::error::Problem;
use crate::format::Key;
use crate::graph::{Activation, Attention, Heads, Lookup, Mask, Norm, Rotary, Scope, Value};

pub(super) const GEMMA4: Architecture = Architecture {
    conventions: Conventions {
        names: &[
            ("post_attention_norm", "layers.#.post_attention_layernorm"),
            ("ffn_norm", "layers.#.pre_feedforward_layernorm"),
            ("post_ffw_norm", "layers.#.post_feedforward_layernorm"),
            ("post_ffw_norm_1", "layers.#.post_feedforward_layernorm_1"),
            ("pre_ffw_norm_2", "layers.#.pre_feedforward_layernorm_2"),
            ("post_ffw_norm_2", "layers.#.post_feedforward_layernorm_2"),
            ("ffn_gate_inp.weight", "layers.#.router.proj.weight"),
            ("ffn_gate_inp.scale", "layers.#.router.scale"),
            ("ffn_gate_up_exps.weight", "layers.#.experts.gate_up_proj"),
            ("ffn_down_exps.weight", "layers.#.experts.down_proj"),
            ("ffn_down_exps.scale", "layers.#.router.per_expert_scale"),
            ("per_layer_token_embd", "embed_tokens_per_layer"),
            ("per_layer_model_proj", "per_layer_model_projection"),
            ("per_layer_proj_norm", "per_layer_projection_norm"),
            ("inp_gate", "layers.#.per_layer_input_gate"),
            ("proj", "layers.#.per_layer_projection"),
            ("post_norm", "layers.#.post_per_layer_input_norm"),
            ("layer_output_scale.weight", "layers.#.layer_scalar"),
        ],
        spellings: &[("ffn_down_exps.scale", "blk.#.ffn_gate_inp.per_expert_scale")],
        measures_heads: true,
        is_exported: false,
        ..Conventions::new("gemma4", &["gemma4", "gemma4_text", "gemma4_unified", "gemma4_unified_text"])
    },
    forward,
};

const SHARED_LAYERS: Key = Key { gguf: "attention.shared_kv_layers", config: &["num_kv_shared_layers"] };
const LAYER_INPUT: Key =
    Key { gguf: "embedding_length_per_layer_input", config: &["hidden_size_per_layer_input"] };
const GELU: Activation = Activation::GeluTanh;

fn forward(net: &mut Net<'_>) -> Result<(), Problem> {
    net.only(ACTIVATION, &["gelu_pytorch_tanh"])?;
    net.only(BIDIRECTIONAL, &["vision"])?;
    let attentions = attentions(net)?;
    let mixture = net.mixture(Router::SOFTMAX)?;
    let cap = net.number(LOGIT_CAP)?;
    let width = net.settings.width;

    let x = net.embed((width as f32).sqrt());
    let layer_inputs = net.count(LAYER_INPUT)?.map(|size| (layer_inputs(net, x, size), size));
    // For each layer that has its own: the keys and values before their norms, and the keys' norm.
    let mut sources: Vec<([Value; 2], Norm)> = Vec::new();
    let x = net.layers(x, |net, layer, x| {
        let (attention @ Attention { heads, .. }, ref rotary) = attentions[layer];
        let (queries, keys) = (heads.query * heads.size, heads.kv * heads.size);
        net.settings.heads = heads;
        let h = net.rms_norm("attn_norm", x);
        let source = attention.shared_cache.unwrap_or(layer);
        let q = if source < layer {
            ["attn_k", "attn_v", "attn_k_norm"]
                .into_iter()
                .for_each(|name| net.tensors.ignore(&net.full_name(&format!("{name}.weight"))));
            net.linear(h, "attn_q", queries)
        } else {
            let [q, k, v] = if net.has("attn_v.weight") {
                net.qkv(h)
            } else {
                let [q, k] = net.linears(h, [("attn_q", queries), ("attn_k", keys)]);
                [q, k, k]
            };
            sources.push(([k, v], net.norm("attn_k_norm", heads.size)));
            q
        };
        let ([k, v], key_norm) = sources[source].clone();
        let v = net.graph.head_norm(v, Norm { gain: net.filled(1.0, heads.size).into(), ..key_norm.clone() });
        let normed = [net.head_norm("attn_q_norm", q), net.graph.head_norm(k, key_norm)];
        let [q, k] = net.rope(normed, rotary);
        let attended = net.attend([q, k, v], attention);
        let attended = net.rms_norm("post_attention_norm", attended);
        let x = net.add(x, attended);

        let fed = feed_forward(net, x, mixture.as_ref());
        let mut x = net.add(x, fed);
        if let Some((all, size)) = layer_inputs {
            let own = net.select(all, Scope::Tokens, size, |at| layer * size + at);
            let gate = net.linear(x, "inp_gate", size);
            let gated = net.gated([gate, own], GELU);
            let projected = net.linear(gated, "proj", width);
            let normed = net.rms_norm("post_norm", projected);
            x = net.add(x, normed);
        }
        let scale = net
            .has("layer_output_scale.weight")
            .then(|| net.numbers("layer_output_scale.weight", &[1]).pop());
        scale.flatten().map_or(x, |scale| net.graph.scale(x, net.filled(scale, width).into()))
    });
    net.predict(x, cap)
}

/// Each layer's. The last layers take the keys and values of the latest earlier one with their mask.
fn attentions(net: &mut Net<'_>) -> Result<Vec<(Attention, Rotary)>, Problem> {
    let masks = net.periodic_masks(6)?;
    let own = masks.len().saturating_sub(net.count(SHARED_LAYERS)?.unwrap_or(0));
    let local_base = net.number(LOCAL_BASE)?.unwrap_or(1e4);
    let each = masks.iter().enumerate().map(|(layer, &mask)| {
        let shared = masks[..own]
            .iter()
            .rposition(|other| *other == mask)
            .filter(|last| *last <= layer && own < masks.len());
        let source = shared.or((layer < own).then_some(layer));
        let source = source
            .ok_or_else(|| Problem::damaged(format!("layer {layer} has no layer to share a cache with")))?;
        let [size] = net.tensors.shape(&format!("blk.{source}.attn_k_norm"))?;
        let kv = net.tensors.rows(&format!("blk.{source}.attn_k"))? / size;
        net.settings.heads = hyperparameters::checked(Heads { kv, size, ..net.settings.heads })?;
        let local =
            Rotary { frequencies: rotary::unscaled(local_base.into(), size / 2).into(), ..Rotary::default() };
        let rotary = if mask == Mask::Causal { rotary::read(net)? } else { local };
        Ok((Attention { shared_cache: shared, ..Attention::new(net.settings.heads, 1.0, mask) }, rotary))
    });
    each.collect()
}

/// A vector of this `size` for every layer, side by side.
fn layer_inputs(net: &mut Net<'_>, embedded: Value, size: usize) -> Value {
    let (all, half) = (net.settings.layers * size, std::f32::consts::FRAC_1_SQRT_2);
    let projected = net.linear(embedded, "per_layer_model_proj", all);
    // The projection is to be divided by the root of the width, which only the norm's epsilon notices.
    let norm = net.norm("per_layer_proj_norm", size);
    let epsilon = norm.epsilon * net.settings.width as f32;
    let normed = net.graph.head_norm(projected, Norm { epsilon, ..norm.times(half) });
    let table = net.matrix("per_layer_token_embd", net.settings.vocabulary, all);
    let looked_up = net.graph.embed(table, Lookup::Id, (size as f32).sqrt() * half);
    net.add(normed, looked_up)
}

/// Experts run beside the dense MLP.
fn feed_forward(net: &mut Net<'_>, x: Value, mixture: Option<&Mixture>) -> Value {
    let h = net.rms_norm("ffn_norm", x);
    let mut fed = net.mlp(h, "", GELU);
    if let Some(mixture) = mixture.filter(|_| net.has("ffn_gate_inp.weight")) {
        let dense = net.rms_norm("post_ffw_norm_1", fed);
        let width = net.settings.width;
        let norm = Norm {
            gain: net.vector("ffn_gate_inp.scale", width, 0.0),
            bias: None,
            epsilon: net.settings.epsilon,
        };
        let h = net.graph.norm(x, norm.times((width as f32).powf(-0.5)));
        let routes = net.route(h, mixture);
        let h = net.rms_norm("pre_ffw_norm_2", x);
        let sparse = net.experts(h, routes, mixture, GELU);
        let sparse = net.rms_norm("post_ffw_norm_2", sparse);
        fed = net.add(dense, sparse);
    }
    net.rms_norm("post_ffw_norm", fed)
}
