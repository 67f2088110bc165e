// One layer's paged KV cache. Heads are stored in octets of eight values, padded with zeros to whole pairs of them.
// Within a page and a head, keys are [pair][position][octet] and values are [position][octet]. Either way,
// neighbouring lanes load neighbouring bytes, and a cooperative matrix can be loaded as it lies.
#import step

struct Octet {
    low: vec4<f32>,
    high: vec4<f32>,
}

struct Heads {
    query_heads: u32,
    kv_heads: u32,
    // Of the input for RoPE, and of the output for attention.
    stride: u32,
    // RoPE turns `pairs` pairs in each head, neighbours or one value from each half, and scales them.
    pairs: u32,
    paired_by_halves: u32,
    magnitude: f32,
    // Of the RMS norm of the first `normed_heads` of the queries, keys and values. Zero if none has one.
    epsilon: f32,
    normed_heads: u32,
    score_scale: f32,
    // Zero if scores are not capped.
    soft_cap: f32,
    // How many positions a token sees up to its own, and how many after it.
    window: u32,
    ahead: u32,
    // The farthest distance that has a bias of its own. Zero if scores have none.
    reach: u32,
    // The room for decoded tokens in the partial results.
    max_singles: u32,
    cache_group: u32,
    // A query is scaled by one plus `growth` times the logarithm of the number of its `period` of positions.
    growth: f32,
    period: u32,
}

@group(0) @binding(0) var<uniform> heads: Heads;

fn token_page(token: u32, position: u32) -> u32 {
    return page_in(heads.cache_group, token, position);
}

// In quads. Like every value, the queries of a token are padded to a multiple of 32.
fn query_stride() -> u32 {
    return (heads.query_heads * OCTETS + 3u) / 4u * 8u;
}

// A cell is one position of one head. A page has a sheet of them for each head.
fn cell_of(page: u32, head: u32, slot: u32) -> u32 {
    return (page * heads.kv_heads + head) * PAGE_TOKENS + slot;
}

// Where an octet of a key or of a value is. With `block_scale_at`, where its scale is.
fn key_at(cell: u32, octet: u32) -> u32 {
    return cell / PAGE_TOKENS * SHEET + ((octet / 2u * PAGE_TOKENS + cell % PAGE_TOKENS) * 2u + octet % 2u) * OCTET_ITEMS;
}

fn value_at(cell: u32, octet: u32) -> u32 {
    return cell / PAGE_TOKENS * (SHEET - PAGE_TOKENS * OCTETS * OCTET_ITEMS) + (cell * OCTETS + octet) * OCTET_ITEMS;
}

#if CACHE_Q8
// Signed bytes. After a page's octets of one head come their f32 scales, one for every four.
alias Stored = u32;
const OCTET_ITEMS = 2u;
const BLOCKS = (OCTETS + 3u) / 4u;
const SHEET = PAGE_TOKENS * (2u * OCTETS + BLOCKS);

fn block_scale_at(cell: u32, octet: u32) -> u32 {
    return cell / PAGE_TOKENS * SHEET + (2u * OCTETS + octet / 4u) * PAGE_TOKENS + cell % PAGE_TOKENS;
}
#else
const OCTET_ITEMS = 1u;
const SHEET = PAGE_TOKENS * OCTETS;

#if CACHE_F32
alias Stored = Octet;
#else
alias Stored = vec4<u32>;
#end
#end
