// Copies, adds or multiplies `width` values of each vector. A lane takes one value.
#import main

struct Elementwise {
    width: u32,
    // Zero copies the left operand, one adds the right to it, and two multiplies them.
    kind: u32,
    left_start: u32,
    left_stride: u32,
    // Zero if one right operand serves every vector.
    right_stride: u32,
    output_start: u32,
    output_stride: u32,
}

@group(0) @binding(0) var<uniform> shape: Elementwise;
@group(0) @binding(3) var<storage, read> left: array<f32>;
@group(0) @binding(4) var<storage, read> right: array<f32>;
@group(0) @binding(5) var<storage, read_write> output: array<f32>;

const LANES = TILE_WIDTH;

fn run(group: vec3<u32>, lane: u32) {
    let i = group.x * TILE_WIDTH + lane;
    if i < shape.width {
        var result = left[group.y * shape.left_stride + shape.left_start + i];
        if shape.kind != 0u {
            let other = right[group.y * shape.right_stride + i];
            result = select(result * other, result + other, shape.kind == 1u);
        }
        output[group.y * shape.output_stride + shape.output_start + i] = result;
    }
}
