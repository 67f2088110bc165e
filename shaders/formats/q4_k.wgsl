// Per 256 weights: eight vectors of nibbles and four words. The first word is two halves, the
// units of the scales and of the offsets. The other three hold each group's scale and offset.
#import quantised

const MIDDLE = 8u;
const HAS_MINIMUM = true;
const HAS_TWO_SCALES = false;
const VECTOR_BITS = 4u;

fn fetch(row: u32, index: u32) -> Packed {
    let header = index / 8u * 4u;
    return Packed(load_vector(row, index), vec4(0u), vec4(fetch_factors(row, header + 1u, index), load_word(row, header), 0u));
}

fn unpack(packed: Packed, index: u32) -> Group {
    let pair = unpack2x16float(packed.words.z) * six_bit_factors(packed.words.xy, index);
    return Group(nibbles(packed.low), pair.xx, pair.yy);
}
