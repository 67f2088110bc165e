// An activation function. If gated, its result multiplies the second half of the input.
#import main
#import activation

struct Activate {
    width: u32,
    input_stride: u32,
    output_stride: u32,
    kind: u32,
    cap: f32,
    gated: u32,
}

@group(0) @binding(0) var<uniform> activate: Activate;
@group(0) @binding(3) var<storage, read> input: array<f32>; // [vectors][gate, up]
@group(0) @binding(4) var<storage, read_write> output: array<f32>; // [vectors][width]

const LANES = TILE_WIDTH;

fn run(group: vec3<u32>, lane: u32) {
    let i = group.x * TILE_WIDTH + lane;
    if i < activate.width {
        let at = group.y * activate.input_stride + i;
        var result = activation(activate.kind, input[at], activate.cap);
        if activate.gated != 0u {
            result *= input[at + activate.width];
        }
        output[group.y * activate.output_stride + i] = result;
    }
}
