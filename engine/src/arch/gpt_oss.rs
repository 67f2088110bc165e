//! gpt-oss: attention with sinks, and experts with biases and a clamped gate.

use std::sync::Arc;

use super::experts::{Mixture, Router};
use super::{Architecture, Conventions, Net, rotary};
use crate::error::Problem;
use crate::format::{Bytes, Key, MXFP4_CODE_BYTES, Matrix};
use crate::graph::{Activation, Routing, Scope, ScoreBiases, Value, Weight};

pub(super) const GPT_OSS: Architecture = Architecture {
    conventions: Conventions {
        aliases: &["gptoss"],
        names: &[
            ("attn_sinks.weight", "layers.#.self_attn.sinks"),
            ("post_attention_norm", "layers.#.post_attention_layernorm"),
            ("ffn_gate_inp", "layers.#.mlp.router"),
            ("ffn_gate_up_exps.bias", "layers.#.mlp.experts.gate_up_proj_bias"),
            ("ffn_gate_up_exps.codes", "layers.#.mlp.experts.gate_up_proj_blocks"),
            ("ffn_gate_up_exps.exponents", "layers.#.mlp.experts.gate_up_proj_scales"),
            ("ffn_down_exps.codes", "layers.#.mlp.experts.down_proj_blocks"),
            ("ffn_down_exps.exponents", "layers.#.mlp.experts.down_proj_scales"),
            ("ffn_down_exps.bias", "layers.#.mlp.experts.down_proj_bias"),
        ],
        spellings: &[
            ("attn_output", "blk.#.attn_out"),
            ("attn_sinks.weight", "blk.#.attn_sinks"),
            ("post_attention_norm", "blk.#.ffn_norm"),
        ],
        defaults: &[("feed_forward_length", 2880.0)],
        is_exported: false,
        ..Conventions::new("gpt-oss", &["gpt_oss"])
    },
    forward,
};

const LIMIT: Key = Key { gguf: "", config: &["swiglu_limit"] };
const SHARPNESS: Key = Key { gguf: "", config: &["swiglu_alpha"] };

fn forward(net: &mut Net<'_>) -> Result<(), Problem> {
    if let Some(other) = net.number(SHARPNESS)?.filter(|alpha| *alpha != 1.702) {
        return Err(Problem::unsupported(format!("a swiglu_alpha of {other}"), "1.702"));
    }
    let activation = Activation::ClampedSwiglu(net.number(LIMIT)?.unwrap_or(7.0));
    let rotary = rotary::read_as(net, net.checkpoint.is_gguf())?;
    let masks = net.masks(|layer| layer % 2 == 0)?;
    let mixture = net
        .mixture(Router::SOFTMAX)?
        .ok_or_else(|| Problem::damaged("the count of experts is missing or zero"))?;

    let x = net.embed(1.0);
    let x = net.layers(x, |net, layer, x| {
        let h = net.rms_norm("attn_norm", x);
        let [q, k, v] = net.qkv(h);
        let [q, k] = net.rope([q, k], &rotary);
        let sinks = net.numbers("attn_sinks.weight", &[net.settings.heads.query]);
        let biases = Arc::new(ScoreBiases { sinks, ..ScoreBiases::default() });
        let attended = net.graph.biased_attention([q, k, v], net.attention(masks[layer]), Some(biases));
        let attended = net.linear(attended, "attn_output", net.settings.width);
        let x = net.add(x, attended);

        let h = net.rms_norm("post_attention_norm", x);
        let fed = experts(net, h, &mixture, activation);
        net.add(x, fed)
    });
    net.predict(x, None)
}

fn experts(net: &mut Net<'_>, input: Value, mixture: &Mixture, activation: Activation) -> Value {
    let Mixture { routing: routing @ Routing { experts, used, .. }, width: inner, .. } = *mixture;
    let routes = net.route(input, mixture);
    let project = |net: &mut Net<'_>, input: Value, names: &[&str], rows: usize| {
        let product = |name: &&str| {
            let weight = matrices(net, name, [experts, rows, net.graph.width(input)]);
            net.graph.expert_matmul(input, routes, weight, routing)
        };
        let products: Vec<_> = names.iter().map(product).collect();
        let joined = if let [only] = products[..] { only } else { net.graph.concat(&products) };
        let biases: Vec<_> =
            names.iter().map(|name| net.numbers(&format!("{name}_exps.bias"), &[experts, rows])).collect();
        let rows = (0..experts)
            .flat_map(|expert| biases.iter().filter_map(move |biases| biases.chunks(rows).nth(expert)));
        net.graph.expert_bias(joined, routes, routing, rows.flatten().copied().collect())
    };
    let gate_and_up = if net.has("ffn_gate_up_exps.bias") {
        // Their rows alternate.
        let mixed = project(net, input, &["ffn_gate_up"], 2 * inner);
        let place = |at: usize| at - at % (2 * inner) + at % inner * 2 + at / inner % 2;
        net.select(mixed, Scope::Routes(used), used * 2 * inner, place)
    } else {
        project(net, input, &["ffn_gate", "ffn_up"], inner)
    };
    let gated = net.graph.gate_halves(gate_and_up, activation);
    let results = project(net, gated, &["ffn_down"], net.settings.width);
    net.graph.combine(results, routes, routing)
}

/// A folder has them transposed, or else in MXFP4 with the exponents apart.
fn matrices(net: &mut Net<'_>, name: &str, shape @ [experts, rows, columns]: [usize; 3]) -> Weight {
    if net.checkpoint.is_gguf() {
        return net.expert_matrices(name, shape);
    }
    let [weight, codes, exponents] =
        ["weight", "codes", "exponents"].map(|part| format!("{name}_exps.{part}"));
    let blocks = columns / (2 * MXFP4_CODE_BYTES);
    let stack = if net.has(&codes) && blocks * 2 * MXFP4_CODE_BYTES == columns {
        let codes =
            net.tensors.take_bytes(&net.full_name(&codes), &[experts, rows, blocks, MXFP4_CODE_BYTES]);
        let exponents = net.tensors.take_bytes(&net.full_name(&exponents), &[experts, rows, blocks]);
        let part = |all: &Bytes, expert: usize| {
            all.slice(expert * all.len() / experts..(expert + 1) * all.len() / experts)
        };
        codes.zip(exponents).map(|(codes, exponents)| {
            (0..experts)
                .map(|expert| Matrix::of_split_mxfp4(columns, part(&codes, expert), part(&exponents, expert)))
                .collect()
        })
    } else {
        net.stack(&weight, [experts, columns, rows])
            .map(|stack| stack.into_iter().map(Matrix::transposed).collect())
    };
    net.named(&weight, stack, shape)
}
