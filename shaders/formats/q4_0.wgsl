// Per 32 weights: a vector of nibbles, and a half (the scale).
#import quantised

const HAS_OFFSET = false;
const VECTOR_BITS = 4u;

fn load_group(row: u32, index: u32) -> Group {
    return Group(centred(nibbles(row, index), 8u), vec2(load_half(row, index)), vec2(0.0));
}
