// Per 256 weights: eight vectors of nibbles that name levels, and two words. The first is a half
// (the unit of the scales) and the top two bits of each group's scale, plus 32. The second has the rest.
#import levels

const HAS_OFFSET = false;
const VECTOR_BITS = 4u;

fn load_group(row: u32, index: u32) -> Group {
    let part = index % 8u;
    let head = load_word(row, index / 8u * 2u);
    let low = load_word(row, index / 8u * 2u + 1u) >> (4u * part);
    let scale = f32((low & 15u) | (((head >> (16u + 2u * part)) & 3u) << 4u)) - 32.0;
    return Group(levels(row, index), vec2(scale * unpack2x16float(head).x), vec2(0.0));
}
