// The RMS norm of each head, where attention has not taken it in. A lane takes one head.
#import main
#import floats

struct HeadNorm {
    heads: u32,
    head_size: u32,
    stride: u32,
    epsilon: f32,
}

@group(0) @binding(0) var<uniform> norm: HeadNorm;
@group(0) @binding(3) var<storage, read> gain: array<f32>;
@group(0) @binding(4) var<storage, read> input: array<f32>; // [vectors][heads][head_size]
@group(0) @binding(5) var<storage, read_write> output: array<f32>;

const LANES = TILE_WIDTH;

fn run(group: vec3<u32>, lane: u32) {
    let head = group.x * TILE_WIDTH + lane;
    if head < norm.heads {
        let start = group.y * norm.stride + head * norm.head_size;
        var squares = 0.0;
        for (var i = 0u; i < norm.head_size; i++) {
            squares += input[start + i] * input[start + i];
        }
        let factor = norm_factor(squares / f32(norm.head_size), norm.epsilon);
        for (var i = 0u; i < norm.head_size; i++) {
            output[start + i] = input[start + i] * factor * gain[i];
        }
    }
}
