// RMS norm, or layer norm if centred. A workgroup takes one vector.
#import main
#import floats

struct Norm {
    width: u32,
    quads: u32,
    epsilon: f32,
    centred: u32,
    accumulate: u32,
}

@group(0) @binding(0) var<uniform> norm: Norm;
@group(0) @binding(3) var<storage, read> factors: array<vec4<f32>>; // [gain, and bias if centred][quads]
@group(0) @binding(4) var<storage, read> input: array<vec4<f32>>; // [vectors][quads]
@group(0) @binding(5) var<storage, read_write> output: array<vec4<f32>>; // [vectors][quads]

// Sums of values, and of their squares.
var<workgroup> partials: array<vec2<f32>, LANES>;

fn run(group: vec3<u32>, lane: u32) {
    let start = group.y * norm.quads;
    var sums = vec2(0.0);
    for (var i = lane; i < norm.quads; i += LANES) {
        let x = input[start + i];
        sums += vec2(dot(x, vec4(1.0)), dot(x, x));
    }
    partials[lane] = sums;
    workgroupBarrier();

    var means = vec2(0.0);
    for (var i = 0u; i < LANES; i++) {
        means += partials[i];
    }
    means /= f32(norm.width);
    let centre = select(0.0, means.x, norm.centred != 0u);
    let factor = norm_factor(abs(means.y - centre * centre), norm.epsilon);
    for (var i = lane; i < norm.quads; i += LANES) {
        var result = (input[start + i] - centre) * factor * factors[i];
        if norm.centred != 0u {
            result += factors[norm.quads + i];
        }
        if norm.accumulate != 0u {
            result += output[start + i];
        }
        output[start + i] = result;
    }
}
