// Per 32 weights: two vectors of signed bytes, and a half (the scale).
#import quantised

const MIDDLE = 0u;
const HAS_MINIMUM = false;
const HAS_TWO_SCALES = false;
const VECTOR_BITS = 8u;

fn fetch(row: u32, index: u32) -> Packed {
    let words = vec4(load_halves(row, index), 0u, 0u, 0u);
    return Packed(load_vector(row, 2u * index), load_vector(row, 2u * index + 1u), words);
}

fn unpack(packed: Packed, index: u32) -> Group {
    return symmetric(array(packed.low, packed.high), vec2(half_of(packed.words.x, index)));
}
