// Per 256 weights: four vectors of 2-bit quants and five words. The first word is two halves, the
// units of the scales and of the offsets. Then each sixteen weights have a byte: a 4-bit scale and offset.
#import quantised

const MIDDLE = 2u;
const HAS_MINIMUM = true;
const HAS_TWO_SCALES = true;
const VECTOR_BITS = 2u;

fn fetch(row: u32, index: u32) -> Packed {
    let header = index / 8u * 5u;
    let factors = load_word(row, header + 1u + index % 8u / 2u);
    return Packed(load_vector(row, index / 2u), vec4(0u), vec4(load_word(row, header), factors, 0u, 0u));
}

fn unpack(packed: Packed, index: u32) -> Group {
    let units = unpack2x16float(packed.words.x);
    let bits = vec4(packed.words.y >> (16u * (index % 2u)));
    let parts = vec4<f32>((bits >> vec4(0u, 8u, 4u, 12u)) & vec4(15u));
    return Group(crumbs(packed.low, index), units.x * parts.xy, units.y * parts.zw);
}
