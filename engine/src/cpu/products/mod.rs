//! Matrix products, divided between threads by rows.
//!
//! A token's result never depends on the tokens beside it. The format and the precision decide the arithmetic, and
//! the count of tokens only decides between methods that give the same bits.

mod bands;
mod blocked;
mod factors;
mod fence;
mod floats;
#[cfg(target_arch = "aarch64")]
mod i8mm;
mod int16;
mod int8;
#[cfg(target_arch = "x86_64")]
mod k_quants;
mod newer;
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
mod turned;
mod unpacked;
#[cfg(target_arch = "x86_64")]
mod vnni;

use fearless_simd::Level;

use self::int8::Int8;
use self::newer::Newer;
use self::rounded::Rounding;
use self::task::{TASK_ROWS, Task};
use super::precision::CpuPrecision;
use crate::format::{Format, Matrix};

/// Each is the module of that name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Method {
    Rows(Rounding),
    Bands(Rounding),
    Blocked(Rounding),
    Floats,
}

/// How this CPU multiplies.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Multiplier {
    level: Level,
    newer: Option<Newer>,
    precision: CpuPrecision,
}

impl Multiplier {
    pub(crate) fn new(precision: CpuPrecision) -> Self {
        Self::at(Level::new(), precision)
    }

    fn at(level: Level, precision: CpuPrecision) -> Self {
        Self { level, newer: Newer::of(level), precision }
    }

    /// The int8 instructions that the CPU has, and the precision that was asked for.
    pub(crate) fn label(self) -> String {
        let instructions = self.newer.map(Newer::name).or(Int8::of(self.level).map(Int8::name));
        format!("cpu_{} {:?}", instructions.unwrap_or("portable"), self.precision).to_lowercase()
    }

    fn method(self, format: Format, tokens: usize) -> Method {
        let rounding = match self.precision {
            _ if !format.is_quantised() => return Method::Floats,
            CpuPrecision::F32 => return Method::Floats,
            CpuPrecision::Int8 if blocked::takes_bytes(self.level, format) => Rounding::Byte,
            CpuPrecision::Int8 | CpuPrecision::Int16 => Rounding::Short,
        };
        if self.newer.is_some() && Newer::pays(rounding, tokens) {
            Method::Bands(rounding)
        } else if blocked::pays(self.level, format, rounding, tokens) {
            Method::Blocked(rounding)
        } else {
            Method::Rows(rounding)
        }
    }

    pub(super) fn product(self, input: &[f32], weights: &[Matrix], output: &mut [f32]) {
        let tokens: Vec<&[f32]> = input.chunks(weights[0].columns).collect();
        let parts = || {
            weights.iter().flat_map(|matrix| {
                let bytes = matrix.data.chunks(TASK_ROWS * matrix.row_bytes());
                bytes.map(move |bytes| (matrix, bytes.len() / matrix.row_bytes(), bytes))
            })
        };
        // One list serves all tasks, since the other threads wait while these are made.
        let mut rests: Vec<&mut [f32]> = output.chunks_mut(output.len() / tokens.len()).collect();
        let mut outputs = Vec::with_capacity(parts().count() * tokens.len());
        for (_, rows, _) in parts() {
            outputs.extend(rests.iter_mut().filter_map(|rest| rest.split_off_mut(..rows)));
        }
        let tasks = parts().zip(outputs.chunks_mut(tokens.len()));
        let mut tasks: Vec<Task<'_>> =
            tasks.map(|((matrix, rows, bytes), outputs)| Task { matrix, rows, bytes, outputs }).collect();

        let method = |task: &Task<'_>| self.method(task.matrix.format, tokens.len());
        for tasks in tasks.chunk_by_mut(|a, b| a.matrix.format == b.matrix.format || method(a) == method(b)) {
            match method(&tasks[0]) {
                Method::Bands(rounding) => {
                    self.newer.iter().for_each(|newer| newer.multiply(&tokens, rounding, tasks))
                }
                Method::Rows(rounding) => rows::multiply(self.level, &tokens, rounding, tasks),
                Method::Blocked(rounding) => blocked::multiply(self.level, &tokens, rounding, tasks),
                Method::Floats => floats::multiply(self.level, &tokens, tasks),
            }
        }
    }
}
