// Causal attention with an online softmax, a page of the cache at a time. A workgroup takes one
// token and HEADS query heads that share a KV head, so each key and value is read once for them all.
//
// For the scores, a lane takes one key. For the weighted sum, it takes one octet of every
// SLICES-th value; the slices are added up at the end.
#import step
#import cache

@group(0) @binding(3) var<storage, read> queries: array<vec4<f32>>; // [tokens][heads][2 * OCTETS]
@group(0) @binding(4) var<storage, read> keys: array<Stored>;
@group(0) @binding(5) var<storage, read> values: array<Stored>;
@group(0) @binding(6) var<storage, read_write> output: array<f32>; // [tokens][heads][HEAD_SIZE]

const LANES = PAGE_TOKENS;
const SLICES = LANES / OCTETS;
// Finite, because Metal's fast math may assume that infinities never occur.
const MASKED = -1e30;

var<workgroup> scores: array<f32, HEADS * LANES>;
var<workgroup> shares: array<f32, HEADS * LANES>;
var<workgroup> slice_sums: array<f32, LANES * 8u>;
var<workgroup> slice_totals: array<f32, LANES>;

@compute @workgroup_size(LANES)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    stamp(group, lane);
    let token = group.y;
    let first_head = group.x * HEADS;
    let kv_head = first_head / (heads.query_heads / heads.kv_heads);
    let query_start = token * query_stride() + 2u * OCTETS * first_head;
    let visible = token_position(token) + 1u;
    let slice = lane / OCTETS;

    var peaks: array<f32, HEADS>;
    var totals: array<f32, HEADS>;
    var sums: array<Octet, HEADS>;
    #unroll h HEADS
    peaks[h] = MASKED;
    #end

    for (var first = 0u; first < visible; first += PAGE_TOKENS) {
        let page = token_page(token, first / PAGE_TOKENS);
        let count = min(PAGE_TOKENS, visible - first);

        var dots: array<f32, HEADS>;
        if lane < count {
            for (var octet = 0u; octet < OCTETS; octet++) {
                let key = from_stored(keys[key_index(page, kv_head, lane, octet)]);
                #unroll h HEADS
                let at = query_start + 2u * (h * OCTETS + octet);
                dots[h] += dot(queries[at], key.low) + dot(queries[at + 1u], key.high);
                #end
            }
        }
        #unroll h HEADS
        dots[h] = select(MASKED, dots[h] * heads.score_scale, lane < count);
        scores[h * LANES + lane] = dots[h];
        #end
        workgroupBarrier();

        #unroll h HEADS
        var peak = peaks[h];
        for (var i = 0u; i < count; i += 8u) {
            #unroll j 8
            peak = max(peak, scores[h * LANES + i + j]);
            #end
        }
        let fade = exp(peaks[h] - peak);
        peaks[h] = peak;
        totals[h] *= fade;
        sums[h] = Octet(sums[h].low * fade, sums[h].high * fade);
        shares[h * LANES + lane] = exp(dots[h] - peak);
        #end
        workgroupBarrier();

        if slice < SLICES {
            for (var slot = slice; slot < count; slot += SLICES) {
                let value = from_stored(values[value_index(page, kv_head, slot, lane % OCTETS)]);
                #unroll h HEADS
                let share = shares[h * LANES + slot];
                totals[h] += share;
                sums[h].low += share * value.low;
                sums[h].high += share * value.high;
                #end
            }
        }
    }

    #unroll h HEADS
    #unroll i 4
    slice_sums[8u * lane + i] = sums[h].low[i];
    slice_sums[8u * lane + 4u + i] = sums[h].high[i];
    #end
    slice_totals[lane] = totals[h];
    workgroupBarrier();
    for (var i = lane; i < HEAD_SIZE; i += LANES) {
        var sum = 0.0;
        var total = 0.0;
        for (var part = 0u; part < SLICES; part++) {
            sum += slice_sums[8u * OCTETS * part + i];
            total += slice_totals[OCTETS * part];
        }
        output[token * heads.stride + (first_head + h) * HEAD_SIZE + i] = sum / total;
    }
    workgroupBarrier();
    #end
}
