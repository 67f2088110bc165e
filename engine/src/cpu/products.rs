//! Matrix products, shared out between threads by rows.

use fearless_simd::{Level, Simd, dispatch};
use rayon::prelude::*;

use super::dots::{self, Inputs};
use super::tiles::{self, Lines, TILE_LINES};
use crate::format::Matrix;

/// Up to this many tokens, the weights' quants are multiplied as they are.
const FEW_TOKENS: usize = 12;
/// Rows that one thread takes at a time.
const TASK_ROWS: usize = 8 * TILE_LINES;
/// Columns that are decoded at a time: whole blocks, and few enough to keep a panel in the first cache.
const DEPTH: usize = 256;

pub(super) fn product(input: &[f32], weights: &[Matrix], output: &mut [f32]) {
    let (columns, level) = (weights[0].columns, Level::new());
    let tokens = input.len() / columns;
    let tasks = weights.iter().flat_map(|matrix| {
        let bytes = matrix.data.chunks(TASK_ROWS * matrix.row_bytes());
        bytes.map(move |bytes| (Rows { matrix, bytes }, Vec::with_capacity(tokens)))
    });
    // Each task gets its own stretch of every token's output.
    let mut tasks: Vec<(Rows<'_>, Vec<&mut [f32]>)> = tasks.collect();
    for mut output in output.chunks_mut(output.len() / tokens) {
        tasks.iter_mut().for_each(|(rows, outputs)| outputs.extend(output.split_off_mut(..rows.count())));
    }

    if tokens <= FEW_TOKENS {
        let inputs = Inputs::new(input, columns);
        // Singly, so that a core that is slowed holds nobody up for long.
        tasks
            .par_iter_mut()
            .with_max_len(1)
            .for_each(|(rows, outputs)| dots::multiply(rows.matrix.format, rows.bytes, &inputs, outputs));
    } else {
        let panels = panels(input, columns, dispatch!(level, simd => tiles::tile_width(simd)));
        tasks.par_iter_mut().for_each_init(
            || vec![0.0; TASK_ROWS * DEPTH],
            |decoded, (rows, outputs)| dispatch!(level, simd => rows.multiply(simd, &panels, decoded, outputs)),
        );
    }
}

/// The input as [panel][column][token], with `width` tokens in each panel.
fn panels(input: &[f32], columns: usize, width: usize) -> Vec<Vec<f32>> {
    let transposed = |tokens: &[f32]| {
        let mut panel = vec![0.0; columns * width];
        for (token, values) in tokens.chunks(columns).enumerate() {
            panel.chunks_exact_mut(width).zip(values).for_each(|(line, value)| line[token] = *value);
        }
        panel
    };
    input.par_chunks(columns * width).map(transposed).collect()
}

struct Rows<'a> {
    matrix: &'a Matrix,
    bytes: &'a [u8],
}

impl Rows<'_> {
    fn count(&self) -> usize {
        self.bytes.len() / self.matrix.row_bytes()
    }

    #[inline(always)]
    fn multiply<S: Simd>(
        &self,
        simd: S,
        panels: &[Vec<f32>],
        decoded: &mut [f32],
        outputs: &mut [&mut [f32]],
    ) {
        let (&Matrix { format, columns, .. }, width) = (self.matrix, tiles::tile_width(simd));
        let mut sums = vec![0.0; panels.len() * self.count() * width]; // [panel][row][token]
        for first in (0..columns).step_by(DEPTH) {
            let depth = DEPTH.min(columns - first);
            let stretch = format.bytes_for(first)..format.bytes_for(first + depth);
            for (row, decoded) in self.bytes.chunks(self.matrix.row_bytes()).zip(decoded.chunks_mut(DEPTH)) {
                format.decode(&row[stretch.clone()], &mut decoded[..depth]);
            }
            for (panel, sums) in panels.iter().zip(sums.chunks_mut(self.count() * width)) {
                let weights = Lines { values: decoded, stride: DEPTH };
                tiles::multiply_add(simd, weights, &panel[first * width..][..depth * width], width, sums);
            }
        }
        for (token, output) in outputs.iter_mut().enumerate() {
            let lines = sums[token / width * output.len() * width..].chunks_exact(width);
            output.iter_mut().zip(lines).for_each(|(output, line)| *output = line[token % width]);
        }
    }
}
