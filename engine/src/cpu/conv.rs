//! The twin of `conv.wgsl`.

use fearless_simd::{Level, dispatch};
use keel_core::{Batch, CacheGroup};
use keel_shaders::layout::{MAX_TAPS, PAGE_TOKENS};

use super::vectors::activated;
use crate::graph::{Activation, Convolution};

/// `states` has each channel's latest inputs, for each page.
pub(super) fn convolve(
    convolution: &Convolution,
    input: &[f32],
    batch: &Batch,
    states: &mut [f32],
    output: &mut [f32],
) {
    let width = convolution.taps.len();
    for (&token, (input, output)) in
        batch.tokens.iter().zip(input.chunks(width).zip(output.chunks_mut(width)))
    {
        let page = |position| batch.slot(CacheGroup::State, token, position) / PAGE_TOKENS;
        let state = super::scan::carried_over(states, width * MAX_TAPS, token.position as usize, page);
        advance(convolution, state.as_chunks_mut().0, input, output);
    }
}

/// Takes one token in.
pub(super) fn advance(
    convolution: &Convolution,
    state: &mut [[f32; MAX_TAPS]],
    input: &[f32],
    output: &mut [f32],
) {
    let filters = convolution.taps.iter().zip(&convolution.biases);
    dispatch!(Level::new(), _ => {
        for ((latest, input), (output, (taps, bias))) in state.iter_mut().zip(input).zip(output.iter_mut().zip(filters)) {
            *latest = [latest[1], latest[2], latest[3], *input];
            *output = latest[0] * taps[0] + latest[1] * taps[1] + latest[2] * taps[2] + latest[3] * taps[3] + bias;
        }
        if convolution.has_silu {
            output.iter_mut().for_each(|sum| *sum = activated(Activation::Silu, *sum));
        }
    });
}
