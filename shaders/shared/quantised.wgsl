// What the quantised formats share: each widens its quants to 32 bytes.
//
// A format names the MIDDLE of its quants' range, which is zero if they are signed. Unless it HAS_MINIMUM, that
// quant stands for a weight of zero. Unless it HAS_TWO_SCALES, both halves of a group have the same factors.

const HAS_OFFSET = MIDDLE != 0u;

// A format uses as much of this as it needs.
struct Packed {
    low: vec4<u32>,
    high: vec4<u32>,
    words: vec4<u32>,
}

struct Group {
    quants: array<vec4<u32>, 2>,
    scales: vec2<f32>,
    offsets: vec2<f32>,
}

fn symmetric(quants: array<vec4<u32>, 2>, scales: vec2<f32>) -> Group {
    return Group(quants, scales, f32(MIDDLE) * scales);
}

fn quad(group: Group, i: u32) -> vec4<f32> {
    let word = group.quants[i / 4u][i % 4u];
    if HAS_OFFSET {
        return vec4<f32>((vec4(word) >> vec4(0u, 8u, 16u, 24u)) & vec4(255u));
    }
    return vec4<f32>((vec4(bitcast<i32>(word)) << vec4(24u, 16u, 8u, 0u)) >> vec4(24u));
}

// Byte j of a nibble vector holds weight j in its low half and weight j + 16 in its high half.
fn nibbles(vector: vec4<u32>) -> array<vec4<u32>, 2> {
    return array(vector & vec4(0x0f0f0f0fu), (vector >> vec4(4u)) & vec4(0x0f0f0f0fu));
}

// Adds one more bit to each quant, at place `bit`. That of weight 4i + j is bit i of the word's byte j.
fn with_top_bits(quants: array<vec4<u32>, 2>, word: u32, bit: u32) -> array<vec4<u32>, 2> {
    let low = (vec4(word) >> vec4(0u, 1u, 2u, 3u)) & vec4(0x01010101u);
    let high = (vec4(word) >> vec4(4u, 5u, 6u, 7u)) & vec4(0x01010101u);
    return array(quants[0] | (low << vec4(bit)), quants[1] | (high << vec4(bit)));
}

// Two groups of 2-bit quants share a vector. From its low end, byte j holds weights j and j + 16
// of the first, and then those of the second.
fn crumbs(both: vec4<u32>, index: u32) -> array<vec4<u32>, 2> {
    let vector = both >> vec4(4u * (index % 2u));
    return array(vector & vec4(0x03030303u), (vector >> vec4(2u)) & vec4(0x03030303u));
}

// Three words hold twelve bits for each of a block's eight groups, end to end: two 6-bit factors.
// These are the words that a group's bits start and end in.
fn fetch_factors(row: u32, first_word: u32, index: u32) -> vec2<u32> {
    let bit = 12u * (index % 8u);
    return vec2(load_word(row, first_word + bit / 32u), load_word(row, first_word + (bit + 11u) / 32u));
}

fn six_bit_factors(words: vec2<u32>, index: u32) -> vec2<f32> {
    let bit = 12u * (index % 8u) % 32u;
    // Two shifts, because one of 32 would wrap to none.
    let bits = (words.x >> bit) | ((words.y << 1u) << (31u - bit));
    return vec2(f32(bits & 63u), f32((bits >> 6u) & 63u));
}
