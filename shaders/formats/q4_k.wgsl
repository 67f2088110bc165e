// Per 256 weights: eight vectors of nibbles and four words. The first word is two halves, the
// units of the scales and of the offsets. The other three hold each group's scale and offset.
#import quantised

const HAS_OFFSET = true;
const VECTOR_BITS = 4u;

fn load_group(row: u32, index: u32) -> Group {
    let header = index / 8u * 4u;
    let pair = unpack2x16float(load_word(row, header)) * six_bit_factors(row, header + 1u, index);
    return Group(nibbles(row, index), pair.xx, pair.yy);
}
