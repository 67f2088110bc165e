// What the quantised formats share: each widens its quants to 32 signed bytes.

struct Group {
    quants: array<vec4<u32>, 2>,
    scales: vec2<f32>,
    offset: f32,
}

fn quad(group: Group, i: u32) -> vec4<f32> {
    let word = bitcast<i32>(group.quants[i / 4u][i % 4u]);
    return vec4<f32>((vec4(word) << vec4(24u, 16u, 8u, 0u)) >> vec4(24u));
}

// Byte j of a nibble vector holds weight j in its low half and weight j + 16 in its high half.
fn low_nibbles(vector: vec4<u32>) -> vec4<u32> {
    return vector & vec4(0x0f0f0f0fu);
}

fn high_nibbles(vector: vec4<u32>) -> vec4<u32> {
    return (vector >> vec4(4u)) & vec4(0x0f0f0f0fu);
}

// Subtracts `zero` from every byte, with no borrow between bytes.
fn centred(bytes: vec4<u32>, zero: u32) -> vec4<u32> {
    return (bytes + vec4((128u - zero) * 0x01010101u)) ^ vec4(0x80808080u);
}
