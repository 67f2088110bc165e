//! Products for many tokens, with the weights decoded to f32. It serves where int8 cannot.

use fearless_simd::{Level, Simd, dispatch};
use rayon::prelude::*;

use super::task::{TASK_ROWS, Task};
use crate::cpu::tiles::{self, Lines};
use crate::format::Matrix;

/// Columns that are decoded at a time: whole blocks, and few enough to keep a panel in the first cache.
const DEPTH: usize = 256;

pub(super) fn multiply(level: Level, tokens: &[&[f32]], tasks: &mut [Task<'_>]) {
    let width = dispatch!(level, simd => tiles::tile_width(simd));
    let panels: Vec<_> = tokens.par_chunks(width).map(|tokens| panel(tokens, width)).collect();
    tasks.par_iter_mut().for_each_init(
        || vec![0.0; TASK_ROWS * DEPTH],
        |decoded, task| dispatch!(level, simd => run(simd, task, &panels, decoded)),
    );
}

/// [column][token], with room for `width` tokens.
fn panel(tokens: &[&[f32]], width: usize) -> Vec<f32> {
    let mut panel = vec![0.0; tokens[0].len() * width];
    for (token, values) in tokens.iter().enumerate() {
        panel.chunks_exact_mut(width).zip(*values).for_each(|(line, value)| line[token] = *value);
    }
    panel
}

#[inline(always)]
fn run<S: Simd>(simd: S, task: &mut Task<'_>, panels: &[Vec<f32>], decoded: &mut [f32]) {
    let (&Matrix { format, columns, .. }, width) = (task.matrix, tiles::tile_width(simd));
    let mut sums = vec![0.0; panels.len() * task.rows * width]; // [panel][row][token]
    for first in (0..columns).step_by(DEPTH) {
        let depth = DEPTH.min(columns - first);
        let stretch = format.bytes_for(first)..format.bytes_for(first + depth);
        for (row, decoded) in task.bytes.chunks(task.matrix.row_bytes()).zip(decoded.chunks_mut(DEPTH)) {
            format.decode(&row[stretch.clone()], &mut decoded[..depth]);
        }
        for (panel, sums) in panels.iter().zip(sums.chunks_mut(task.rows * width)) {
            let weights = Lines { values: decoded, stride: DEPTH };
            tiles::multiply_add(simd, weights, &panel[first * width..][..depth * width], width, sums);
        }
    }
    for (token, output) in task.outputs.iter_mut().enumerate() {
        let lines = sums[token / width * output.len() * width..].chunks_exact(width);
        output.iter_mut().zip(lines).for_each(|(output, line)| *output = line[token % width]);
    }
}
