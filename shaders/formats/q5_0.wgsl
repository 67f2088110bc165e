// Per 32 weights: a vector of nibbles, a word of fifth bits, and a half (the scale).
// The fifth bit of weight 4i + j is bit i of the word's byte j.
#import quantised

const HAS_OFFSET = false;

fn load_group(row: u32, index: u32) -> Group {
    let nibbles = load_vector(row, index);
    let fifths = vec4(load_word(row, index));
    let low = low_nibbles(nibbles) | ((fifths << vec4(4u, 3u, 2u, 1u)) & vec4(0x10101010u));
    let high = high_nibbles(nibbles) | ((fifths >> vec4(0u, 1u, 2u, 3u)) & vec4(0x10101010u));
    return Group(array(centred(low, 16u), centred(high, 16u)), vec2(load_half(row, index)), 0.0);
}
