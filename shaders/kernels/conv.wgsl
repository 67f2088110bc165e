// A causal convolution of each channel along its sequence. A lane takes one channel through a whole
// run of tokens, so no other lane touches its state. A page keeps the state after its last token.
#import main

struct Conv {
    width: u32,
    stride: u32,
    cache_group: u32,
}

const_assert MAX_TAPS == 4u;

@group(0) @binding(0) var<uniform> conv: Conv;
@group(0) @binding(3) var<storage, read> taps: array<vec4<f32>>; // [channels]
@group(0) @binding(4) var<storage, read> input: array<f32>; // [tokens][stride]
@group(0) @binding(5) var<storage, read_write> states: array<vec4<f32>>; // [pages][channels]
@group(0) @binding(6) var<storage, read_write> output: array<f32>; // [tokens][stride]

fn state_at(token: u32, position: u32, channel: u32) -> u32 {
    return page_in(conv.cache_group, token, position) * conv.width + channel;
}

const LANES = TILE_WIDTH;

fn run(group: vec3<u32>, lane: u32) {
    let channel = group.x * TILE_WIDTH + lane;
    let first = group.y;
    // The tokens of a run share a page table.
    let table = token_word(first, 4u);
    let continues_run = (first > 0u) & (token_word(max(first, 1u) - 1u, 4u) == table);
    if continues_run | (channel >= conv.width) {
        return;
    }
    var latest = vec4(0.0);
    if token_position(first) > 0u {
        latest = states[state_at(first, token_position(first) - 1u, channel)];
    }
    for (var token = first; token < step.counts[0]; token++) {
        if token_word(token, 4u) != table {
            break;
        }
        latest = vec4(latest.yzw, input[token * conv.stride + channel]);
        output[token * conv.stride + channel] = dot(latest, taps[channel]);
        states[state_at(token, token_position(token), channel)] = latest;
    }
}
