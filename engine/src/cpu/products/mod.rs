//! Matrix products, divided between threads by rows.

mod blocked;
mod decoded;
mod floats;
mod int8;
mod panel;
mod rounded;
mod rows;
mod task;
#[cfg(test)]
mod tests;
mod unpacked;

use fearless_simd::Level;

use self::int8::Int8;
use self::task::{TASK_ROWS, Task};
use super::precision::CpuPrecision;
use crate::format::{Format, Matrix};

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
