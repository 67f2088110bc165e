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

#if BIASED
// A head with no sink has MASKED.
@group(0) @binding(BIASES_BINDING) var<storage, read> biases: array<f32>; // [heads][sink, each distance from -reach to reach]

// A score that takes part in the softmax, and has no value.
fn sink_of(head: u32) -> f32 {
    return biases[head * (2u * heads.reach + 2u)];
}

// Beside a score of `peak`. The limit keeps `exp` finite.
fn sink_weight(head: u32, peak: f32) -> f32 {
    return exp(min(sink_of(head) - peak, 80.0));
}

fn bias_of(head: u32, token: u32, position: u32) -> f32 {
    if heads.reach == 0u {
        return 0.0;
    }
    let own = token_position(token);
    return biases[head * (2u * heads.reach + 2u) + 1u + clamp(position + heads.reach, own, own + 2u * heads.reach) - own];
}
#end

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
