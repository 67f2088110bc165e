// The operands of every matrix product: output[token][row] = weights[row] · input[token].
#import step
#import weights

@group(0) @binding(5) var<storage, read> input: array<vec4<f32>>; // [tokens][groups * 8]
@group(0) @binding(6) var<storage, read_write> output: array<f32>; // [tokens][output_stride]

// A tile may overhang the matrix or the batch. There it reads the last row or token again, and
// `store` discards the result.
fn clamped_row(row: u32) -> u32 {
    return min(row, slab.rows - 1u);
}

fn input_start(token: u32) -> u32 {
    return min(token, step.counts[slab.scope] - 1u) * slab.groups * 8u;
}

fn store(token: u32, row: u32, sum: f32) {
    if token < step.counts[slab.scope] && row < slab.rows {
        let at = token * slab.output_stride + slab.first_row + row;
        if slab.accumulate != 0u {
            output[at] += sum;
        } else {
            output[at] = sum;
        }
    }
}

fn multiply_add(a: vec4<f32>, b: vec4<f32>, sum: f32) -> f32 {
    return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
}
