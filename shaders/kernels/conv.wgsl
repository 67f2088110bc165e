// A causal convolution of each channel along its sequence. A lane takes one channel through a whole
// run of tokens, so no other lane touches its state.
#import main
#import activation
#import runs

struct Conv {
    width: u32,
    stride: u32,
    cache_group: u32,
    has_silu: u32,
}

const_assert MAX_TAPS == 4u;

@group(0) @binding(0) var<uniform> conv: Conv;
@group(0) @binding(3) var<storage, read> filters: array<vec4<f32>>; // [taps of each channel, biases]
@group(0) @binding(4) var<storage, read> input: array<f32>; // [tokens][stride]
@group(0) @binding(5) var<storage, read_write> states: array<vec4<f32>>; // [pages][channels]
@group(0) @binding(6) var<storage, read_write> output: array<f32>; // [tokens][stride]

fn state_at(token: u32, position: u32, channel: u32) -> u32 {
    return page_in(conv.cache_group, token, position) * conv.width + channel;
}

const LANES = TILE_WIDTH;

fn run(group: vec3<u32>, lane: u32) {
    let channel = group.x * TILE_WIDTH + lane;
    if channel >= conv.width {
        return;
    }
    let tokens = run_at(group.y);
    let taps = filters[channel];
    let bias = filters[conv.width + channel / 4u][channel % 4u];
    var latest = vec4(0.0);
    if token_position(tokens.x) > 0u {
        latest = states[state_at(tokens.x, token_position(tokens.x) - 1u, channel)];
    }
    for (var token = tokens.x; token < tokens.y; token++) {
        latest = vec4(latest.yzw, input[token * conv.stride + channel]);
        let sum = dot(latest, taps) + bias;
        output[token * conv.stride + channel] = select(sum, sum * sigmoid(sum), conv.has_silu != 0u);
        if is_last_of_page(token, tokens.y) {
            states[state_at(token, token_position(token), channel)] = latest;
        }
    }
}
