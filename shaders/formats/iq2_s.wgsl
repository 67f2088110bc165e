// Per 256 weights: twenty words, and a half (eight times the unit of the scales). Each group has a word of four names,
// and one of signs. The last four have two bytes for each group: two more bits of each name, and two scales.
#import codebook

const MIDDLE = 0u;
const HAS_TWO_SCALES = true;

fn fetch(row: u32, index: u32) -> Packed {
    let first = index / 8u * 20u;
    let part = index % 8u;
    let own = vec2(load_word(row, first + 2u * part), load_word(row, first + 2u * part + 1u));
    return Packed(vec4(0u), vec4(0u), vec4(own, load_word(row, first + 16u + part / 2u), load_halves(row, index / 8u)));
}

fn unpack(packed: Packed, index: u32) -> Group {
    let bits = packed.words.z >> (16u * (index % 2u));
    let names = with_high_bits(bytes_of(packed.words.x), bits, vec4(0u, 2u, 4u, 6u), 2u);
    let scales = odd_multiples((vec2(bits) >> vec2(8u, 12u)) & vec2(15u), 0.125 * half_of(packed.words.w, index / 8u));
    return symmetric(with_signs(iq2_magnitudes(names), packed.words.y), scales);
}
