// Attention for prefill, with an online softmax, a page of the cache at a time. A workgroup takes
// one head of a tile of tokens, so each key and value is read once for them all.
//
// Lanes form bands of COLUMNS, and a band takes four tokens. For the scores, a lane takes every
// COLUMNS-th key. For the weighted sum, it takes every COLUMNS-th octet of each value.
#import main
#import attend
#import cached

// A larger head has more lanes, since its sums would not fit their registers.
#if (OCTETS - 1) / 16
const COLUMNS = 32u;
#else
const COLUMNS = 16u;
#end
const KEYS = PAGE_TOKENS / COLUMNS;
const OCTETS_EACH = (OCTETS + COLUMNS - 1u) / COLUMNS;
const BANDS = FLASH_TOKENS / 4u;

var<workgroup> peaks: array<atomic<u32>, FLASH_TOKENS>;
// What each token sees. It is read for every page, to spare the registers.
var<workgroup> ranges: array<vec2<u32>, FLASH_TOKENS>;
var<workgroup> weights: array<vec4<f32>, PAGE_TOKENS * BANDS>; // [keys][bands]

const LANES = COLUMNS * BANDS;

fn run(group: vec3<u32>, lane: u32) {
    let tile = flash_tile(group.y);
    let column = lane % COLUMNS;
    let band = lane / COLUMNS;
    let kv_head = kv_head_of(group.x);
    let tokens = tile.x + min(4u * band + vec4(0u, 1u, 2u, 3u), vec4(tile.y - 1u));
    if lane < FLASH_TOKENS {
        atomicStore(&peaks[lane], order_of(bitcast<u32>(f32(MASKED))));
        ranges[lane] = visible_range(tile.x + min(lane, tile.y - 1u));
    }
    workgroupBarrier();

    var sums: array<array<Octet, 4>, OCTETS_EACH>;
    var peak = vec4(MASKED);
    var total = vec4(0.0);
    let end = visible_range(tile.x + tile.y - 1u).y;
    for (var first = visible_range(tile.x).x / PAGE_TOKENS * PAGE_TOKENS; first < end; first += PAGE_TOKENS) {
        let cells = cell_of(token_page(tile.x, first), kv_head, 0u);
        let count = min(PAGE_TOKENS, end - first);

        var scores = array<vec4<f32>, KEYS>(); // [keys][tokens]
        for (var octet = 0u; octet < OCTETS; octet++) {
            var loaded: array<Octet, KEYS>;
            #unroll k KEYS
            loaded[k] = widened(fetch_key(cells + min(k * COLUMNS + column, count - 1u), octet));
            #end
            #unroll t 4
            let query = load_query(tokens[t], group.x, octet);
            #unroll k KEYS
            scores[k][t] = plus_dot(scores[k][t], query, loaded[k]);
            #end
            #end
        }
        var firsts: vec4<u32>;
        var ends: vec4<u32>;
        #unroll t 4
        firsts[t] = ranges[4u * band + t].x;
        ends[t] = ranges[4u * band + t].y;
        #end
        var own_peak = peak;
        #unroll k KEYS
        let position = vec4(first + k * COLUMNS + column);
        var capped = vec4(score_of(scores[k].x), score_of(scores[k].y), score_of(scores[k].z), score_of(scores[k].w));
#if BIASED
        #unroll t 4
        capped[t] += bias_of(group.x, tokens[t], position.x);
        #end
#end
        scores[k] = select(vec4(MASKED), capped, (position >= firsts) & (position < ends));
        own_peak = max(own_peak, scores[k]);
        #end
        #unroll t 4
        atomicMax(&peaks[4u * band + t], order_of(bitcast<u32>(own_peak[t])));
        #end
        workgroupBarrier();

        let earlier = peak;
        #unroll t 4
        peak[t] = from_order(atomicLoad(&peaks[4u * band + t]));
        #end
        #unroll k KEYS
        weights[(k * COLUMNS + column) * BANDS + band] = select(exp(scores[k] - peak), vec4(0.0), scores[k] == vec4(MASKED));
        #end
        workgroupBarrier();

        let fade = exp(earlier - peak);
        total *= fade;
        #unroll o OCTETS_EACH
        #unroll t 4
        sums[o][t] = times(sums[o][t], fade[t]);
        #end
        #end
        for (var slot = 0u; slot < count; slot++) {
            let weight = weights[slot * BANDS + band];
            total += weight;
            #unroll o OCTETS_EACH
            let value = widened(fetch_value(cells + slot, min(o * COLUMNS + column, OCTETS - 1u)));
            #unroll t 4
            sums[o][t] = plus_scaled(sums[o][t], weight[t], value);
            #end
            #end
        }
    }

#if BIASED
    #unroll t 4
    total[t] += sink_weight(group.x, peak[t]);
    #end
#end
    #unroll o OCTETS_EACH
    #unroll t 4
    if o * COLUMNS + column < OCTETS && 4u * band + t < tile.y {
        store_octet(tokens[t], group.x, o * COLUMNS + column, times(sums[o][t], 1.0 / total[t]));
    }
    #end
    #end
}
