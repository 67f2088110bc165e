// Per 32 weights: a vector of nibbles, and a half (the scale).
#import quantised

const HAS_OFFSET = false;

fn load_group(row: u32, index: u32) -> Group {
    let nibbles = load_vector(row, index);
    let quants = array(centred(low_nibbles(nibbles), 8u), centred(high_nibbles(nibbles), 8u));
    return Group(quants, vec2(load_half(row, index)), 0.0);
}
