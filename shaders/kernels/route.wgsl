// Chooses each token's experts by their scores, the first on a tie. A workgroup takes one token.
#import main
#import floats
#import routing

@group(0) @binding(3) var<storage, read> scores: array<u32>; // [tokens][stride], as bits
@group(0) @binding(4) var<storage, read_write> routes: array<f32>; // [tokens][routes_stride]

var<workgroup> orders: array<u32, MAX_EXPERTS>;
var<workgroup> ranked: array<f32, MAX_EXPERTS>;

fn run(group: vec3<u32>, lane: u32) {
    let start = group.y * routing.routes_stride;
    for (var expert = lane; expert < routing.experts; expert += LANES) {
        orders[expert] = order_of(scores[group.y * routing.stride + expert]);
    }
    workgroupBarrier();

    for (var expert = lane; expert < routing.experts; expert += LANES) {
        let own = orders[expert];
        var rank = 0u;
        for (var other = 0u; other < routing.experts; other++) {
            rank += u32(orders[other] > own || (orders[other] == own && other < expert));
        }
        ranked[rank] = from_order(own);
        if rank < routing.used {
            routes[start + routing.used + rank] = f32(expert);
        }
    }
    workgroupBarrier();

    for (var rank = lane; rank < routing.used; rank += LANES) {
        var total = 0.0;
        for (var other = 0u; other < select(routing.experts, routing.used, routing.normalised != 0u); other++) {
            total += exp(ranked[other] - ranked[0]);
        }
        // A score that is not finite sorts to one end or the other, and must show in the result.
        let lowest = ranked[routing.experts - 1u];
        routes[start + rank] = select(lowest, exp(ranked[rank] - ranked[0]) / total, is_finite(bitcast<u32>(lowest)));
    }
}
