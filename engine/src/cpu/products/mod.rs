//! Matrix products, divided between threads by rows.
//!
//! A token's result never depends on the tokens beside it. The format and the precision decide the arithmetic, and
//! the count of tokens only decides between methods that give the same bits.

mod blocked;
mod fence;
mod floats;
mod int16;
mod int8;
mod panel;
mod rounded;
mod rows;
mod shuffles;
mod split;
mod task;
#[cfg(test)]
mod tests;
mod together;
mod totals;
mod unpacked;

use fearless_simd::Level;

use self::int8::Int8;
use self::rounded::Rounding;
use self::task::{TASK_ROWS, Task};
use super::precision::CpuPrecision;
use crate::format::{Format, Matrix};

/// Each is the module of that name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Method {
    Rows(Rounding),
    Blocked(Rounding),
    Floats,
}

/// How this CPU multiplies.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Multiplier {
    level: Level,
    precision: CpuPrecision,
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
        let rounding = match self.precision {
            _ if !format.is_quantised() => return Method::Floats,
            CpuPrecision::F32 => return Method::Floats,
            CpuPrecision::Int8 if blocked::takes_bytes(self.level, format) => Rounding::Byte,
            CpuPrecision::Int8 | CpuPrecision::Int16 => Rounding::Short,
        };
        if blocked::pays(self.level, format, rounding, tokens) {
            Method::Blocked(rounding)
        } else {
            Method::Rows(rounding)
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
                Method::Rows(rounding) => rows::multiply(self.level, &tokens, rounding, tasks),
                Method::Blocked(rounding) => blocked::multiply(self.level, &tokens, rounding, tasks),
                Method::Floats => floats::multiply(self.level, &tokens, tasks),
            }
        }
    }
}
