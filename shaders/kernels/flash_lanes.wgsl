// Attention for prefill, with an online softmax. A lane takes one head of one token, and all lanes
// read the same key and value. With no barrier, this suits adapters that run on a CPU.
#import main
#import attend
#import cached

const LANES = FLASH_TOKENS;

fn run(group: vec3<u32>, lane: u32) {
    let tile = flash_tile(group.y);
    let token = tile.x + min(lane, tile.y - 1u);
    let seen = visible_range(token);
    let kv_head = kv_head_of(group.x);

    var query: array<Octet, OCTETS>;
    #unroll octet OCTETS
    query[octet] = load_query(token, group.x, octet);
    #end

    var sums: array<Octet, OCTETS>;
    var peak = MASKED;
    var total = 0.0;
    let end = visible_range(tile.x + tile.y - 1u).y;
    for (var position = visible_range(tile.x).x; position < end; position++) {
        let cell = cell_of(token_page(tile.x, position), kv_head, position % PAGE_TOKENS);
        var product = 0.0;
        #unroll octet OCTETS
        product += plus_dot(0.0, query[octet], widened(fetch_key(cell, octet)));
        #end

        let is_seen = (position >= seen.x) & (position < seen.y);
#if BIASED
        let score = select(MASKED, score_of(product) + bias_of(group.x, token, position), is_seen);
#else
        let score = select(MASKED, score_of(product), is_seen);
#end
        let higher = max(peak, score);
        let fade = exp(peak - higher);
        let weight = select(0.0, exp(score - higher), is_seen);
        peak = higher;
        total = total * fade + weight;
        #unroll octet OCTETS
        sums[octet] = plus_scaled(times(sums[octet], fade), weight, widened(fetch_value(cell, octet)));
        #end
    }

#if BIASED
    total += sink_weight(group.x, peak);
#end
    if lane < tile.y {
        #unroll octet OCTETS
        store_octet(token, group.x, octet, times(sums[octet], 1.0 / total));
        #end
    }
}
