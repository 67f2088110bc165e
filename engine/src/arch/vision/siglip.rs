//! SigLIP, under the projectors of SmolVLM and of Gemma 3.

use super::encoder::{Encoder, Stage};
use super::family::Family;
use super::markup::{Markup, Piece};
use super::patches::Patches;
use super::tower::{CENTRED, LONGEST_EDGE, SCALE_FACTOR, Tower};
use crate::arch::Conventions;
use crate::error::Problem;
use crate::format::Key;
use crate::graph::Activation;
use crate::imaging::{Filter, Layout, Processor, Sizing};

pub(super) const IDEFICS3: Family = Family {
    conventions: Conventions {
        defaults: &[("num_attention_heads", 16.0)],
        ..Family::conventions("idefics3", &["idefics3", "smolvlm"])
    },
    serves: &["llama"],
    markup: Markup { placeholder: "<image>", tokens: &["<image>", BORDER], spell: tiles_in_rows },
    has_axes: false,
    is_two_way: |_| Ok([false; 2]),
    forward: idefics3,
};

pub(super) const GEMMA3: Family = Family {
    conventions: Conventions {
        defaults: &[("num_attention_heads", 12.0)],
        ..Family::conventions("gemma3", &["gemma3"])
    },
    serves: &["gemma3"],
    markup: Markup {
        placeholder: "<start_of_image>",
        tokens: &["<start_of_image>", "<end_of_image>"],
        spell: |layout| Piece::between(["\n\n<start_of_image>", "<end_of_image>\n\n"], layout),
    },
    has_axes: false,
    is_two_way: |_| Ok([true; 2]),
    forward: gemma3,
};

const BORDER: &str = "<fake_token_around_image>";
const LONGEST_IN_PROJECTOR: Key = Key { gguf: "vision.preproc_image_size", config: &[] };
const SPLITS: Key = Key { gguf: "", config: &["processor.do_image_splitting"] };
const TOKENS: Key = Key { gguf: "mm.tokens_per_image", config: &["model.mm_tokens_per_image"] };

fn idefics3(tower: &mut Tower<'_>) -> Result<(Encoder, Processor), Problem> {
    let merge = tower.net.count(SCALE_FACTOR)?.unwrap_or(2);
    let (patches, stage, tile) = siglip(tower, |_| merge)?;
    let square = tower.input(merge * merge * tower.net.settings.width);
    let projected = tower.net.measured_linear(square, "mm.model.fc");

    let longest =
        tower.net.count(LONGEST_IN_PROJECTOR)?.or(tower.net.count(LONGEST_EDGE)?).unwrap_or(4 * tile);
    let sizing = if tower.net.checkpoint.flag(SPLITS)? == Some(false) {
        Sizing::Square(tile)
    } else {
        Sizing::Tiled { tile, longest }
    };
    let processor = tower.processor(sizing, Filter::Lanczos, &patches)?;
    Ok((Encoder { patches, tower: stage, pools: false, projector: tower.stage(vec![projected]) }, processor))
}

fn gemma3(tower: &mut Tower<'_>) -> Result<(Encoder, Processor), Problem> {
    let (stated, tokens) = (tower.net.count(SCALE_FACTOR)?, tower.net.count(TOKENS)?.unwrap_or(256));
    let (patches, stage, side) = siglip(tower, |across| stated.unwrap_or(across / tokens.isqrt()))?;
    let width = tower.net.settings.width;
    let mean = tower.input(width);
    let net = &mut tower.net;
    net.gain_offset = if net.checkpoint.is_gguf() { 0.0 } else { 1.0 };
    let normed = net.rms_norm("mm.soft_emb_norm", mean);
    let [_, rows] = net.tensors.shape("mm.input_projection")?;
    let stored = net.tensors.take("mm.input_projection.weight", &[width, rows]);
    let weight = net.named(
        "mm.input_projection.weight",
        stored.map(|stored| vec![stored.transposed()]),
        [1, rows, width],
    );
    let projected = net.graph.matmul(normed, weight);

    let processor = tower.processor(Sizing::Square(side), Filter::Bilinear, &patches)?;
    Ok((Encoder { patches, tower: stage, pools: true, projector: tower.stage(vec![projected]) }, processor))
}

/// It also gives the side of a tile in pixels. `merge` is told how many patches that is.
fn siglip(tower: &mut Tower<'_>, merge: impl Fn(usize) -> usize) -> Result<(Patches, Stage, usize), Problem> {
    let activation = tower.activation(Activation::GeluTanh)?;
    let (filters, (positions, across)) = (tower.filters(), tower.square_of_positions()?);
    let (x, patches) = tower.embed(filters, merge(across), tower.normalisation(CENTRED)?, positions)?;
    let x = tower.net.layers(x, |net, _, x| net.vision_layer(x, None, activation));
    let x = tower.net.layer_norm("post_ln", x);
    Ok((patches, tower.stage(vec![x]), across * tower.side))
}

fn tiles_in_rows(layout @ Layout { cuts: [across, down], .. }: Layout) -> Vec<Piece> {
    let mut pieces = Vec::new();
    for number in 0..across * down {
        let (row, column) = (number / across + 1, number % across + 1);
        let gap = if row > 1 && column == 1 { "\n" } else { "" };
        pieces.extend([
            Piece::Text(format!("{gap}{BORDER}<row_{row}_col_{column}>")),
            Piece::tile(number, layout),
        ]);
    }
    let gap = if pieces.is_empty() { "" } else { "\n\n" };
    let whole = Piece::tile(across * down, layout);
    pieces.extend([Piece::Text(format!("{gap}{BORDER}<global-img>")), whole, Piece::Text(BORDER.into())]);
    pieces
}
