// Finds each output's largest logit, the first on a tie, and whether all its logits are finite.
//
// If the output wants k candidates, also lists a few more than its k largest logits: those that
// reach the k-th largest of the lanes' own maxima. Its draw, if it has one, is made among them.
#import main
#import floats

struct Logits {
    width: u32,
    stride: u32,
}

@group(0) @binding(0) var<uniform> shape: Logits;
@group(0) @binding(3) var<storage, read> logits: array<u32>; // [outputs][stride], as bits
// Tokens and their logits.
@group(0) @binding(4) var<storage, read_write> candidates: array<vec2<f32>>; // [outputs][MAX_CANDIDATES]

// Each lane's largest logit by `order_of`, and its token.
var<workgroup> maxima: array<vec2<u32>, LANES>;
var<workgroup> not_finite: atomic<u32>;
var<workgroup> listed: atomic<u32>;
var<workgroup> threshold: u32;
// The candidates as `maxima` has them: as they were found, and then best first.
var<workgroup> found: array<vec2<u32>, MAX_CANDIDATES>;
var<workgroup> ranked: array<vec2<u32>, MAX_CANDIDATES>;
const_assert MAX_CANDIDATES <= LANES;

fn beats(rival: vec2<u32>, own: vec2<u32>) -> u32 {
    return u32((rival.x > own.x) | ((rival.x == own.x) & (rival.y < own.y)));
}

fn below_peak(place: u32) -> f32 {
    return from_order(ranked[place].x) - from_order(ranked[0].x);
}

// The stages of the host's sampler, over the best `count` candidates.
fn draw(output: u32, count: u32) -> u32 {
    let top_p = bitcast<f32>(output_word(output, 4u));
    let lowest = bitcast<f32>(output_word(output, 5u));
    let temperature = bitcast<f32>(output_word(output, 6u));
    var total = 0.0;
    for (var place = 0u; place < count; place++) {
        total += exp(below_peak(place));
    }
    var kept = 1u;
    var nucleus = 1.0;
    var weights = 1.0;
    for (; kept < count; kept++) {
        if (nucleus >= top_p * total) | (below_peak(kept) < lowest) {
            break;
        }
        nucleus += exp(below_peak(kept));
        weights += exp(below_peak(kept) / temperature);
    }
    var left = bitcast<f32>(output_word(output, 7u)) * weights;
    var chosen = 0u;
    for (; chosen + 1u < kept; chosen++) {
        left -= exp(below_peak(chosen) / temperature);
        if left < 0.0 {
            break;
        }
    }
    return ranked[chosen].y;
}

// A lane's next logits, all asked for at once. Past the end, it takes the last again.
fn fetch(start: u32, first: u32) -> array<u32, AHEAD> {
    var loaded: array<u32, AHEAD>;
    #unroll a AHEAD
    loaded[a] = logits[start + min(first + a * LANES, shape.width - 1u)];
    #end
    return loaded;
}

fn list(output: u32, token: u32, bits: u32) {
    let place = atomicAdd(&listed, 1u);
    if place < MAX_CANDIDATES {
        candidates[output * MAX_CANDIDATES + place] = vec2(f32(token), bitcast<f32>(bits));
        found[place] = vec2(order_of(bits), token);
    }
}

fn run(group: vec3<u32>, lane: u32) {
    let start = group.y * shape.stride;
    let wanted = output_word(group.y, 2u);
    var best = vec2(0u, shape.width + lane);
    // A number, because FXC drops a boolean that a loop updates with `&`, and the check with it.
    var magnitude = 0u;
    for (var first = lane; first < shape.width; first += AHEAD * LANES) {
        let loaded = fetch(start, first);
        #unroll a AHEAD
        let token = first + a * LANES;
        magnitude = max(magnitude, loaded[a] & 0x7fffffffu);
        best = select(best, vec2(order_of(loaded[a]), token), (order_of(loaded[a]) > best.x) & (token < shape.width));
        #end
    }
    maxima[lane] = best;
    if lane == 0u {
        atomicStore(&not_finite, 0u);
        atomicStore(&listed, 0u);
    }
    workgroupBarrier();

    var rank = 0u;
    for (var other = 0u; other < LANES; other++) {
        rank += beats(maxima[other], best);
    }
    if rank + 1u == wanted {
        threshold = best.x;
    }
    if !is_finite(magnitude) {
        atomicStore(&not_finite, 1u);
    }
    workgroupBarrier();

    if wanted > 0u && best.x >= threshold {
        let least = threshold;
        for (var first = lane; first < shape.width; first += AHEAD * LANES) {
            let loaded = fetch(start, first);
            var reaching = 0u;
            #unroll a AHEAD
            reaching |= u32((order_of(loaded[a]) >= least) & (first + a * LANES < shape.width)) << a;
            #end
            for (; reaching != 0u; reaching &= reaching - 1u) {
                let token = first + firstTrailingBit(reaching) * LANES;
                list(group.y, token, logits[start + token]);
            }
        }
    }
    workgroupBarrier();

    let top_k = output_word(group.y, 3u);
    let count = select(0u, min(atomicLoad(&listed), MAX_CANDIDATES), top_k > 1u);
    if lane < count {
        let own = found[lane];
        var place = 0u;
        for (var other = 0u; other < count; other++) {
            place += beats(found[other], own);
        }
        ranked[place] = own;
    }
    workgroupBarrier();
    if rank == 0u {
        var drawn = best.y;
        if count > 0u {
            drawn = draw(group.y, min(count, top_k));
        }
        report.picks[group.y] = Pick(best.y, drawn, from_order(best.x), 1u - atomicLoad(&not_finite), atomicLoad(&listed));
    }
}
