// Per 256 weights: eight vectors of nibbles, twenty words, and a half (the unit of the scales).
// Sixteen of the words hold the top two bits of sixteen weights each, those of weight 4i + j in
// bits 2i and 2i + 1 of byte j. The last four hold a signed byte, the scale, per sixteen weights.
#import quantised

const MIDDLE = 32u;
const HAS_MINIMUM = false;
const HAS_TWO_SCALES = true;
const VECTOR_BITS = 4u;

fn top_bits(word: u32) -> vec4<u32> {
    return vec4(word << 4u, word << 2u, word, word >> 2u) & vec4(0x30303030u);
}

fn fetch(row: u32, index: u32) -> Packed {
    let block = index / 8u;
    let part = index % 8u;
    let tops = vec2(load_word(row, 20u * block + 2u * part), load_word(row, 20u * block + 2u * part + 1u));
    let scales = vec2(load_word(row, 20u * block + 16u + part / 2u), load_halves(row, block));
    return Packed(load_vector(row, index), vec4(0u), vec4(tops, scales));
}

fn unpack(packed: Packed, index: u32) -> Group {
    let quants = nibbles(packed.low);
    let bytes = bitcast<i32>(packed.words.z >> (16u * (index % 2u)));
    let scales = vec2<f32>((vec2(bytes) << vec2(24u, 16u)) >> vec2(24u)) * half_of(packed.words.w, index / 8u);
    return symmetric(array(quants[0] | top_bits(packed.words.x), quants[1] | top_bits(packed.words.y)), scales);
}
