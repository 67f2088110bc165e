//! The twin of `conv.wgsl`.

use keel_core::{Batch, CacheGroup};
use keel_shaders::layout::{MAX_TAPS, PAGE_TOKENS};

/// `states` has each channel's latest inputs, for each page.
pub(super) fn convolve(
    input: &[f32],
    taps: &[[f32; MAX_TAPS]],
    batch: &Batch,
    states: &mut [[f32; MAX_TAPS]],
    output: &mut [f32],
) {
    let vectors = input.chunks(taps.len()).zip(output.chunks_mut(taps.len()));
    for (&token, (input, output)) in batch.tokens.iter().zip(vectors) {
        let state_at =
            |position: usize| batch.slot(CacheGroup::State, token, position) / PAGE_TOKENS * taps.len();
        let position = token.position as usize;
        let before = position.checked_sub(1).map(state_at);
        let after = state_at(position);
        for (channel, taps) in taps.iter().enumerate() {
            let [_, oldest, older, old] = before.map_or([0.0; MAX_TAPS], |before| states[before + channel]);
            let latest = [oldest, older, old, input[channel]];
            output[channel] = latest.iter().zip(taps).map(|(value, tap)| value * tap).sum();
            states[after + channel] = latest;
        }
    }
}
