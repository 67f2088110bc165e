//! The encoder of Qwen3-VL and Qwen3.5: SigLIP's layers with RoPE, for any size. The former also feeds the first text layers.

use super::encoder::Encoder;
use super::family::Family;
use super::markup::{Markup, Piece};
use super::tower::{BASE, CENTRED, LONGEST_EDGE, MERGE, Tower};
use crate::arch::{Conventions, rotary};
use crate::error::Problem;
use crate::format::{Key, Matrix};
use crate::graph::{Activation, Pairing};
use crate::imaging::{Filter, Processor, Sizing};

pub(super) const QWEN3_VL: Family = Family {
    conventions: Conventions {
        defaults: &[("num_heads", 16.0)],
        ..Family::conventions(
            "qwen3vl_merger",
            &[
                "qwen3_vl",
                "qwen3_vl_moe",
                "qwen3_5",
                "qwen3_5_moe",
                "qwen3vl",
                "qwen3vlmoe",
                "qwen35",
                "qwen35moe",
            ],
        )
    },
    serves: &["qwen3vl", "qwen3vlmoe", "qwen35", "qwen35moe"],
    markup: Markup {
        placeholder: "<|vision_start|><|image_pad|><|vision_end|>",
        tokens: &["<|image_pad|>", "<|vision_start|>", "<|vision_end|>"],
        spell: |layout| Piece::between(["<|vision_start|>", "<|vision_end|>"], layout),
    },
    has_axes: true,
    is_two_way: |_| Ok([false; 2]),
    forward,
};

const DEEPSTACK: Key = Key { gguf: "vision.deepstack_visual_indexes", config: &["deepstack_visual_indexes"] };
const MIN_PIXELS: Key = Key { gguf: "vision.image_min_pixels", config: &["processor.min_pixels"] };
const MAX_PIXELS: Key = Key { gguf: "vision.image_max_pixels", config: &["processor.max_pixels"] };
/// In spite of its name this counts pixels, as the longest does.
const SHORTEST_EDGE: Key = Key { gguf: "vision.shortest_edge", config: &["processor.size.shortest_edge"] };
/// The published processors', in tokens.
const USUAL_RANGE: [usize; 2] = [64, 16_384];

fn forward(tower: &mut Tower<'_>) -> Result<(Encoder, Processor), Problem> {
    let merge = tower.net.count(MERGE)?.unwrap_or(2);
    let activation = tower.activation(Activation::GeluTanh)?;
    let base = tower.net.number(BASE)?.unwrap_or(1e4);
    let frequencies = rotary::unscaled(base.into(), tower.net.settings.heads.size / 4);
    let rotary = tower.rotary([1, 2], [frequencies.clone(), frequencies], Pairing::Halves)?;
    let mergers = deepstack(tower)?;

    let (filters, (positions, _)) = (filters(tower)?, tower.square_of_positions()?);
    let (x, patches) = tower.embed(filters, merge, tower.normalisation(CENTRED)?, positions)?;
    let mut outputs = Vec::new();
    let x = tower.net.layers(x, |net, layer, x| {
        let x = net.vision_layer(x, Some(&rotary), activation);
        outputs.extend(mergers.iter().any(|(after, _)| *after == layer).then_some(x));
        x
    });
    outputs.insert(0, tower.net.layer_norm("post_ln", x));
    let stage = tower.stage(outputs);

    let width = merge * merge * tower.net.settings.width;
    let square = tower.input(width);
    let mut planes = vec![tower.net.two_layers(square, ["mm.0", "mm.2"], Activation::Gelu)];
    for (_, name) in mergers {
        let square = tower.input(width);
        let net = &mut tower.net;
        let normed = net.layer_norm(&format!("{name}.norm"), square);
        let inner = net.linear(normed, &format!("{name}.fc1"), width);
        let activated = net.graph.activate(inner, Activation::Gelu);
        planes.push(net.linear(activated, &format!("{name}.fc2"), net.graph.width(planes[0])));
    }

    let [least, most] = USUAL_RANGE.map(|tokens| tokens * (merge * tower.side).pow(2));
    let least = tower.net.count(MIN_PIXELS)?.or(tower.net.count(SHORTEST_EDGE)?).unwrap_or(least);
    let most =
        tower.net.number(MAX_PIXELS)?.or(tower.net.number(LONGEST_EDGE)?).map_or(most, |most| most as usize);
    let processor = tower.processor(Sizing::Between(least, most), Filter::Bicubic, &patches)?;
    Ok((Encoder { patches, tower: stage, pools: false, projector: tower.stage(planes) }, processor))
}

/// The layer that each further merger reads, and its name. llama.cpp names it by that layer, and the others count.
fn deepstack(tower: &Tower<'_>) -> Result<Vec<(usize, String)>, Problem> {
    let listed = tower.net.checkpoint.by_layer(DEEPSTACK)?.unwrap_or_default();
    let merger = |layer: usize| {
        let number = if tower.is_projector_file() {
            layer
        } else {
            listed.iter().position(|after| *after == layer)?
        };
        Some((layer, format!("deepstack.{number}")))
            .filter(|(_, name)| tower.net.has(&format!("{name}.fc1.weight")))
    };
    Ok((0..tower.net.settings.layers).filter_map(merger).collect())
}

/// They span two frames, which llama.cpp keeps as two tensors.
fn filters(tower: &mut Tower<'_>) -> Result<Matrix, Problem> {
    let (rows, pixels) = (tower.net.settings.width, tower.side.pow(2));
    let mut parts = Vec::new();
    for name in ["patch_embd.weight", "patch_embd.weight.1"] {
        let shape = tower.net.tensors.find(name).map(|tensor| tensor.shape.clone());
        parts.extend(shape.and_then(|shape| tower.net.tensors.take(name, &shape)));
    }
    let frames = parts.iter().map(|part| (part.rows * part.columns) as f64 / (rows * 3 * pixels) as f64);
    if !matches!(frames.collect::<Vec<_>>()[..], [2.0] | [1.0, 1.0]) {
        return Err(Problem::damaged("the patches' filters are not those of two frames"));
    }
    Ok(Matrix::summed_over_frames(parts, [rows, 3, pixels]))
}
