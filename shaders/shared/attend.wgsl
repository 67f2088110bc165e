// The operands of attention, but for the cache.
#import floats
#import mask

@group(0) @binding(3) var<storage, read> queries: array<vec4<f32>>; // [tokens][heads][2 * OCTETS]
@group(0) @binding(6) var<storage, read_write> output: array<f32>; // [tokens][heads][HEAD_SIZE]

// Finite, because Metal's fast math may assume that infinities never occur.
const MASKED = -1e30;

fn kv_head_of(head: u32) -> u32 {
    return head / (heads.query_heads / heads.kv_heads);
}

fn load_query(token: u32, head: u32, octet: u32) -> Octet {
    let at = token * query_stride() + 2u * (head * OCTETS + octet);
    return Octet(queries[at], queries[at + 1u]);
}

fn plus_dot(sum: f32, a: Octet, b: Octet) -> f32 {
    return multiply_add(a.high, b.high, multiply_add(a.low, b.low, sum));
}

fn plus_scaled(sum: Octet, weight: f32, value: Octet) -> Octet {
    return Octet(fma(vec4(weight), value.low, sum.low), fma(vec4(weight), value.high, sum.high));
}

fn times(octet: Octet, factor: f32) -> Octet {
    return Octet(octet.low * factor, octet.high * factor);
}

fn score_of(product: f32) -> f32 {
    if heads.soft_cap > 0.0 {
        return soft_cap(product * heads.score_scale, heads.soft_cap);
    }
    return product * heads.score_scale;
}

fn store_octet(token: u32, head: u32, octet: u32, result: Octet) {
    let at = token * heads.stride + head * HEAD_SIZE + 8u * octet;
    #unroll i 8
    if HEAD_SIZE == 8u * OCTETS || 8u * octet + i < HEAD_SIZE {
        output[at + i] = select(result.low[i % 4u], result.high[i % 4u], i >= 4u);
    }
    #end
}

// Prefill takes up to FLASH_TOKENS consecutive tokens of one sequence: the first, and how many.
fn flash_tile(index: u32) -> vec2<u32> {
    return vec2(step.words[step.tiles_at + 2u * index], step.words[step.tiles_at + 2u * index + 1u]);
}
