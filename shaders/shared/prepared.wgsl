// Where `prepare.wgsl` leaves a product's input, in pieces of 16 bytes. Vectors alternate in bands, so that a
// tile's part of them is in one place.

// Sixteen values as f16 take two pieces. Each four are in the order of `half_quads`.
fn halves_at(vector: u32, groups: u32, sixteen: u32) -> u32 {
    return ((vector / BAND * 2u * groups + sixteen) * BAND + vector % BAND) * 2u;
}

// A group as int8 takes three, a band apart: two of quants, and one of floats. Those are its scale, and the sum of
// each half of its rounded values, and of both.
fn bytes_at(vector: u32, groups: u32, index: u32) -> u32 {
    return (vector / BAND * groups + index) * 3u * BAND + vector % BAND;
}
