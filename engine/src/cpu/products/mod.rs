//! Matrix products, shared out between threads by rows.

mod blocked;
mod decoded;
mod floats;
mod int8;
mod panel;
mod rounded;
mod rows;
#[cfg(test)]
mod tests;
mod unpacked;

use fearless_simd::Level;
use rayon::prelude::*;

use self::int8::Int8;
use super::CpuPrecision;
use crate::format::{Format, Matrix};

/// Rows that one thread takes at a time: a whole number of every kind of tile.
const TASK_ROWS: usize = 48;
/// Tokens that share one reading of a row.
const TOGETHER: usize = 4;
/// Beyond this many tokens, it pays to decode weights to f32.
const FEW_TOKENS: usize = 12;

/// Each is the module of that name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Method {
    Rows,
    Blocked { digits: usize },
    Floats,
    Decoded,
}

/// How this CPU multiplies.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Multiplier {
    level: Level,
    precision: CpuPrecision,
}

/// Some rows of a matrix, and their stretch of every token's output.
struct Task<'a> {
    matrix: &'a Matrix,
    rows: usize,
    bytes: &'a [u8],
    outputs: Vec<&'a mut [f32]>,
}

impl Multiplier {
    pub(crate) fn new(precision: CpuPrecision) -> Self {
        Self { level: Level::new(), precision }
    }

    /// The int8 instructions that the CPU has, and the precision that was asked for.
    pub(crate) fn label(self) -> String {
        let instructions = Int8::of(self.level).map_or("portable", Int8::name);
        format!("cpu_{instructions} {:?}", self.precision).to_lowercase()
    }

    fn method(self, format: Format, tokens: usize) -> Method {
        // Even int8 keeps its second digit while there are lanes to spare, since it then costs nothing.
        let digits =
            if self.precision == CpuPrecision::Int8 && 2 * tokens > blocked::MIN_LANES { 1 } else { 2 };
        match format.is_quantised() {
            true if self.precision == CpuPrecision::F32 => Method::Decoded,
            true if blocked::pays(self.level, format, tokens, digits) => Method::Blocked { digits },
            _ if tokens > FEW_TOKENS => Method::Decoded,
            true => Method::Rows,
            false => Method::Floats,
        }
    }

    pub(super) fn product(self, input: &[f32], weights: &[Matrix], output: &mut [f32]) {
        let tokens: Vec<&[f32]> = input.chunks(weights[0].columns).collect();
        let tasks = weights.iter().flat_map(|matrix| {
            let bytes = matrix.data.chunks(TASK_ROWS * matrix.row_bytes());
            bytes.map(|bytes| Task {
                matrix,
                rows: bytes.len() / matrix.row_bytes(),
                bytes,
                outputs: Vec::with_capacity(tokens.len()),
            })
        });
        let mut tasks: Vec<Task<'_>> = tasks.collect();
        for mut output in output.chunks_mut(output.len() / tokens.len()) {
            tasks.iter_mut().for_each(|task| task.outputs.extend(output.split_off_mut(..task.rows)));
        }

        let method = |task: &Task<'_>| self.method(task.matrix.format, tokens.len());
        for tasks in tasks.chunk_by_mut(|a, b| a.matrix.format == b.matrix.format || method(a) == method(b)) {
            match method(&tasks[0]) {
                Method::Rows => rows::multiply(self.level, &tokens, tasks),
                Method::Blocked { digits } => blocked::multiply(self.level, &tokens, digits, tasks),
                Method::Floats => floats::multiply(self.level, &tokens, tasks),
                Method::Decoded => decoded::multiply(self.level, &tokens, tasks),
            }
        }
    }
}

/// Threads take tasks singly, so that a core that is slowed holds nobody up for long.
fn share_out<'a>(tasks: &mut [Task<'a>], run: impl Fn(&mut Task<'a>) + Send + Sync) {
    tasks.par_iter_mut().with_max_len(1).for_each(run);
}

/// One, two or four tokens. A third is joined by the first again, whose second result nobody takes.
fn padded<'a>(tokens: &[&'a [f32]]) -> Vec<&'a [f32]> {
    tokens.iter().cycle().take(tokens.len().next_power_of_two()).copied().collect()
}

/// The CPU's own prefetcher stops at the end of each page.
const PAGE_BYTES: usize = 4096;

/// Asks for the memory that is `distance` bytes further on.
#[inline(always)]
fn prefetch(bytes: &[u8], distance: usize) {
    for line in bytes.iter().step_by(64) {
        let ahead = std::ptr::from_ref(line).wrapping_add(distance);
        #[cfg(target_arch = "x86_64")]
        // SAFETY: every x86-64 CPU has the instruction, and it faults on no address.
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(ahead.cast());
        }
        let _ = ahead;
    }
}
