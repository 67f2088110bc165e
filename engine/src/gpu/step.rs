//! A step's tokens, outputs, page tables and images, as `step.wgsl` reads them.

use keel_core::{Batch, Draw, ImageVector, Output, Readback};
use keel_shaders::layout::{self, OUTPUT_WORDS, TOKEN_WORDS};

use super::split::AttentionSplit;

pub(super) fn encode(
    batch: &Batch,
    AttentionSplit { singles, tiles, span }: &AttentionSplit,
    nonce: u32,
    words: &mut Vec<u32>,
) {
    let counts = [batch.tokens.len() as u32, batch.outputs.len() as u32];
    let outputs_at = TOKEN_WORDS as u32 * counts[0];
    let singles_at = outputs_at + OUTPUT_WORDS as u32 * counts[1];
    let tiles_at = singles_at + singles.len() as u32;
    let tables_at = tiles_at + 2 * tiles.len() as u32;
    let head = layout::Step { nonce, counts, outputs_at, singles_at, tiles_at, span_tokens: *span as u32 };

    words.clear();
    words.extend(bytemuck::cast_slice::<_, u32>(&[head]));
    for token in &batch.tokens {
        let table = tables_at + token.table * layout::CACHE_GROUPS as u32;
        words.extend([token.id, token.position, token.segment, token.length, table, token.is_long.into()]);
        words.extend(token.axes.into_iter().chain(token.ahead).chain([0]));
    }
    for output in &batch.outputs {
        let Draw { top_k, top_p, min_p, temperature, uniform } = output.draw.unwrap_or(Draw::GREEDY);
        words.extend([
            output.token,
            batch.tokens[output.token as usize].position,
            wanted_candidates(output) as u32,
            top_k as u32,
        ]);
        words.extend([top_p, min_p.ln().max(f32::MIN), temperature, uniform as f32].map(f32::to_bits));
    }
    let tables = batch.pages.iter().flat_map(|row| &row.0);
    words.extend(singles.iter().chain(tiles.as_flattened()).chain(tables));
    let head = size_of::<layout::Step>() / size_of::<u32>();
    for ImageVector { token, values } in &batch.images {
        words[head + (*token as usize + 1) * TOKEN_WORDS - 1] = (words.len() - head) as u32;
        words.extend(bytemuck::cast_slice::<_, u32>(values));
    }
}

/// For the host, and for the device's own draw.
pub(super) fn wanted_candidates(output: &Output) -> usize {
    let asked = if let Readback::Candidates(count) = output.readback { count } else { 0 };
    asked.max(output.draw.map(|draw| draw.top_k).filter(|top_k| *top_k > 1).unwrap_or(0))
}
