// Per 32 weights: a vector of nibbles, and a half (the scale).
#import quantised

const MIDDLE = 8u;
const HAS_MINIMUM = false;
const HAS_TWO_SCALES = false;
const VECTOR_BITS = 4u;

fn fetch(row: u32, index: u32) -> Packed {
    return Packed(load_vector(row, index), vec4(0u), vec4(load_halves(row, index), 0u, 0u, 0u));
}

fn unpack(packed: Packed, index: u32) -> Group {
    return symmetric(nibbles(packed.low), vec2(half_of(packed.words.x, index)));
}
