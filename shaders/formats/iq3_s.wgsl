// Per 256 weights: twenty-seven words, and a half (the unit of the scales). Each group has two words of eight names,
// and one of signs. Then two words have the names' ninth bits, and the last has a nibble, the scale, for each group.
#import codebook

const MIDDLE = 0u;
const HAS_TWO_SCALES = false;

fn fetch(row: u32, index: u32) -> Packed {
    let first = index / 8u * 27u;
    let at = first + 3u * (index % 8u);
    let own = vec4(load_word(row, at), load_word(row, at + 1u), load_word(row, at + 2u), 0u);
    let others = vec2(load_word(row, first + 24u + index % 8u / 4u), load_word(row, first + 26u));
    return Packed(own, vec4(0u), vec4(others, load_halves(row, index / 8u), 0u));
}

fn unpack(packed: Packed, index: u32) -> Group {
    let ninths = packed.words.x >> (8u * (index % 4u));
    let first = entries(with_high_bits(bytes_of(packed.low.x), ninths, vec4(0u, 1u, 2u, 3u), 1u));
    let second = entries(with_high_bits(bytes_of(packed.low.y), ninths, vec4(4u, 5u, 6u, 7u), 1u));
    let field = (packed.words.y >> (4u * (index % 8u))) & 15u;
    let scales = odd_multiples(vec2(field), half_of(packed.words.z, index / 8u));
    return symmetric(with_signs(array(first, second), packed.low.z), scales);
}
