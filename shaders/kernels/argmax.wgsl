// Finds each output's largest logit, the first on a tie, and whether all its logits are finite.
#import step

struct Argmax {
    width: u32,
    stride: u32,
}

@group(0) @binding(0) var<uniform> argmax: Argmax;
// Loaded as bits: under fast math, a float comparison cannot be trusted to notice a NaN.
@group(0) @binding(3) var<storage, read> logits: array<u32>; // [outputs][stride]

var<workgroup> partials: array<Pick, LANES>;

fn better(a: Pick, b: Pick) -> Pick {
    let finite = a.finite & b.finite;
    if b.logit > a.logit || (b.logit == a.logit && b.token < a.token) {
        return Pick(b.token, b.logit, finite);
    }
    return Pick(a.token, a.logit, finite);
}

fn candidate(output: u32, token: u32) -> Pick {
    const EXPONENT = 0x7f800000u;
    let bits = logits[output * argmax.stride + token];
    return Pick(token, bitcast<f32>(bits), u32((bits & EXPONENT) != EXPONENT));
}

@compute @workgroup_size(LANES)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    stamp(group, lane);
    var best = candidate(group.y, 0u);
    for (var token = lane; token < argmax.width; token += LANES) {
        best = better(best, candidate(group.y, token));
    }
    partials[lane] = best;
    for (var gap = LANES / 2u; gap > 0u; gap /= 2u) {
        workgroupBarrier();
        if lane < gap {
            best = better(best, partials[lane + gap]);
            partials[lane] = best;
        }
    }
    if lane == 0u {
        report.picks[group.y] = best;
    }
}
