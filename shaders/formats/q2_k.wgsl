// Per 256 weights: four vectors of 2-bit quants and five words. The first word is two halves, the
// units of the scales and of the offsets. Then each sixteen weights have a byte: a 4-bit scale and offset.
#import quantised

const HAS_OFFSET = true;
const VECTOR_BITS = 2u;

fn load_group(row: u32, index: u32) -> Group {
    let header = index / 8u * 5u;
    let units = unpack2x16float(load_word(row, header));
    let bits = vec4(load_word(row, header + 1u + index % 8u / 2u) >> (16u * (index % 2u)));
    let parts = vec4<f32>((bits >> vec4(0u, 8u, 4u, 12u)) & vec4(15u));
    return Group(crumbs(row, index), units.x * parts.xy, units.y * parts.zw);
}
