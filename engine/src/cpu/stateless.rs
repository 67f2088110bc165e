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
        Op::Scale(factors) => vectors::pairwise(input, factors, output, |value, factor| value * factor),
        Op::Select(places) => {
            let each = input.len() / (output.len() / places.len());
            for (output, input) in output.chunks_mut(places.len()).zip(input.chunks(each)) {
                output.iter_mut().zip(&**places).for_each(|(output, &place)| *output = input[place as usize]);
            }
        }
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
        Op::Activate { function, gated } => {
            vectors::activate(input, inputs.last().copied().filter(|_| *gated), *function, width, output)
        }
        Op::TopK(routing, gating) => {
            for (scores, routes) in input.chunks(input.len() / count).zip(output.chunks_mut(width)) {
                experts::route(scores, *routing, gating, routes);
            }
        }
        Op::ExpertBias(routing, biases) => {
            experts::add_biases(input, others.first()?, *routing, biases, output)
        }
        Op::Combine(routing) => experts::combine(input, others.first()?, *routing, width, output),
        _ => return None,
    }
    Some(())
}
