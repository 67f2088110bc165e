// One layer's paged KV cache. Heads are stored in octets of eight values, padded with zeros.
// Within a page and a head, keys are [octet][position] and values are [position][octet]: either
// way, neighbouring lanes of the attention kernel load neighbouring octets.

struct Octet {
    low: vec4<f32>,
    high: vec4<f32>,
}

struct Heads {
    query_heads: u32,
    kv_heads: u32,
    // Of the input for RoPE, and of the output for attention.
    stride: u32,
    // RoPE turns `pairs` pairs in each head: neighbours, or one value from each half.
    pairs: u32,
    paired_by_halves: u32,
    score_scale: f32,
}

@group(0) @binding(0) var<uniform> heads: Heads;

const OCTETS = (HEAD_SIZE + 7u) / 8u;

// In quads. Like every value, the queries of a token are padded to a multiple of 32.
fn query_stride() -> u32 {
    return (heads.query_heads * OCTETS + 3u) / 4u * 8u;
}

fn key_index(page: u32, head: u32, slot: u32, octet: u32) -> u32 {
    return ((page * heads.kv_heads + head) * OCTETS + octet) * PAGE_TOKENS + slot;
}

fn value_index(page: u32, head: u32, slot: u32, octet: u32) -> u32 {
    return ((page * heads.kv_heads + head) * PAGE_TOKENS + slot) * OCTETS + octet;
}

#if WIDE_CACHE
alias Stored = Octet;

fn to_stored(octet: Octet) -> Stored {
    return octet;
}

fn from_stored(stored: Stored) -> Octet {
    return stored;
}
#else
#import narrow

alias Stored = vec4<u32>;

fn to_stored(octet: Octet) -> Stored {
    check_f16_range(octet.low);
    check_f16_range(octet.high);
    let low = round_to_f16(octet.low);
    let high = round_to_f16(octet.high);
    return vec4(pack2x16float(low.xy), pack2x16float(low.zw), pack2x16float(high.xy), pack2x16float(high.zw));
}

fn from_stored(stored: Stored) -> Octet {
    return Octet(
        vec4(unpack2x16float(stored.x), unpack2x16float(stored.y)),
        vec4(unpack2x16float(stored.z), unpack2x16float(stored.w)),
    );
}
#end
