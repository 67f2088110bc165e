// Per 256 weights: four vectors of 2-bit quants, eleven words, and a half (the unit of the scales).
// Three of the words hold each group's two scales, plus 32. The other eight hold third bits.
#import quantised

const HAS_OFFSET = false;
const VECTOR_BITS = 2u;

fn load_group(row: u32, index: u32) -> Group {
    let header = index / 8u * 11u;
    let quants = with_top_bits(crumbs(row, index), load_word(row, header + 3u + index % 8u), 2u);
    let scales = (six_bit_factors(row, header, index) - 32.0) * load_half(row, index / 8u);
    return Group(centred(quants, 4u), scales, vec2(0.0));
}
