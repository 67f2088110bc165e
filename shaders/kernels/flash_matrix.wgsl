// Attention for prefill on cooperative matrices, a page of an f16 cache at a time. A workgroup takes one head of a
// tile of tokens. Its subgroups share out a page's keys for the scores, and a head's values for the weighted sum,
// so each matrix of the cache is loaded once, straight from where it lies.
//
// A matrix's rows cannot be scaled where they are, but only through workgroup memory. So weights are relative to
// a score that may lag behind the largest by SLACK, and the sums seldom need to fade.
#import subgroup_main
#import narrow
#import attend
#import matrices

@group(0) @binding(4) var<storage, read> keys: array<f16>;
@group(0) @binding(5) var<storage, read> values: array<f16>;

const PARTS = 4u;
const DOWN = FLASH_TOKENS / SIZE;
const HEAD_MATRICES = 8u * OCTETS / SIZE;
const ACROSS = (HEAD_MATRICES + PARTS - 1u) / PARTS;
// How many lanes share a token's softmax.
const SHARERS = LANES / FLASH_TOKENS;
// Weights are lifted by e^LIFT, which keeps small ones from being subnormal. With SLACK, they still fit f16.
const LIFT = 8.0;
// Small enough that the probe's scores pass it.
const SLACK = 3.0;

// Padded, so that neighbouring tokens fall in different banks.
const QUERY_STRIDE = 8u * OCTETS + 8u;
const SCORE_STRIDE = PAGE_TOKENS + 4u;
const WEIGHT_STRIDE = PAGE_TOKENS + 8u;
var<workgroup> query_tile: array<f16, FLASH_TOKENS * QUERY_STRIDE>;
// The sums pass through here too, PARTS matrices across at a time.
var<workgroup> scores: array<f32, FLASH_TOKENS * SCORE_STRIDE>;
var<workgroup> weights: array<f16, FLASH_TOKENS * WEIGHT_STRIDE>;
// This place in the padding of `scores` holds the first position of the latest page at which the sums had to fade.
// As a variable of its own it could move the arrays off the 16 bytes that matrices must be aligned to.
const FADED_AT = PAGE_TOKENS;

fn stage_queries(token: u32, head: u32, line: u32, sharer: u32) {
    var widest = 0u;
    for (var octet = sharer; octet < OCTETS; octet += SHARERS) {
        let query = load_query(token, head, octet);
        widest = max(widest, max(quad_peak_bits(query.low), quad_peak_bits(query.high)));
        #unroll i 4
        query_tile[line * QUERY_STRIDE + 8u * octet + i] = f16(round_to_f16(query.low)[i]);
        query_tile[line * QUERY_STRIDE + 8u * octet + 4u + i] = f16(round_to_f16(query.high)[i]);
        #end
    }
    check_f16_range(widest);
}

fn score_page(cells: u32, member: Member) {
    for (var slot = member.subgroup * SIZE; slot < PAGE_TOKENS; slot += member.subgroups * SIZE) {
        var products = array<Sums, DOWN>();
        for (var k = 0u; k < HEAD_MATRICES; k++) {
            let key = coopLoad<Right>(&keys[8u * key_at(cells + slot, k * SIZE / 8u)], 16u);
            #unroll t DOWN
            let query = coopLoadT<Left>(&query_tile[t * SIZE * QUERY_STRIDE + k * SIZE], QUERY_STRIDE);
            products[t] = coopMultiplyAdd(query, key, products[t]);
            #end
        }
        #unroll t DOWN
        coopStoreT(products[t], &scores[t * SIZE * SCORE_STRIDE + slot], SCORE_STRIDE);
        #end
    }
}

// A lane's part of one token's softmax.
struct Softmax {
    peak: f32,
    total: f32,
    // What the sums of the earlier pages must be multiplied by.
    fade: f32,
}

fn weigh_page(earlier: Softmax, head: u32, token: u32, first: u32, seen: vec2<u32>, line: u32, sharer: u32) -> Softmax {
    var own: array<f32, PAGE_TOKENS / SHARERS>;
    #unroll j PAGE_TOKENS / SHARERS
    own[j] = scores[line * SCORE_STRIDE + j * SHARERS + sharer] * heads.score_scale;
    #end
    if heads.soft_cap > 0.0 {
        #unroll j PAGE_TOKENS / SHARERS
        own[j] = soft_cap(own[j], heads.soft_cap);
        #end
    }
#if BIASED
    #unroll j PAGE_TOKENS / SHARERS
    own[j] += bias_of(head, token, first + j * SHARERS + sharer);
    #end
#end
    var highest = MASKED;
    #unroll j PAGE_TOKENS / SHARERS
    own[j] = select(MASKED, own[j], first + j * SHARERS + sharer - seen.x < seen.y - seen.x);
    highest = max(highest, own[j]);
    #end
    for (var mask = 1u; mask < SHARERS; mask *= 2u) {
        highest = max(highest, subgroupShuffleXor(highest, mask));
    }
    let rises = highest - earlier.peak > SLACK;
    // Until a token has seen a position, its sums are zero.
    if rises && earlier.peak != MASKED {
        scores[FADED_AT] = f32(first);
    }
    let peak = select(earlier.peak, highest, rises);
    let fade = exp(earlier.peak - peak);
    var total = earlier.total * fade;
    #unroll j PAGE_TOKENS / SHARERS
    // Cut to f16's precision by hand, so that the total is of the very weights that are used. A compiler
    // may drop a conversion there and back.
    let exact = select(exp(own[j] - peak + LIFT), 0.0, own[j] == MASKED);
    let weight = bitcast<f32>(bitcast<u32>(exact) & 0xffffe000u);
    weights[line * WEIGHT_STRIDE + j * SHARERS + sharer] = f16(weight);
    total += weight;
    #end
    return Softmax(peak, total, fade);
}

