// Attention for decode. A workgroup takes one span of one token's positions, and HEADS query heads
// that share a KV head, so each key and value is read once for them all. A token with several
// spans leaves partial results for `merge.wgsl`.
//
// For the scores, a lane takes KEYS keys at a time. For the weighted sum, it takes one octet of
// a slice of the values; the slices are added up at the end. Either way it asks for AHEAD octets
// before it waits for any.
#import main
#import attend
#import cached

@group(0) @binding(7) var<storage, read_write> partials: array<f32>;

const COLUMNS = min(OCTETS, LANES);
// A power of two, so that whole turns fill a span.
const SLICES = min(1u << firstLeadingBit(LANES / COLUMNS), MAX_SPAN_TOKENS / AHEAD);
const TURN = max(KEYS * LANES, AHEAD * SLICES);
const_assert MAX_SPAN_TOKENS % TURN == 0u;
// Queries are staged if they fit, but not on a software adapter, which loads them as fast from where they are.
const QUERY_QUADS = 2u * HEADS * OCTETS;
const STAGES_QUERIES = QUERY_QUADS <= 256u && AWAITS_LANES != 0u;

var<workgroup> peaks: array<atomic<u32>, HEADS>;
var<workgroup> cells: array<u32, MAX_SPAN_TOKENS>;
var<workgroup> weights: array<f32, HEADS * MAX_SPAN_TOKENS>;
// First the queries, and then half of each lane's sums at a time. Workgroup memory sets this kernel's occupancy.
var<workgroup> quads: array<vec4<f32>, max(LANES, select(0u, QUERY_QUADS, STAGES_QUERIES))>;
var<workgroup> slice_totals: array<f32, LANES>;

fn query_octet(token: u32, first_head: u32, h: u32, octet: u32) -> Octet {
    if STAGES_QUERIES {
        let at = 2u * (h * OCTETS + octet);
        return Octet(quads[at], quads[at + 1u]);
    }
    return load_query(token, first_head + h, octet);
}

// Leaves each position's weight in `weights`, and each head's largest score in `peaks`. Past the end, and up to
// a whole turn, `cells` names the last position again, with a weight of zero.
fn weigh(token: u32, first_head: u32, first: u32, count: u32, lane: u32) {
    let padded = (count + TURN - 1u) / TURN * TURN;
    for (var i = lane; i < padded; i += LANES) {
        let position = first + min(i, count - 1u);
        cells[i] = cell_of(token_page(token, position), kv_head_of(first_head), position % PAGE_TOKENS);
    }
    if STAGES_QUERIES {
        for (var i = lane; i < QUERY_QUADS; i += LANES) {
            quads[i] = queries[token * query_stride() + 2u * first_head * OCTETS + i];
        }
    }
    if lane < HEADS {
        atomicStore(&peaks[lane], 0u);
#if BIASED
        if first == visible_range(token).x {
            atomicStore(&peaks[lane], order_of(bitcast<u32>(sink_of(first_head + lane))));
        }
#end
    }
    workgroupBarrier();

    var own_peaks: array<u32, HEADS>;
    for (var base = 0u; base < count; base += KEYS * LANES) {
        if AWAITS_LANES != 0u && base + lane >= count {
            break;
        }
        var own: array<u32, KEYS>;
        #unroll k KEYS
        own[k] = cells[base + k * LANES + lane];
        #end
        var products = array<array<f32, KEYS>, HEADS>();
        for (var octet = 0u; octet < OCTETS; octet += AHEAD) {
            var loaded: array<array<Fetched, KEYS>, AHEAD>;
            #unroll a AHEAD
            #unroll k KEYS
            loaded[a][k] = fetch_key(own[k], select(min(octet + a, OCTETS - 1u), octet + a, OCTETS % AHEAD == 0u));
            #end
            #end
            #unroll a AHEAD
            if OCTETS % AHEAD == 0u || octet + a < OCTETS {
                #unroll h HEADS
                let query = query_octet(token, first_head, h, octet + a);
                #unroll k KEYS
                products[h][k] = plus_dot(products[h][k], query, widened(loaded[a][k]));
                #end
                #end
            }
            #end
        }
        #unroll h HEADS
        #unroll k KEYS
#if BIASED
        let score = score_of(products[h][k]) + bias_of(first_head + h, token, first + min(base + k * LANES + lane, count - 1u));
#else
        let score = score_of(products[h][k]);
#end
        weights[h * MAX_SPAN_TOKENS + base + k * LANES + lane] = score;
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
        for (var i = lane; i < padded; i += LANES) {
            weights[h * MAX_SPAN_TOKENS + i] = select(0.0, exp(weights[h * MAX_SPAN_TOKENS + i] - peak), i < count);
        }
    }
    workgroupBarrier();
}

