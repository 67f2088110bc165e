//! The operations that read no matrix, no cache and no other token.

use keel_core::Batch;

use super::{experts, rope, vectors};
use crate::graph::Op;

/// Fills `output` with vectors of `width`. None for any other operation, or if it lacks an input.
pub(super) fn compute(
    op: &Op,
    inputs: &[&[f32]],
    batch: &Batch,
    width: usize,
    output: &mut [f32],
) -> Option<()> {
    let (&input, others) = inputs.split_first()?;
    let count = output.len() / width;
    match op {
        Op::Norm(norm) | Op::HeadNorm(norm) => vectors::normalise_each(norm, input, output),
        Op::Rope { rotary, head_size } => rope::turn_each(input, rotary, *head_size, batch, output),
        Op::Bias(bias) => vectors::pairwise(input, bias, output, |value, bias| value + bias),
        Op::Add => vectors::pairwise(input, others.first()?, output, |left, right| left + right),
        Op::Mul => vectors::pairwise(input, others.first()?, output, |left, right| left * right),
        Op::Slice(start) => {
            for (part, whole) in output.chunks_mut(width).zip(input.chunks(input.len() / count)) {
                part.copy_from_slice(&whole[*start..][..width]);
            }
        }
        Op::Concat => {
            let mut start = 0;
            for input in inputs {
                let size = input.len() / count;
                for (whole, part) in output.chunks_mut(width).zip(input.chunks(size)) {
                    whole[start..][..size].copy_from_slice(part);
                }
                start += size;
            }
        }
        Op::Activate { function, gated } => vectors::activate(input, *function, *gated, width, output),
        Op::TopK(routing) => experts::route(input, *routing, output),
        Op::Combine(routing) => experts::combine(input, others.first()?, *routing, width, output),
        _ => return None,
    }
    Some(())
}