fn run(group: vec3<u32>, member: Member, subgroup_size: u32) {
    let tile = flash_tile(group.y);
    let kv_head = kv_head_of(group.x);
    let line = member.lane / SHARERS;
    let sharer = member.lane % SHARERS;
    let token = tile.x + min(line, tile.y - 1u);
    let seen = visible_range(token);
    let end = visible_range(tile.x + tile.y - 1u).y;
    stage_queries(token, group.x, line, sharer);

    // With fewer subgroups than parts, the workgroup goes round again.
    for (var first_part = 0u; first_part < PARTS; first_part += member.subgroups) {
        let part = first_part + member.subgroup;
        scores[FADED_AT] = -1.0;
        workgroupBarrier();
        var sums = array<Sums, DOWN * ACROSS>();
        var softmax = Softmax(MASKED, 0.0, 1.0);
        for (var first = visible_range(tile.x).x / PAGE_TOKENS * PAGE_TOKENS; first < end; first += PAGE_TOKENS) {
            let cells = cell_of(token_page(tile.x, first), kv_head, 0u);
            score_page(cells, member);
            workgroupBarrier();
            softmax = weigh_page(softmax, group.x, token, first, seen, line, sharer);
            workgroupBarrier();

            if scores[FADED_AT] == f32(first) {
                #unroll c ACROSS
                #unroll t DOWN
                if part < PARTS {
                    coopStoreT(sums[t * ACROSS + c], &scores[(t * SCORE_STRIDE + part) * SIZE], SCORE_STRIDE);
                }
                #end
                workgroupBarrier();
                for (var column = sharer; column < PARTS * SIZE; column += SHARERS) {
                    scores[line * SCORE_STRIDE + column] *= softmax.fade;
                }
                workgroupBarrier();
                #unroll t DOWN
                if part < PARTS {
                    sums[t * ACROSS + c] = coopLoadT<Sums>(&scores[(t * SCORE_STRIDE + part) * SIZE], SCORE_STRIDE);
                }
                #end
                workgroupBarrier();
                #end
            }

            // A page's positions beyond the sequence hold finite values, whose weights are zero.
            if part < PARTS {
                for (var k = 0u; k < PAGE_TOKENS / SIZE; k++) {
                    var weight: array<Left, DOWN>;
                    #unroll t DOWN
                    weight[t] = coopLoadT<Left>(&weights[(t * WEIGHT_STRIDE + k) * SIZE], WEIGHT_STRIDE);
                    #end
                    #unroll c ACROSS
                    let octet = min(c * PARTS + part, HEAD_MATRICES - 1u) * SIZE / 8u;
                    let value = coopLoadT<Right>(&values[8u * value_at(cells + k * SIZE, octet)], 8u * OCTETS);
                    #unroll t DOWN
                    sums[t * ACROSS + c] = coopMultiplyAdd(weight[t], value, sums[t * ACROSS + c]);
                    #end
                    #end
                }
            }
        }

        var total = softmax.total;
        for (var mask = 1u; mask < SHARERS; mask *= 2u) {
            total += subgroupShuffleXor(total, mask);
        }
#if BIASED
        total += sink_weight(group.x, softmax.peak - LIFT);
#end
        let columns = SIZE * vec2(first_part, min(first_part + member.subgroups, PARTS));
        #unroll c ACROSS
        #unroll t DOWN
        if part < PARTS {
            coopStoreT(sums[t * ACROSS + c], &scores[(t * SCORE_STRIDE + part) * SIZE], SCORE_STRIDE);
        }
        #end
        workgroupBarrier();
        for (var column = columns.x + sharer; column < columns.y; column += SHARERS) {
            let i = c * PARTS * SIZE + column;
            if i < HEAD_SIZE && line < tile.y {
                output[token * heads.stride + group.x * HEAD_SIZE + i] = scores[line * SCORE_STRIDE + column] / total;
            }
        }
        workgroupBarrier();
        #end
    }
}
