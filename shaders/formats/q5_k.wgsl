// Per 256 weights: what Q4_K has, and then eight words of fifth bits.
#import quantised

const MIDDLE = 16u;
const HAS_MINIMUM = true;
const HAS_TWO_SCALES = false;
const VECTOR_BITS = 4u;

fn fetch(row: u32, index: u32) -> Packed {
    let header = index / 8u * 12u;
    let others = vec2(load_word(row, header), load_word(row, header + 4u + index % 8u));
    return Packed(load_vector(row, index), vec4(0u), vec4(fetch_factors(row, header + 1u, index), others));
}

fn unpack(packed: Packed, index: u32) -> Group {
    let pair = unpack2x16float(packed.words.z) * six_bit_factors(packed.words.xy, index);
    return Group(with_top_bits(nibbles(packed.low), packed.words.w, 4u), pair.xx, pair.yy);
}
