// Per 256 weights: fourteen words. Each group has a word of four names. Four more have a nibble for each name: three
// more of its bits, and its shift's sign. The last two are four times sixteen bits: four 3-bit scales, each for sixteen
// weights, and a nibble of a half (eight times the unit of the scales).
#import codebook

const MIDDLE = 16u;
const HAS_TWO_SCALES = true;

fn fetch(row: u32, index: u32) -> Packed {
    let first = index / 8u * 14u;
    let own = vec2(load_word(row, first + index % 8u), load_word(row, first + 8u + index % 8u / 2u));
    return Packed(vec4(0u), vec4(0u), vec4(own, load_word(row, first + 12u), load_word(row, first + 13u)));
}

fn unpack(packed: Packed, index: u32) -> Group {
    let bits = packed.words.y >> (16u * (index % 2u));
    let names = with_high_bits(bytes_of(packed.words.x), bits, vec4(0u, 4u, 8u, 12u), 3u);
    let are_lowered = (vec4(bits) & vec4(0x8u, 0x80u, 0x800u, 0x8000u)) != vec4(0u);
    let tops = ((packed.words.z >> 12u) & 0x000f000fu) | ((packed.words.w >> 4u) & 0x0f000f00u);
    let unit = 0.125 * unpack2x16float(tops | (tops >> 12u)).x;
    let both = select(packed.words.z, packed.words.w, index % 8u >= 4u) >> (8u * (index & 2u) + 6u * (index % 2u));
    return symmetric(iq1_quants(names, are_lowered), odd_multiples((vec2(both) >> vec2(0u, 3u)) & vec2(7u), unit));
}
