// The operands of every matrix product: output[token][row] = weights[row] · input[token].
//
// If ROUTED, the slab holds the same rows of every expert. A workgroup's z picks one of the experts
// in use, and its tokens count through that expert's routes; see `gather.wgsl`.
#import floats
#import step
#import weights

#if PREPARED
#import prepared
// Each kernel says what type it reads that as.
@group(0) @binding(5) var<storage, read> input: array<Prepared>;
#else
@group(0) @binding(5) var<storage, read> input: array<vec4<f32>>; // [tokens][groups * 8]
#end
@group(0) @binding(6) var<storage, read_write> output: array<f32>; // [tokens][output_stride]
// The gain of a fused norm, and then the bias from quad `bias_at` on.
@group(0) @binding(7) var<storage, read> factors: array<vec4<f32>>;
#if ROUTED
@group(0) @binding(8) var<storage, read> members: array<u32>;
#end

// What a workgroup works on.
struct Work {
    tokens: u32,
    first_row: u32,
    members_at: u32,
}

fn work_of(group: vec3<u32>) -> Work {
#if ROUTED
    let expert = members[2u * group.z];
    return Work(members[2u * group.z + 1u], expert * slab.rows, 2u * slab.experts + expert * slab.max_tokens);
#else
    return Work(step.counts[slab.scope], 0u, 0u);
#end
}

// A tile may overhang the matrix or the batch. There it reads the last row or token again, and
// `store` discards the result.
fn clamped_row(work: Work, row: u32) -> u32 {
    return work.first_row + min(row, slab.rows - 1u);
}

fn output_vector(work: Work, token: u32) -> u32 {
#if ROUTED
    return members[work.members_at + token];
#else
    return token;
#end
}

fn input_vector(work: Work, token: u32) -> u32 {
    var vector = output_vector(work, min(token, work.tokens - 1u));
#if ROUTED
    vector /= slab.routes_per_input;
#end
    return vector;
}

fn input_start(work: Work, token: u32) -> u32 {
    return input_vector(work, token) * slab.groups * 8u;
}

fn store(work: Work, token: u32, row: u32, sum: f32) {
    if token < work.tokens && row < slab.rows {
        let column = slab.first_row + row;
        let at = output_vector(work, token) * slab.output_stride + column;
        var result = sum;
        if slab.has_bias != 0u {
            result += factors[slab.bias_at + column / 4u][column % 4u];
        }
        if slab.accumulate != 0u {
            result += output[at];
        }
        output[at] = result;
    }
}

#if DOT
fn dot16(a: vec4<u32>, b: vec4<u32>, sum: i32) -> i32 {
    return sum + dot4I8Packed(a.x, b.x) + dot4I8Packed(a.y, b.y) + dot4I8Packed(a.z, b.z) + dot4I8Packed(a.w, b.w);
}
#end
