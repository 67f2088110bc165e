//! Gemma 4's encoder: Gemma's own layers, for any shape, whose products the small models clamp.

use super::encoder::Encoder;
use super::family::Family;
use super::markup::{Markup, Piece};
use super::patches::Positions;
use super::tower::{BASE, SCALE_FACTOR, Tower};
use crate::arch::unimplemented::BIDIRECTIONAL;
use crate::arch::{Conventions, Net, rotary};
use crate::error::Problem;
use crate::format::Key;
use crate::graph::{Activation, Attention, Mask, Norm, Pairing, Scope, Value};
use crate::imaging::{Filter, Processor, Sizing};

pub(super) const GEMMA4: Family = Family {
    conventions: Conventions {
        defaults: &[("num_attention_heads", 12.0)],
        ..Family::conventions("gemma4v", &["gemma4"])
    },
    serves: &["gemma4"],
    markup: Markup {
        placeholder: "<|image|>",
        tokens: &["<|image|>", "<|image>", "<image|>"],
        spell: |layout| Piece::between(["<|image>", "<image|>"], layout),
    },
    has_axes: false,
    is_two_way,
    forward,
};

const TOKENS: Key = Key { gguf: "", config: &["processor.max_soft_tokens"] };

/// GGUF does not say. The models that have an input for each layer are the ones that only look back.
fn is_two_way(text: &Net<'_>) -> Result<[bool; 2], Problem> {
    let is_implied = text.checkpoint.is_gguf() && !text.has("per_layer_token_embd.weight");
    Ok([false, is_implied || text.checkpoint.text(BIDIRECTIONAL)?.is_some()])
}

fn forward(tower: &mut Tower<'_>) -> Result<(Encoder, Processor), Problem> {
    let (width, heads) = (tower.net.settings.width, tower.net.settings.heads);
    let merge = tower.net.count(SCALE_FACTOR)?.unwrap_or(3);
    let activation = tower.activation(Activation::GeluTanh)?;
    let frequencies = rotary::unscaled(tower.net.number(BASE)?.unwrap_or(100.0).into(), heads.size / 4);
    let rotary = tower.rotary([2, 1], [frequencies.clone(), frequencies], Pairing::Halves)?;
    let [_, places, _] = tower.net.tensors.shape("position_embd")?;
    let positions = tower.net.tensors.take("position_embd.weight", &[2, places, width]).map(Positions::Axes);
    // The tower itself doubles what its processor gives, and subtracts one.
    let [mean, deviation] = tower.normalisation([[0.0; 3], [1.0; 3]])?;
    let halved = deviation.map(|deviation| deviation / 2.0);
    let normalisation = [std::array::from_fn(|channel| mean[channel] + halved[channel]), halved];

    let filters = tower.filters();
    let (x, patches) = tower.embed(filters, merge, normalisation, positions)?;
    let x = tower.net.layers(x, |net, _, x| {
        let h = net.rms_norm("ln1", x);
        let [q, k] = [("attn_q", heads.query), ("attn_k", heads.kv)].map(|(name, count)| {
            let projected = clamped_linear(net, h, name, count * heads.size);
            normed_by_halves(net, projected, &format!("{name}_norm"))
        });
        let [q, k] = net.rope([q, k], &rotary);
        let v = clamped_linear(net, h, "attn_v", heads.kv * heads.size);
        let v = net.graph.head_norm(v, plain_norm(net, heads.size));
        let attended = net.graph.attention([q, k, v], Attention::new(heads, 1.0, Mask::Whole));
        let attended = clamped_linear(net, attended, "attn_output", width);
        let attended = net.rms_norm("attn_post_norm", attended);
        let x = net.add(x, attended);

        let h = net.rms_norm("ln2", x);
        let [inner, _] = net.measure("ffn_up");
        let gate_and_up = ["ffn_gate", "ffn_up"].map(|name| clamped_linear(net, h, name, inner));
        let gated = net.gated(gate_and_up, activation);
        let fed = clamped_linear(net, gated, "ffn_down", width);
        let fed = net.rms_norm("ffn_post_norm", fed);
        net.add(x, fed)
    });
    let stage = tower.stage(vec![x]);

    let mean = tower.input(width);
    let net = &mut tower.net;
    let mut x = net.graph.scale(mean, net.filled((width as f32).sqrt(), width).into());
    if net.has("std_bias") {
        let [bias, scale] = ["std_bias", "std_scale"].map(|name| net.vector(name, width, 0.0));
        let centred = net.graph.bias(x, bias.iter().map(|bias| -bias).collect());
        x = net.graph.scale(centred, scale);
    }
    let normed = net.graph.norm(x, plain_norm(net, width));
    let [rows, _] = net.measure("mm.input_projection");
    let projected = clamped_linear(net, normed, "mm.input_projection", rows);

    let sizing = Sizing::Filling(tower.net.count(TOKENS)?.unwrap_or(280));
    let processor = tower.processor(sizing, Filter::Bicubic, &patches)?;
    Ok((Encoder { patches, tower: stage, pools: true, projector: tower.stage(vec![projected]) }, processor))
}

fn plain_norm(net: &Net<'_>, width: usize) -> Norm {
    Norm { gain: net.filled(1.0, width).into(), bias: None, epsilon: net.settings.epsilon }
}

/// Each half of a head has pairs of its own. With its two middle quarters swapped, all of them are half a head apart.
fn normed_by_halves(net: &mut Net<'_>, heads: Value, name: &str) -> Value {
    let quarter = net.settings.heads.size / 4;
    let source = |at: usize| at + [0, 2, 1, 3][at / quarter % 4] * quarter - at / quarter % 4 * quarter;
    let swapped = net.select(heads, Scope::Tokens, net.graph.width(heads), source);
    let norm = net.norm(name, 4 * quarter);
    net.graph.head_norm(
        swapped,
        Norm { gain: (0..norm.gain.len()).map(|at| norm.gain[source(at)]).collect(), ..norm },
    )
}

fn clamped_linear(net: &mut Net<'_>, input: Value, name: &str, rows: usize) -> Value {
    let input = clamped(net, input, &format!("{name}.input"));
    let product = net.linear(input, name, rows);
    clamped(net, product, &format!("{name}.output"))
}

fn clamped(net: &mut Net<'_>, value: Value, name: &str) -> Value {
    let mut bound = |name: String| {
        net.has(&name).then(|| net.numbers(&name, &[1]).pop()).flatten().filter(|bound| bound.is_finite())
    };
    match [bound(format!("{name}_min")), bound(format!("{name}_max"))] {
        [None, None] => value,
        [floor, cap] => {
            net.graph.activate(value, Activation::Clamp(floor.unwrap_or(f32::MIN), cap.unwrap_or(f32::MAX)))
        }
    }
}
