// Copies chosen values of each token to other places. A lane takes one value.
#import main

struct Select {
    count: u32,
    // Of all a token's vectors together.
    input_stride: u32,
    output_stride: u32,
}

@group(0) @binding(0) var<uniform> shape: Select;
@group(0) @binding(3) var<storage, read> moves: array<vec2<u32>>; // [count][from, to]
@group(0) @binding(4) var<storage, read> input: array<f32>;
@group(0) @binding(5) var<storage, read_write> output: array<f32>;

const LANES = TILE_WIDTH;

fn run(group: vec3<u32>, lane: u32) {
    let i = group.x * TILE_WIDTH + lane;
    if i < shape.count {
        output[group.y * shape.output_stride + moves[i].y] = input[group.y * shape.input_stride + moves[i].x];
    }
}
