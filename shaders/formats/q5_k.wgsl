// Per 256 weights: what Q4_K has, and then eight words of fifth bits.
#import quantised

const HAS_OFFSET = true;
const VECTOR_BITS = 4u;

fn load_group(row: u32, index: u32) -> Group {
    let header = index / 8u * 12u;
    let pair = unpack2x16float(load_word(row, header)) * six_bit_factors(row, header + 1u, index);
    return Group(with_top_bits(nibbles(row, index), load_word(row, header + 4u + index % 8u), 4u), pair.xx, pair.yy);
}
