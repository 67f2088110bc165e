// Per 32 weights: a vector of nibbles, a word of fifth bits, and a half (the scale).
#import quantised

const HAS_OFFSET = false;
const VECTOR_BITS = 4u;

fn load_group(row: u32, index: u32) -> Group {
    let quants = with_top_bits(nibbles(row, index), load_word(row, index), 4u);
    return Group(centred(quants, 16u), vec2(load_half(row, index)), vec2(0.0));
}
