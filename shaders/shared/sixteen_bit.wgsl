// What F16 and BF16 share. Each supplies `widen`, from a word to its two weights.

const HAS_OFFSET = false;
const VECTOR_BITS = 16u;

struct Group {
    vectors: array<vec4<u32>, 4>,
    scales: vec2<f32>,
    offsets: vec2<f32>,
}

alias Packed = Group;

fn fetch(row: u32, index: u32) -> Packed {
    var vectors: array<vec4<u32>, 4>;
    #unroll i 4
    vectors[i] = load_vector(row, 4u * index + i);
    #end
    return Group(vectors, vec2(1.0), vec2(0.0));
}

fn unpack(packed: Packed, index: u32) -> Group {
    return packed;
}

fn quad(group: Group, i: u32) -> vec4<f32> {
    let vector = group.vectors[i / 2u];
    let words = select(vector.xy, vector.zw, i % 2u == 1u);
    return vec4(widen(words.x), widen(words.y));
}
