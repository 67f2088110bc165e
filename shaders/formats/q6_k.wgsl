// Per 256 weights: eight vectors of nibbles, twenty words, and a half (the unit of the scales).
// Sixteen of the words hold the top two bits of sixteen weights each, those of weight 4i + j in
// bits 2i and 2i + 1 of byte j. The last four hold a signed byte, the scale, per sixteen weights.
#import quantised

const HAS_OFFSET = false;
const VECTOR_BITS = 4u;

fn top_bits(word: u32) -> vec4<u32> {
    return vec4(word << 4u, word << 2u, word, word >> 2u) & vec4(0x30303030u);
}

fn load_group(row: u32, index: u32) -> Group {
    let quants = nibbles(row, index);
    let block = index / 8u;
    let part = index % 8u;
    let low = quants[0] | top_bits(load_word(row, 20u * block + 2u * part));
    let high = quants[1] | top_bits(load_word(row, 20u * block + 2u * part + 1u));

    let bytes = bitcast<i32>(load_word(row, 20u * block + 16u + part / 2u) >> (16u * (part % 2u)));
    let scales = vec2<f32>((vec2(bytes) << vec2(24u, 16u)) >> vec2(24u)) * load_half(row, block);
    return Group(centred(array(low, high), 32u), scales, vec2(0.0));
}
