// Per 256 weights: two words for each group, and a half (eight times the unit of the scales).
// The first word is four names. The second is signs, which hide the scale.
#import codebook

const MIDDLE = 0u;
const HAS_TWO_SCALES = false;

fn fetch(row: u32, index: u32) -> Packed {
    let own = vec2(load_word(row, 2u * index), load_word(row, 2u * index + 1u));
    return Packed(vec4(0u), vec4(0u), vec4(own, load_halves(row, index / 8u), 0u));
}

fn unpack(packed: Packed, index: u32) -> Group {
    let parts = signs_and_nibble(packed.words.y);
    let quants = with_signs(iq2_magnitudes(bytes_of(packed.words.x)), parts.x);
    return symmetric(quants, odd_multiples(parts.yy, 0.125 * half_of(packed.words.z, index / 8u)));
}
