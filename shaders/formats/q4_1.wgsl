// Per 32 weights: a vector of nibbles, and a word of two halves (the scale and the minimum).
#import quantised

const HAS_OFFSET = true;
const VECTOR_BITS = 4u;

fn load_group(row: u32, index: u32) -> Group {
    let pair = unpack2x16float(load_word(row, index));
    return Group(nibbles(row, index), pair.xx, -pair.yy);
}
