// The gated activation of a feed-forward block: silu(gate) * up.
#import step

struct Gated {
    width: u32,
    input_stride: u32,
    output_stride: u32,
}

@group(0) @binding(0) var<uniform> gated: Gated;
@group(0) @binding(3) var<storage, read> input: array<f32>; // [tokens][gate, up]
@group(0) @binding(4) var<storage, read_write> output: array<f32>; // [tokens][width]

@compute @workgroup_size(TILE_WIDTH)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    stamp(group, lane);
    let i = group.x * TILE_WIDTH + lane;
    if i < gated.width {
        let gate = input[group.y * gated.input_stride + i];
        let up = input[group.y * gated.input_stride + gated.width + i];
        // The limit keeps `exp` finite, which fast math relies on.
        output[group.y * gated.output_stride + i] = gate / (1.0 + exp(min(-gate, 80.0))) * up;
    }
}
