// Per 256 weights: eight vectors of nibbles that name levels, and two words. The first is a half
// (the unit of the scales) and the top two bits of each group's scale, plus 32. The second has the rest.
#import levels

const MIDDLE = 0u;
const HAS_MINIMUM = false;
const HAS_TWO_SCALES = false;
const VECTOR_BITS = 4u;

fn fetch(row: u32, index: u32) -> Packed {
    let header = index / 8u * 2u;
    return Packed(load_vector(row, index), vec4(0u), vec4(load_word(row, header), load_word(row, header + 1u), 0u, 0u));
}

fn unpack(packed: Packed, index: u32) -> Group {
    let part = index % 8u;
    let head = packed.words.x;
    let scale = f32(((packed.words.y >> (4u * part)) & 15u) | (((head >> (16u + 2u * part)) & 3u) << 4u)) - 32.0;
    return symmetric(levels(packed.low), vec2(scale * unpack2x16float(head).x));
}
