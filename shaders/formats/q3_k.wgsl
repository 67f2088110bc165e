// Per 256 weights: four vectors of 2-bit quants, eleven words, and a half (the unit of the scales).
// Three of the words hold each group's two scales, plus 32. The other eight hold third bits.
#import quantised

const MIDDLE = 4u;
const HAS_MINIMUM = false;
const HAS_TWO_SCALES = true;
const VECTOR_BITS = 2u;

fn fetch(row: u32, index: u32) -> Packed {
    let header = index / 8u * 11u;
    let others = vec2(load_word(row, header + 3u + index % 8u), load_halves(row, index / 8u));
    return Packed(load_vector(row, index / 2u), vec4(0u), vec4(fetch_factors(row, header, index), others));
}

fn unpack(packed: Packed, index: u32) -> Group {
    let scales = (six_bit_factors(packed.words.xy, index) - 32.0) * half_of(packed.words.w, index / 8u);
    return symmetric(with_top_bits(crumbs(packed.low, index), packed.words.z, 2u), scales);
}
