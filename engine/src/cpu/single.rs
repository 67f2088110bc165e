//! Operations on one token's vectors, for the audit of a GPU.

use keel_core::{Batch, Token};

pub(crate) use super::vectors::activated;
use super::{experts, rope, vectors};
use crate::graph::{Norm, Op, Rotary};

/// The result of an operation that reads no matrix, no cache and no other token. It is `width` long.
pub(crate) fn apply(op: &Op, inputs: &[&[f32]], token: Token, width: usize) -> Option<Vec<f32>> {
    let (&input, others) = inputs.split_first()?;
    let mut output = vec![0.0; width];
    match op {
        Op::Norm(norm) | Op::HeadNorm(norm) => output = normalised(norm, input),
        Op::Rope { rotary, head_size } => output = turned(input, rotary, *head_size, token),
        Op::Bias(bias) => vectors::pairwise(input, bias, &mut output, |value, bias| value + bias),
        Op::Add => vectors::pairwise(input, others.first()?, &mut output, |left, right| left + right),
        Op::Mul => vectors::pairwise(input, others.first()?, &mut output, |left, right| left * right),
        Op::Slice(start) => output.copy_from_slice(&input[*start..][..width]),
        Op::Concat => output = inputs.concat(),
        Op::Activate { function, .. } => {
            let (gates, ups) = input.split_at(width);
            output = gates.iter().map(|&gate| activated(*function, gate)).collect();
            output.iter_mut().zip(ups).for_each(|(gate, up)| *gate *= up);
        }
        Op::TopK(routing) => experts::route(input, *routing, &mut output),
        Op::Combine(routing) => experts::combine(input, others.first()?, *routing, width, &mut output),
        _ => return None,
    }
    Some(output)
}

/// Each part of `vector` that is as long as the gain.
pub(crate) fn normalised(norm: &Norm, vector: &[f32]) -> Vec<f32> {
    let mut result = vector.to_vec();
    result.chunks_mut(norm.gain.len()).for_each(|part| vectors::normalise(norm, part));
    result
}

pub(crate) fn turned(heads: &[f32], rotary: &Rotary, head_size: usize, token: Token) -> Vec<f32> {
    let mut result = vec![0.0; heads.len()];
    rope::turn_each(
        heads,
        rotary,
        head_size,
        &Batch { tokens: vec![token], ..Batch::default() },
        &mut result,
    );
    result
}
