// Chooses each token's experts by their scores, the first on a tie. A workgroup takes one token.
#import main
#import activation
#import routing

@group(0) @binding(3) var<storage, read> scores: array<u32>; // [tokens][stride], as bits
@group(0) @binding(4) var<storage, read_write> routes: array<f32>; // [tokens][routes_stride]
@group(0) @binding(5) var<storage, read> constants: array<vec2<f32>>; // [experts][bias, scale]

// The orders of the scores, and then of what the experts are ranked by.
var<workgroup> orders: array<u32, MAX_EXPERTS>;
var<workgroup> shares: array<f32, MAX_EXPERTS>;
var<workgroup> group_orders: array<u32, MAX_EXPERTS / 2u>;
var<workgroup> ranked: array<u32, MAX_EXPERTS>;
// The orders of the largest score and of the least, inverted.
var<workgroup> extremes: array<atomic<u32>, 2>;

// An expert in any but the best groups ranks last.
fn keep_best_groups(lane: u32) {
    let size = routing.experts / routing.groups;
    for (var own = lane; own < routing.groups; own += LANES) {
        var best = vec2(0u);
        for (var expert = own * size; expert < own * size + size; expert++) {
            best = vec2(max(best.x, orders[expert]), max(best.y, min(best.x, orders[expert])));
        }
        let score = from_order(best.x) + select(0.0, from_order(best.y), routing.leaders == 2u);
        group_orders[own] = order_of(bitcast<u32>(score));
    }
    workgroupBarrier();
    for (var expert = lane; expert < routing.experts; expert += LANES) {
        let own = group_orders[expert / size];
        var rank = 0u;
        for (var other = 0u; other < routing.groups; other++) {
            rank += u32(group_orders[other] > own || (group_orders[other] == own && other < expert / size));
        }
        orders[expert] = select(0u, orders[expert], rank < routing.used_groups);
    }
    workgroupBarrier();
}

fn run(group: vec3<u32>, lane: u32) {
    if lane < 2u {
        atomicStore(&extremes[lane], 0u);
    }
    workgroupBarrier();
    for (var expert = lane; expert < routing.experts; expert += LANES) {
        let order = order_of(scores[group.y * routing.stride + expert]);
        orders[expert] = order;
        atomicMax(&extremes[0], order);
        atomicMax(&extremes[1], ~order);
    }
    workgroupBarrier();

    let highest = from_order(atomicLoad(&extremes[0]));
    let lowest = from_order(~atomicLoad(&extremes[1]));
    for (var expert = lane; expert < routing.experts; expert += LANES) {
        let score = from_order(orders[expert]);
        shares[expert] = select(exp(score - highest), sigmoid(score), routing.is_sigmoid != 0u);
    }
    workgroupBarrier();

    var total = 1.0;
    if routing.is_sigmoid == 0u && (routing.normalised == 0u || routing.ranks_shares != 0u) {
        total = 0.0;
        for (var expert = 0u; expert < routing.experts; expert++) {
            total += shares[expert];
        }
    }
    if routing.ranks_shares != 0u {
        for (var expert = lane; expert < routing.experts; expert += LANES) {
            orders[expert] = order_of(bitcast<u32>(shares[expert] / total + constants[expert].x));
        }
        workgroupBarrier();
    }
    if routing.groups > 1u {
        keep_best_groups(lane);
    }

    for (var expert = lane; expert < routing.experts; expert += LANES) {
        let own = orders[expert];
        var rank = 0u;
        for (var other = 0u; other < routing.experts; other++) {
            rank += u32(orders[other] > own || (orders[other] == own && other < expert));
        }
        ranked[rank] = expert;
    }
    workgroupBarrier();

    for (var rank = lane; rank < routing.used; rank += LANES) {
        var divisor = total;
        if routing.normalised != 0u {
            divisor = 1e-20;
            for (var other = 0u; other < routing.used; other++) {
                divisor += shares[ranked[other]];
            }
        }
        // A score that is not finite sorts to one end or the other, and must show in the result.
        var weight = shares[ranked[rank]] / divisor * constants[ranked[rank]].y;
        weight = select(highest, weight, is_finite(bitcast<u32>(highest)));
        routes[group.y * routing.routes_stride + rank] = select(lowest, weight, is_finite(bitcast<u32>(lowest)));
        routes[group.y * routing.routes_stride + routing.used + rank] = f32(ranked[rank]);
    }
}
