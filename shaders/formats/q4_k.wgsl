// Per 256 weights: eight vectors of nibbles and four words. The first word is two halves, the
// units of the scales and of the offsets. The other three hold twelve bits per group, end to end:
// a 6-bit scale, then a 6-bit offset.
#import quantised

const HAS_OFFSET = true;

fn load_group(row: u32, index: u32) -> Group {
    let nibbles = load_vector(row, index);
    let header = index / 8u * 4u;
    let units = unpack2x16float(load_word(row, header));

    let bit = 12u * (index % 8u);
    let first = load_word(row, header + 1u + bit / 32u);
    let last = load_word(row, header + 1u + (bit + 11u) / 32u);
    // Two shifts, because one of 32 would wrap to none.
    let bits = (first >> (bit % 32u)) | ((last << 1u) << (31u - bit % 32u));

    let factors = units * vec2(f32(bits & 63u), f32((bits >> 6u) & 63u));
    return Group(array(low_nibbles(nibbles), high_nibbles(nibbles)), vec2(factors.x), factors.y);
}
