// Arithmetic that kernels share. Tests and comparisons are made on a float's bits, because fast math may assume that none is a NaN.

fn is_finite(bits: u32) -> bool {
    return (bits & 0x7f800000u) != 0x7f800000u;
}

// A number that rises as the float does.
fn order_of(bits: u32) -> u32 {
    return bits ^ select(0x80000000u, 0xffffffffu, bits >= 0x80000000u);
}

fn from_order(order: u32) -> f32 {
    return bitcast<f32>(order ^ select(0xffffffffu, 0x80000000u, order >= 0x80000000u));
}

// Some drivers' `tanh` overflows on a large argument. One that is not finite is passed on, since
// it would otherwise come out looking like a result.
fn soft_cap(x: f32, cap: f32) -> f32 {
    return select(x, cap * tanh(clamp(x / cap, -15.0, 15.0)), is_finite(bitcast<u32>(x)));
}

// The factor that brings a vector's mean square to one. An infinite sum of squares would give
// zeros, which look like a result, so it is passed on instead.
fn norm_factor(mean_square: f32, epsilon: f32) -> f32 {
    return select(mean_square, inverseSqrt(mean_square + epsilon), is_finite(bitcast<u32>(mean_square)));
}

// The bits of the largest magnitude. A NaN wins, and so shows in the result.
fn quad_peak_bits(values: vec4<f32>) -> u32 {
    let bits = bitcast<vec4<u32>>(values) & vec4(0x7fffffffu);
    return max(max(bits.x, bits.y), max(bits.z, bits.w));
}

fn peak_bits(x: array<vec4<f32>, 4>) -> u32 {
    return max(max(quad_peak_bits(x[0]), quad_peak_bits(x[1])), max(quad_peak_bits(x[2]), quad_peak_bits(x[3])));
}

fn multiply_add(a: vec4<f32>, b: vec4<f32>, sum: f32) -> f32 {
    return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
}
