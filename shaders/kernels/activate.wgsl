// An activation function. If gated, its result multiplies another vector.
#import main
#import activation

struct Activate {
    width: u32,
    input_stride: u32,
    output_stride: u32,
    kind: u32,
    cap: f32,
    floor: f32,
    gated: u32,
    ups_start: u32,
    ups_stride: u32,
}

@group(0) @binding(0) var<uniform> activate: Activate;
@group(0) @binding(3) var<storage, read> input: array<f32>;
@group(0) @binding(4) var<storage, read> ups: array<f32>;
@group(0) @binding(5) var<storage, read_write> output: array<f32>; // [vectors][width]

const SIGMOID = 5u;
const SQUARED_RELU = 6u;
const CLAMPED_SWIGLU = 7u;
const CLAMP = 8u;

// With the kinds that no product takes in. FXC cannot compile one `switch` that calls another.
fn activated(x: f32) -> f32 {
    let clamped = min(x, activate.cap);
    var result = activation(activate.kind, x, activate.cap);
    result = select(result, sigmoid(x), activate.kind == SIGMOID);
    result = select(result, max(x, 0.0) * x, activate.kind == SQUARED_RELU);
    result = select(result, max(clamped, activate.floor), activate.kind == CLAMP);
    return select(result, clamped * sigmoid(1.702 * clamped), activate.kind == CLAMPED_SWIGLU);
}

const LANES = TILE_WIDTH;

// A value that is not finite is passed on, since it might otherwise come out looking like a result.
fn run(group: vec3<u32>, lane: u32) {
    let i = group.x * TILE_WIDTH + lane;
    if i < activate.width {
        let x = input[group.y * activate.input_stride + i];
        var result = select(x, activated(x), is_finite(bitcast<u32>(x)));
        if activate.gated != 0u {
            let up = ups[group.y * activate.ups_stride + activate.ups_start + i];
            let is_clamped = activate.kind == CLAMPED_SWIGLU && is_finite(bitcast<u32>(up));
            result *= select(up, clamp(up, -activate.cap, activate.cap) + 1.0, is_clamped);
        }
        output[group.y * activate.output_stride + i] = result;
    }
}
