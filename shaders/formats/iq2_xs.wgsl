// Per 256 weights: eighteen words, and a half (eight times the unit of the scales). Each group has a word of four
// names, and one of signs, which hide the names' ninth bits. The last two have a nibble, the scale, per sixteen weights.
#import codebook

const MIDDLE = 0u;
const HAS_TWO_SCALES = true;

fn fetch(row: u32, index: u32) -> Packed {
    let first = index / 8u * 18u;
    let part = index % 8u;
    let own = vec2(load_word(row, first + 2u * part), load_word(row, first + 2u * part + 1u));
    return Packed(vec4(0u), vec4(0u), vec4(own, load_word(row, first + 16u + part / 4u), load_halves(row, index / 8u)));
}

fn unpack(packed: Packed, index: u32) -> Group {
    let parts = signs_and_nibble(packed.words.y);
    let names = with_high_bits(bytes_of(packed.words.x), parts.y, vec4(0u, 1u, 2u, 3u), 1u);
    let fields = (vec2(packed.words.z >> (8u * (index % 4u))) >> vec2(0u, 4u)) & vec2(15u);
    let scales = odd_multiples(fields, 0.125 * half_of(packed.words.w, index / 8u));
    return symmetric(with_signs(iq2_magnitudes(names), parts.x), scales);
}
