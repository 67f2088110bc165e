//! What one thread multiplies at a time, and what every method does that with.

use rayon::prelude::*;

use crate::format::Matrix;

/// Rows that one thread takes at a time: a whole number of every kind of tile.
pub(super) const TASK_ROWS: usize = 48;
/// Tokens that share one reading of a row.
pub(super) const TOGETHER: usize = 4;

/// Some rows of a matrix, and their stretch of every token's output.
pub(super) struct Task<'a> {
    pub matrix: &'a Matrix,
    pub rows: usize,
    pub bytes: &'a [u8],
    pub outputs: &'a mut [&'a mut [f32]],
}

/// Threads take tasks singly, so that a core that is slowed holds nobody up for long.
pub(super) fn in_parallel<'a>(tasks: &mut [Task<'a>], run: impl Fn(&mut Task<'a>) + Send + Sync) {
    tasks.par_iter_mut().with_max_len(1).for_each(run);
}

/// One, two or four tokens. A third is joined by the first again, whose second result nobody takes.
pub(super) fn padded<'a>(tokens: &[&'a [f32]]) -> Vec<&'a [f32]> {
    tokens.iter().cycle().take(tokens.len().next_power_of_two()).copied().collect()
}
