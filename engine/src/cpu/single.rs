//! Operations on one token's vectors, for the audit of a GPU.

use keel_core::{Batch, Token};

pub(crate) use super::vectors::activated;
use super::{conv, experts, rope, scan, stateless, vectors};
use crate::graph::{Convolution, Norm, Op, Recurrence, Shape};

/// One token's vectors after an operation that reads no matrix, no cache and no other token.
pub(crate) fn apply(op: &Op, inputs: &[&[f32]], token: Token, shape: Shape) -> Option<Vec<f32>> {
    let mut output = vec![0.0; shape.scope.vectors_each() * shape.width];
    stateless::compute(op, inputs, &alone(token), shape.width, &mut output).map(|()| output)
}

/// Whether `op` chooses experts by numbers so close that a device's rounding may choose others.
pub(crate) fn is_near_tie(op: &Op, scores: &[f32]) -> bool {
    let Op::TopK(routing, gating) = op else { return false };
    experts::route(scores, *routing, gating, &mut vec![0.0; 2 * routing.used]) < 1e-5
}

/// Takes a token into a convolution's `state`, and gives its output.
pub(crate) fn convolved(convolution: &Convolution, state: &mut [f32], input: &[f32]) -> Vec<f32> {
    let mut output = vec![0.0; input.len()];
    conv::advance(convolution, state.as_chunks_mut().0, input, &mut output);
    output
}

/// Takes a token into one head's `state`. Gives its output, and the length of the query that read it.
pub(crate) fn scanned(
    recurrence: &Recurrence,
    head: usize,
    state: &mut [f32],
    [input, gates]: [&[f32]; 2],
) -> (Vec<f32>, f32) {
    let update = scan::Update::new(recurrence, head, input, gates);
    let length = vectors::total(update.query, |value| value * value).sqrt() as f32 * update.query_scale;
    (scan::advance(recurrence, head, state, &[update]), length)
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

/// Head `number` of an attention's queries, keys and values, as its kernels take it. None for any other operation.
pub(crate) fn prepared_head(op: &Op, input: &[f32], number: usize, token: Token) -> Option<Vec<f32>> {
    let Op::Attention { attention, norms, rotary, .. } = op else { return None };
    let heads = attention.heads;
    let head = &input[number * heads.size..][..heads.size];
    let role = heads.role(number);
    let normed = norms.get(role).map_or(head.into(), |norm| normalised(norm, head));
    if role == 2 {
        return Some(normed);
    }
    let mut result = vec![0.0; heads.size];
    rope::turn_each(&normed, rotary, heads.size, &alone(token), &mut result);
    let factor = if role == 0 { attention.query_factor(token) } else { 1.0 };
    Some(result.into_iter().map(|value| value * factor).collect())
}
