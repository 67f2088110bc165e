// Per 32 weights: a vector of nibbles, and a word of two halves (the scale and the minimum).
#import quantised

const MIDDLE = 8u;
const HAS_MINIMUM = true;
const HAS_TWO_SCALES = false;
const VECTOR_BITS = 4u;

fn fetch(row: u32, index: u32) -> Packed {
    return Packed(load_vector(row, index), vec4(0u), vec4(load_word(row, index), 0u, 0u, 0u));
}

fn unpack(packed: Packed, index: u32) -> Group {
    let pair = unpack2x16float(packed.words.x);
    return Group(nibbles(packed.low), pair.xx, -pair.yy);
}
