#import sixteen_bit

// A bf16 is the top half of an f32, so this is exact.
fn widen(word: u32) -> vec2<f32> {
    return bitcast<vec2<f32>>(vec2(word << 16u, word & 0xffff0000u));
}
