// Finds each output's largest logit, the first on a tie, and whether all its logits are finite.
//
// If the output wants k candidates, also lists a few more than its k largest logits: those that
// reach the k-th largest of the lanes' own maxima.
#import step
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

@compute @workgroup_size(LANES)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    stamp(group, lane);
    let start = group.y * shape.stride;
    let wanted = output_word(group.y, 2u);
    var best = vec2(0u, shape.width + lane);
    // A number, because FXC drops a boolean that a loop updates with `&`, and the check with it.
    var magnitude = 0u;
    for (var token = lane; token < shape.width; token += LANES) {
        let bits = logits[start + token];
        magnitude = max(magnitude, bits & 0x7fffffffu);
        best = select(best, vec2(order_of(bits), token), order_of(bits) > best.x);
    }
    maxima[lane] = best;
    if lane == 0u {
        atomicStore(&not_finite, 0u);
        atomicStore(&listed, 0u);
    }
    workgroupBarrier();

    var rank = 0u;
    for (var other = 0u; other < LANES; other++) {
        let rival = maxima[other];
        rank += u32((rival.x > best.x) | ((rival.x == best.x) & (rival.y < best.y)));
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
        for (var token = lane; token < shape.width; token += LANES) {
            let bits = logits[start + token];
            if order_of(bits) >= least {
                let place = atomicAdd(&listed, 1u);
                if place < MAX_CANDIDATES {
                    candidates[group.y * MAX_CANDIDATES + place] = vec2(f32(token), bitcast<f32>(bits));
                }
            }
        }
    }
    workgroupBarrier();
    if rank == 0u {
        report.picks[group.y] = Pick(best.y, from_order(best.x), 1u - atomicLoad(&not_finite), atomicLoad(&listed));
    }
}
