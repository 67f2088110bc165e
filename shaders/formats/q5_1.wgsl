// Per 32 weights: a vector of nibbles, a word of two halves (the scale and the minimum), and a word
// of fifth bits.
#import quantised

const HAS_OFFSET = true;
const VECTOR_BITS = 4u;

fn load_group(row: u32, index: u32) -> Group {
    let pair = unpack2x16float(load_word(row, 2u * index));
    return Group(with_top_bits(nibbles(row, index), load_word(row, 2u * index + 1u), 4u), pair.xx, -pair.yy);
}
