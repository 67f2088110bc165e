//! Operations on one token's vectors, for the audit of a GPU.

use keel_core::{Batch, Token};

pub(crate) use super::vectors::activated;
use super::{rope, stateless, vectors};
use crate::graph::{Norm, Op, Rotary};

/// The result of an operation that reads no matrix, no cache and no other token. It is `width` long.
pub(crate) fn apply(op: &Op, inputs: &[&[f32]], token: Token, width: usize) -> Option<Vec<f32>> {
    let mut output = vec![0.0; width];
    stateless::compute(op, inputs, &alone(token), width, &mut output).map(|()| output)
}

fn alone(token: Token) -> Batch {
    Batch { tokens: vec![token], ..Batch::default() }
}

/// Each part of `vector` that is as long as the gain.
pub(crate) fn normalised(norm: &Norm, vector: &[f32]) -> Vec<f32> {
    let mut result = vector.to_vec();
    result.chunks_mut(norm.gain.len()).for_each(|part| vectors::normalise(norm, part));
    result
}

pub(crate) fn turned(heads: &[f32], rotary: &Rotary, head_size: usize, token: Token) -> Vec<f32> {
    let mut result = vec![0.0; heads.len()];
    rope::turn_each(heads, rotary, head_size, &alone(token), &mut result);
    result
}
