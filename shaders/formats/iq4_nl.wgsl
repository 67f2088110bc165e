// Per 32 weights: a vector of nibbles that name levels, and a half (the scale).
#import levels

const HAS_OFFSET = false;
const VECTOR_BITS = 4u;

fn load_group(row: u32, index: u32) -> Group {
    return Group(levels(row, index), vec2(load_half(row, index)), vec2(0.0));
}
