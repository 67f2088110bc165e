// Per 32 weights: two vectors of signed bytes, and a half (the scale).
#import quantised

const HAS_OFFSET = false;
const VECTOR_BITS = 8u;

fn load_group(row: u32, index: u32) -> Group {
    let quants = array(load_vector(row, 2u * index), load_vector(row, 2u * index + 1u));
    return Group(quants, vec2(load_half(row, index)), vec2(0.0));
}
