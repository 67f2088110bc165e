// Per 32 weights: a vector of nibbles, and a byte (the scale's exponent, plus 128) in the plane of halves.
// A nibble is a sign above three bits that name a magnitude: 0, 1, 2, 3, 4, 6, 8 or 12.
#import quantised

const MIDDLE = 16u;
const HAS_MINIMUM = false;
const HAS_TWO_SCALES = false;
const VECTOR_BITS = 4u;

fn fetch(row: u32, index: u32) -> Packed {
    return Packed(load_vector(row, index), vec4(0u), vec4(load_halves(row, index / 2u), 0u, 0u, 0u));
}

// Every magnitude fits a nibble, so a word works out eight at once. Names above 4 gain 1, 2 and 5.
fn magnitudes(names: vec4<u32>) -> vec4<u32> {
    let large = names & vec4(0x44444444u);
    let excess = names & (large - (large >> vec4(2u)));
    return (names & vec4(0x77777777u)) + excess + (excess & (excess << vec4(1u)) & vec4(0x22222222u));
}

fn unpack(packed: Packed, index: u32) -> Group {
    let signs = packed.low & vec4(0x88888888u);
    // With a sign, `flipped - masks` is (15 - magnitude) - 15.
    let fifteens = (signs << vec4(1u)) - (signs >> vec4(3u));
    let masks = nibbles(fifteens);
    let flipped = nibbles(magnitudes(packed.low) ^ fifteens);
    let middle = vec4(MIDDLE * 0x01010101u);
    let exponent = (packed.words.x >> (8u * (index % 4u))) & 255u;
    let scale = 0.5 * bitcast<f32>(exponent << 23u);
    return symmetric(array(middle + flipped[0] - masks[0], middle + flipped[1] - masks[1]), vec2(scale));
}
