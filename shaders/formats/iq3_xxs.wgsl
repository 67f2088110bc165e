// Per 256 weights: three words for each group, and a half (four times the unit of the scales).
// Two words are eight names. The third is signs, which hide the scale.
#import codebook

const MIDDLE = 0u;
const HAS_TWO_SCALES = false;

fn fetch(row: u32, index: u32) -> Packed {
    let own = vec3(load_word(row, 3u * index), load_word(row, 3u * index + 1u), load_word(row, 3u * index + 2u));
    return Packed(vec4(0u), vec4(0u), vec4(own, load_halves(row, index / 8u)));
}

fn unpack(packed: Packed, index: u32) -> Group {
    let parts = signs_and_nibble(packed.words.z);
    let quants = with_signs(array(entries(bytes_of(packed.words.x)), entries(bytes_of(packed.words.y))), parts.x);
    return symmetric(quants, odd_multiples(parts.yy, 0.25 * half_of(packed.words.w, index / 8u)));
}
