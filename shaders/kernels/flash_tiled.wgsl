// Attention for prefill, with an online softmax, a page of the cache at a time. A workgroup takes
// one head of a tile of tokens, so each key and value is read once for them all.
//
// Lanes form bands of COLUMNS, and a band takes four tokens. For the scores, a lane takes every
// COLUMNS-th key. For the weighted sum, it takes every COLUMNS-th octet of each value.
#import main
#import attend

const COLUMNS = 16u;
const BANDS = FLASH_TOKENS / 4u;
const_assert PAGE_TOKENS == 4u * COLUMNS;

var<workgroup> peaks: array<atomic<u32>, FLASH_TOKENS>;
var<workgroup> weights: array<vec4<f32>, PAGE_TOKENS * BANDS>; // [keys][bands]

const LANES = COLUMNS * BANDS;

fn run(group: vec3<u32>, lane: u32) {
    let tile = flash_tile(group.y);
    let column = lane % COLUMNS;
    let band = lane / COLUMNS;
    let kv_head = kv_head_of(group.x);
    let tokens = tile.x + min(4u * band + vec4(0u, 1u, 2u, 3u), vec4(tile.y - 1u));
    var firsts: vec4<u32>;
    var ends: vec4<u32>;
    #unroll t 4
    firsts[t] = visible_range(tokens[t]).x;
    ends[t] = visible_range(tokens[t]).y;
    #end
    if lane < FLASH_TOKENS {
        atomicStore(&peaks[lane], order_of(bitcast<u32>(f32(MASKED))));
    }
    workgroupBarrier();

    var sums: array<array<Octet, 4>, OCTETS_BY_16>;
    var peak = vec4(MASKED);
    var total = vec4(0.0);
    let end = visible_range(tile.x + tile.y - 1u).y;
    for (var first = visible_range(tile.x).x / PAGE_TOKENS * PAGE_TOKENS; first < end; first += PAGE_TOKENS) {
        let page = token_page(tile.x, first);
        let count = min(PAGE_TOKENS, end - first);

        var scores = array<vec4<f32>, 4>(); // [keys][tokens]
        for (var octet = 0u; octet < OCTETS; octet++) {
            var query: array<Octet, 4>;
            #unroll t 4
            query[t] = load_query(tokens[t], group.x, octet);
            #end
            #unroll k 4
            let key = load_key(page, kv_head, min(k * COLUMNS + column, count - 1u), octet);
            #unroll t 4
            scores[k][t] += octet_dot(query[t], key);
            #end
            #end
        }
        var own_peak = peak;
        #unroll k 4
        let position = vec4(first + k * COLUMNS + column);
        let capped = vec4(score_of(scores[k].x), score_of(scores[k].y), score_of(scores[k].z), score_of(scores[k].w));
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
        #unroll k 4
        weights[(k * COLUMNS + column) * BANDS + band] = select(exp(scores[k] - peak), vec4(0.0), scores[k] == vec4(MASKED));
        #end
        workgroupBarrier();

        let fade = exp(earlier - peak);
        total *= fade;
        #unroll o OCTETS_BY_16
        #unroll t 4
        sums[o][t] = times(sums[o][t], fade[t]);
        #end
        #end
        for (var slot = 0u; slot < count; slot++) {
            let weight = weights[slot * BANDS + band];
            total += weight;
            #unroll o OCTETS_BY_16
            let value = load_value(page, kv_head, slot, min(o * COLUMNS + column, OCTETS - 1u));
            #unroll t 4
            sums[o][t] = plus_scaled(sums[o][t], weight[t], value);
            #end
            #end
        }
    }

    #unroll o OCTETS_BY_16
    #unroll t 4
    if o * COLUMNS + column < OCTETS && 4u * band + t < tile.y {
        store_octet(tokens[t], group.x, o * COLUMNS + column, times(sums[o][t], 1.0 / total[t]));
    }
    #end
    #end
}
