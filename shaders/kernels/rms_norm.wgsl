// Divides each vector by its root mean square, and scales it. A workgroup takes one vector.
#import step

struct RmsNorm {
    width: u32,
    quads: u32,
    epsilon: f32,
}

@group(0) @binding(0) var<uniform> norm: RmsNorm;
@group(0) @binding(3) var<storage, read> gain: array<vec4<f32>>; // [quads]
@group(0) @binding(4) var<storage, read> input: array<vec4<f32>>; // [vectors][quads]
@group(0) @binding(5) var<storage, read_write> output: array<vec4<f32>>; // [vectors][quads]

var<workgroup> partials: array<f32, LANES>;

@compute @workgroup_size(LANES)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    stamp(group, lane);
    let start = group.y * norm.quads;
    var squares = 0.0;
    for (var i = lane; i < norm.quads; i += LANES) {
        squares += dot(input[start + i], input[start + i]);
    }
    partials[lane] = squares;
    workgroupBarrier();

    var total = 0.0;
    for (var i = 0u; i < LANES; i++) {
        total += partials[i];
    }
    var scale = inverseSqrt(total / f32(norm.width) + norm.epsilon);
    // An infinite sum would scale the vector to zeros, which look like a result. Pass it on instead.
    if bitcast<u32>(total) == 0x7f800000u {
        scale = total;
    }
    for (var i = lane; i < norm.quads; i += LANES) {
        output[start + i] = input[start + i] * scale * gain[i];
    }
}
