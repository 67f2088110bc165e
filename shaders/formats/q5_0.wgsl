// Per 32 weights: a vector of nibbles, a word of fifth bits, and a half (the scale).
#import quantised

const MIDDLE = 16u;
const HAS_MINIMUM = false;
const HAS_TWO_SCALES = false;
const VECTOR_BITS = 4u;

fn fetch(row: u32, index: u32) -> Packed {
    return Packed(load_vector(row, index), vec4(0u), vec4(load_halves(row, index), load_word(row, index), 0u, 0u));
}

fn unpack(packed: Packed, index: u32) -> Group {
    return symmetric(with_top_bits(nibbles(packed.low), packed.words.y, 4u), vec2(half_of(packed.words.x, index)));
}