// Adds up the slices in `quads`, which hold one `side` of a head's octets from `first_octet` on.
fn finish_quads(group: vec3<u32>, token: u32, h: u32, first_octet: u32, side: u32, lane: u32) {
    let head = group.x * HEADS + h;
    let partial = partial_at(group.y, head, group.z);
    let is_only_span = span_count(visible_range(token)) == 1u;
    if lane < COLUMNS {
        var sum = vec4(0.0);
        var total = 0.0;
        for (var slice = 0u; slice < SLICES; slice++) {
            sum += quads[COLUMNS * slice + lane];
            total += slice_totals[COLUMNS * slice];
        }
#if BIASED
        // The first span has the sink.
        total += select(0.0, sink_weight(head, from_order(atomicLoad(&peaks[h]))), group.z == 0u);
#end
        let first = 8u * (first_octet + lane) + 4u * side;
        #unroll i 4
        if first + i < HEAD_SIZE {
            if is_only_span {
                output[token * heads.stride + head * HEAD_SIZE + first + i] = sum[i] / total;
            } else {
                partials[partial + first + i] = sum[i];
            }
        }
        #end
        if first == 0u && !is_only_span {
            partials[partial + HEAD_SIZE] = from_order(atomicLoad(&peaks[h]));
            partials[partial + HEAD_SIZE + 1u] = total;
        }
    }
}

fn run(group: vec3<u32>, lane: u32) {
    let token = step.words[step.singles_at + group.y];
    let seen = visible_range(token);
    if group.z >= span_count(seen) {
        return;
    }
    let first = seen.x + group.z * step.span_tokens;
    let count = min(step.span_tokens, seen.y - first);
    weigh(token, group.x * HEADS, first, count, lane);

    // A literal slice lets the compiler see that all lanes load the same weights.
    let slice = select(lane / COLUMNS % SLICES, 0u, SLICES == 1u);
    for (var first_octet = 0u; first_octet < OCTETS; first_octet += COLUMNS) {
        let octet = min(first_octet + lane % COLUMNS, OCTETS - 1u);
        var sums = array<Octet, HEADS>();
        var totals = array<f32, HEADS>();
        for (var i = AHEAD * slice; i < count; i += AHEAD * SLICES) {
            var loaded: array<Fetched, AHEAD>;
            #unroll a AHEAD
            loaded[a] = fetch_value(cells[i + a], octet);
            #end
            #unroll a AHEAD
            let value = widened(loaded[a]);
            #unroll h HEADS
            let weight = weights[h * MAX_SPAN_TOKENS + i + a];
            totals[h] += weight;
            sums[h] = plus_scaled(sums[h], weight, value);
            #end
            #end
        }

        #unroll h HEADS
        slice_totals[lane] = totals[h];
        for (var side = 0u; side < 2u; side++) {
            quads[lane] = select(sums[h].low, sums[h].high, side == 1u);
            workgroupBarrier();
            finish_quads(group, token, h, first_octet, side, lane);
            workgroupBarrier();
        }
        #end
    }
}
