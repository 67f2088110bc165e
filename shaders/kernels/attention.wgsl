// Attention for decode. A workgroup takes one span of one token's positions, and HEADS query heads
// that share a KV head, so each key and value is read once for them all. A token with several
// spans leaves partial results for `merge.wgsl`.
//
// For the scores, a lane takes KEYS keys at a time. For the weighted sum, it takes one octet of
// every SLICES-th value; the slices are added up at the end.
#import main
#import attend

@group(0) @binding(7) var<storage, read_write> partials: array<f32>;

const COLUMNS = min(OCTETS, LANES);
const SLICES = LANES / COLUMNS;
const_assert SPAN_TOKENS % (KEYS * LANES) == 0u;

var<workgroup> peaks: array<atomic<u32>, HEADS>;
var<workgroup> weights: array<f32, HEADS * SPAN_TOKENS>;
// FXC cannot compile this as [lanes][8]. The padding spreads one lane's values over the banks.
const SUMS_STRIDE = LANES + 4u;
var<workgroup> slice_sums: array<f32, 8u * SUMS_STRIDE>; // [8][lanes]
var<workgroup> slice_totals: array<f32, LANES>;

// Leaves each position's weight in `weights`, and each head's largest score in `peaks`.
fn weigh(token: u32, first_head: u32, first: u32, count: u32, lane: u32) {
    if lane < HEADS {
        atomicStore(&peaks[lane], 0u);
    }
    workgroupBarrier();

    let kv_head = kv_head_of(first_head);
    var own_peaks: array<u32, HEADS>;
    for (var base = 0u; base < count; base += KEYS * LANES) {
        // Past the end, a lane takes the last key again.
        var places: array<vec2<u32>, KEYS>;
        #unroll k KEYS
        let position = first + min(base + k * LANES + lane, count - 1u);
        places[k] = vec2(token_page(token, position), position % PAGE_TOKENS);
        #end
        var products = array<array<f32, KEYS>, HEADS>();
        for (var octet = 0u; octet < OCTETS; octet++) {
            var loaded: array<Octet, KEYS>;
            #unroll k KEYS
            loaded[k] = load_key(places[k].x, kv_head, places[k].y, octet);
            #end
            #unroll h HEADS
            let query = load_query(token, first_head + h, octet);
            #unroll k KEYS
            products[h][k] += octet_dot(query, loaded[k]);
            #end
            #end
        }
        #unroll h HEADS
        #unroll k KEYS
        let score = score_of(products[h][k]);
        weights[h * SPAN_TOKENS + base + k * LANES + lane] = score;
        own_peaks[h] = max(own_peaks[h], order_of(bitcast<u32>(score)));
        #end
        #end
    }
    #unroll h HEADS
    atomicMax(&peaks[h], own_peaks[h]);
    #end
    workgroupBarrier();

    for (var h = 0u; h < HEADS; h++) {
        let peak = from_order(atomicLoad(&peaks[h]));
        for (var i = lane; i < count; i += LANES) {
            weights[h * SPAN_TOKENS + i] = exp(weights[h * SPAN_TOKENS + i] - peak);
        }
    }
    workgroupBarrier();
}

fn run(group: vec3<u32>, lane: u32) {
    let token = step.words[step.singles_at + group.y];
    let seen = visible_range(token);
    if group.z >= span_count(seen) {
        return;
    }
    let first = seen.x + group.z * SPAN_TOKENS;
    let count = min(SPAN_TOKENS, seen.y - first);
    let first_head = group.x * HEADS;
    let kv_head = kv_head_of(first_head);
    weigh(token, first_head, first, count, lane);

    // A literal slice lets the compiler see that all lanes load the same weights.
    let slice = select(lane / COLUMNS, 0u, COLUMNS == LANES);
    for (var first_octet = 0u; first_octet < OCTETS; first_octet += COLUMNS) {
        let octet = min(first_octet + lane % COLUMNS, OCTETS - 1u);
        var sums = array<Octet, HEADS>();
        var totals = array<f32, HEADS>();
        for (var i = slice; i < count; i += SLICES) {
            let value = load_value(token_page(token, first + i), kv_head, (first + i) % PAGE_TOKENS, octet);
            #unroll h HEADS
            let weight = weights[h * SPAN_TOKENS + i];
            totals[h] += weight;
            sums[h] = plus_scaled(sums[h], weight, value);
            #end
        }

        #unroll h HEADS
        #unroll i 4
        slice_sums[i * SUMS_STRIDE + lane] = sums[h].low[i];
        slice_sums[(4u + i) * SUMS_STRIDE + lane] = sums[h].high[i];
        #end
        slice_totals[lane] = totals[h];
        workgroupBarrier();
        let partial = partial_at(group.y, first_head + h, group.z);
        for (var i = lane; i < min(8u * COLUMNS, HEAD_SIZE - 8u * first_octet); i += LANES) {
            var sum = 0.0;
            var total = 0.0;
            for (var part = 0u; part < SLICES; part++) {
                sum += slice_sums[i % 8u * SUMS_STRIDE + COLUMNS * part + i / 8u];
                total += slice_totals[COLUMNS * part];
            }
            if span_count(seen) == 1u {
                output[token * heads.stride + (first_head + h) * HEAD_SIZE + 8u * first_octet + i] = sum / total;
            } else {
                partials[partial + 8u * first_octet + i] = sum;
                if i == 0u {
                    partials[partial + HEAD_SIZE] = from_order(atomicLoad(&peaks[h]));
                    partials[partial + HEAD_SIZE + 1u] = total;
                }
            }
        }
        workgroupBarrier();
        #end
    }
}
