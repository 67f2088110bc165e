#import step

// Reports a magnitude that f16 cannot hold. Drivers disagree on whether those become infinite or are
// clamped, and a clamped one would pass for an answer.
fn check_f16_range(bits: u32) {
    const LARGEST_F16_BITS = 0x477fe000u;
    if bits > LARGEST_F16_BITS {
        // Every lane that gets here stores the same word, and only the host reads it. naga would give an atomic
        // store device scope, which is invalid beside cooperative matrices.
        report.overflowed = 1u;
    }
}

// Rounds to f16's precision, to nearest even, because some drivers' own conversions truncate.
fn round_to_f16(values: vec4<f32>) -> vec4<f32> {
    let bits = bitcast<vec4<u32>>(values);
    let odd = (bits >> vec4(13u)) & vec4(1u);
    return bitcast<vec4<f32>>((bits + vec4(0xfffu) + odd) & vec4(0xffffe000u));
}
