// Rounds a product's input to f16 or to int8, once for all its tiles. It can also take the RMS norm before it.
// A workgroup takes one vector.
#import main
#import floats
#import narrow
#import prepared

struct Prepare {
    width: u32,
    groups: u32,
    // Zero if there is no norm.
    epsilon: f32,
}

@group(0) @binding(0) var<uniform> prepare: Prepare;
@group(0) @binding(3) var<storage, read> gain: array<vec4<f32>>;
@group(0) @binding(4) var<storage, read> input: array<vec4<f32>>; // [vectors][groups * 8]
@group(0) @binding(5) var<storage, read_write> output: array<vec4<u32>>;

const RUN = 16u;
var<workgroup> squares: array<f32, LANES>;
var<workgroup> runs: array<f32, LANES / RUN>;

fn factor_of(vector: u32, lane: u32) -> f32 {
    var own = vec4(0.0);
    for (var sixteen = lane; sixteen < 2u * prepare.groups; sixteen += LANES) {
        #unroll i 4
        let x = input[8u * vector * prepare.groups + 4u * sixteen + i];
        own = fma(x, x, own);
        #end
    }
    squares[lane] = dot(own, vec4(1.0));
    workgroupBarrier();
    if lane < LANES / RUN {
        var sum = 0.0;
        #unroll i RUN
        sum += squares[i * (LANES / RUN) + lane];
        #end
        runs[lane] = sum;
    }
    workgroupBarrier();
    var total = 0.0;
    #unroll i LANES / RUN
    total += runs[i];
    #end
    return norm_factor(total / f32(prepare.width), prepare.epsilon);
}

fn sixteen_of(vector: u32, sixteen: u32, factor: f32) -> array<vec4<f32>, 4> {
    var x: array<vec4<f32>, 4>;
    #unroll i 4
    x[i] = input[8u * vector * prepare.groups + 4u * sixteen + i];
    #end
    if prepare.epsilon > 0.0 {
        #unroll i 4
        x[i] *= factor * gain[4u * sixteen + i];
        #end
    }
    return x;
}

#if TO_BYTES
fn leave(vector: u32, lane: u32, factor: f32) {
    for (var index = lane; index < prepare.groups; index += LANES) {
        let x = array(sixteen_of(vector, 2u * index, factor), sixteen_of(vector, 2u * index + 1u, factor));
        let scale = bitcast<f32>(max(peak_bits(x[0]), peak_bits(x[1]))) / 127.0;
        let inverse = 1.0 / max(scale, 1e-30);
        let at = bytes_at(vector, prepare.groups, index);
        var totals = vec2(0.0);
        #unroll side 2
        var quants: vec4<u32>;
        #unroll i 4
        let rounded = round(x[side][i] * inverse);
        quants[i] = pack4xI8(vec4<i32>(rounded));
        totals[side] += dot(rounded, vec4(scale));
        #end
        output[at + side * BAND] = quants;
        #end
        output[at + 2u * BAND] = bitcast<vec4<u32>>(vec4(scale, totals, totals.x + totals.y));
    }
}
#else
fn packed_halves(values: vec4<f32>) -> vec2<u32> {
    let rounded = round_to_f16(values);
    return vec2(pack2x16float(rounded.xz), pack2x16float(rounded.yw));
}

fn leave(vector: u32, lane: u32, factor: f32) {
    for (var sixteen = lane; sixteen < 2u * prepare.groups; sixteen += LANES) {
        let x = sixteen_of(vector, sixteen, factor);
        let at = halves_at(vector, prepare.groups, sixteen);
        output[at] = vec4(packed_halves(x[0]), packed_halves(x[1]));
        output[at + 1u] = vec4(packed_halves(x[2]), packed_halves(x[3]));
        check_f16_range(peak_bits(x));
    }
}
#end

fn run(group: vec3<u32>, lane: u32) {
    var factor = 1.0;
    if prepare.epsilon > 0.0 {
        factor = factor_of(group.y, lane);
    }
    leave(group.y, lane, factor);
}
