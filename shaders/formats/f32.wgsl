const HAS_OFFSET = false;
const VECTOR_BITS = 32u;

struct Group {
    vectors: array<vec4<u32>, 8>,
    scales: vec2<f32>,
    offsets: vec2<f32>,
}

alias Packed = Group;

fn fetch(row: u32, index: u32) -> Packed {
    var vectors: array<vec4<u32>, 8>;
    #unroll i 8
    vectors[i] = load_vector(row, 8u * index + i);
    #end
    return Group(vectors, vec2(1.0), vec2(0.0));
}

fn unpack(packed: Packed, index: u32) -> Group {
    return packed;
}

fn quad(group: Group, i: u32) -> vec4<f32> {
    return bitcast<vec4<f32>>(group.vectors[i]);
}
