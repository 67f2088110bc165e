//! Pixtral's encoder, with the projector of Mistral Small 3 and Ministral 3: Llama's layers, for any size.

use super::encoder::Encoder;
use super::family::Family;
use super::markup::{Markup, Piece};
use super::tower::{BASE, IMAGE_SIZE, LONGEST_EDGE, MERGE, Tower};
use crate::arch::{Conventions, Net, rotary};
use crate::error::Problem;
use crate::graph::{Activation, Mask, Pairing, Scope};
use crate::imaging::{Filter, Layout, Processor, Sizing};

pub(super) const PIXTRAL: Family = Family {
    conventions: Conventions {
        defaults: &[("num_attention_heads", 16.0), ("rms_norm_eps", 1e-5)],
        ..Family::conventions("pixtral", &["mistral3"])
    },
    serves: &["mistral3", "llama"],
    markup: Markup { placeholder: "[IMG]", tokens: &["[IMG]", "[IMG_BREAK]", "[IMG_END]"], spell: in_lines },
    has_axes: false,
    is_two_way: |_| Ok([false; 2]),
    forward,
};

/// CLIP's.
const NORMALISATION: [[f32; 3]; 2] =
    [[0.481_454_66, 0.457_827_5, 0.408_210_73], [0.268_629_54, 0.261_302_6, 0.275_777_1]];

fn forward(tower: &mut Tower<'_>) -> Result<(Encoder, Processor), Problem> {
    let is_merged = tower.net.has("mm.patch_merger.weight");
    let merge = if is_merged { tower.net.count(MERGE)?.unwrap_or(2) } else { 1 };
    let activation = tower.activation(Activation::Silu)?;
    let all =
        rotary::unscaled(tower.net.number(BASE)?.unwrap_or(1e4).into(), tower.net.settings.heads.size / 2);
    let frequencies = [0, 1].map(|first| all.iter().copied().skip(first).step_by(2).collect());
    // llama.cpp's converter reorders the rows of queries and keys.
    let pairing = if tower.is_projector_file() { Pairing::Neighbours } else { Pairing::Halves };
    let rotary = tower.rotary([1, 2], frequencies, pairing)?;

    let filters = tower.filters();
    let (x, patches) = tower.embed(filters, merge, tower.normalisation(NORMALISATION)?, None)?;
    let x = tower.net.rms_norm("pre_ln", x);
    let x = tower.net.layers(x, |net, _, x| {
        let h = net.rms_norm("ln1", x);
        let [q, k, v] = net.qkv(h);
        let [q, k] = net.rope([q, k], &rotary);
        let attended = net.attend([q, k, v], net.attention(Mask::Whole));
        let x = net.add(x, attended);

        let h = net.rms_norm("ln2", x);
        let fed = net.mlp(h, "", activation);
        net.add(x, fed)
    });
    let x = if is_merged { tower.net.rms_norm("mm.input_norm", x) } else { x };
    let stage = tower.stage(vec![x]);

    let (width, count) = (tower.net.settings.width, merge * merge);
    let mut square = tower.input(count * width);
    if is_merged {
        // The merger takes each channel of all the patches before the next.
        let unfolded =
            tower.net.select(square, Scope::Tokens, count * width, |at| at % count * width + at / count);
        square = tower.net.linear(unfolded, "mm.patch_merger", width);
    }
    let projected = tower.net.two_layers(square, ["mm.1", "mm.2"], Activation::Gelu);

    let longest =
        tower.net.count(LONGEST_EDGE)?.map_or_else(|| tower.net.required(IMAGE_SIZE, Net::count), Ok)?;
    let processor = tower.processor(Sizing::Within(longest), Filter::Bicubic, &patches)?;
    Ok((Encoder { patches, tower: stage, pools: false, projector: tower.stage(vec![projected]) }, processor))
}

fn in_lines(Layout { grid: [across, down], .. }: Layout) -> Vec<Piece> {
    let line = |row: usize| {
        let end = if row + 1 < down { "[IMG_BREAK]" } else { "[IMG_END]" };
        [Piece::Tokens(0, row * across..(row + 1) * across), Piece::Text(end.into())]
    };
    (0..down).flat_map(line).collect()
}
