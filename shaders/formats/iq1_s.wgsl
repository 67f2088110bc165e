// Per 256 weights: twelve words, and a half (eight times the unit of the scales). Each group has a word of four names.
// The last four have sixteen bits for each group: three more of each name, three of the scale, and the shift's sign.
#import codebook

const MIDDLE = 16u;
const HAS_TWO_SCALES = false;

fn fetch(row: u32, index: u32) -> Packed {
    let first = index / 8u * 12u;
    let own = vec2(load_word(row, first + index % 8u), load_word(row, first + 8u + index % 8u / 2u));
    return Packed(vec4(0u), vec4(0u), vec4(own, load_halves(row, index / 8u), 0u));
}

fn unpack(packed: Packed, index: u32) -> Group {
    let bits = packed.words.y >> (16u * (index % 2u));
    let names = with_high_bits(bytes_of(packed.words.x), bits, vec4(0u, 3u, 6u, 9u), 3u);
    let scales = odd_multiples(vec2((bits >> 12u) & 7u), 0.125 * half_of(packed.words.z, index / 8u));
    return symmetric(iq1_quants(names, vec4((bits & 0x8000u) != 0u)), scales);
}
