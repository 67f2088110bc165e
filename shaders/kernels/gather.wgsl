// Lists the routes of each expert, so that a product reads an expert's weights once for them all.
// One workgroup does it. Their order is left to chance, which changes no result.
#import main
#import routing

@group(0) @binding(3) var<storage, read> routes: array<f32>; // [tokens][routes_stride]
// For as many places as there are experts: an expert's number and its count of routes, those with
// any coming first. Then each expert's routes, `max_tokens` apart.
@group(0) @binding(4) var<storage, read_write> members: array<u32>;

var<workgroup> counts: array<atomic<u32>, MAX_EXPERTS>;
// How many experts have been listed that have no routes, and that have some.
var<workgroup> listed: array<atomic<u32>, 2>;

fn run(group: vec3<u32>, lane: u32) {
    for (var expert = lane; expert < routing.experts; expert += LANES) {
        atomicStore(&counts[expert], 0u);
    }
    if lane < 2u {
        atomicStore(&listed[lane], 0u);
    }
    workgroupBarrier();

    for (var route = lane; route < step.counts[0] * routing.used; route += LANES) {
        let chosen = routes[route / routing.used * routing.routes_stride + routing.used + route % routing.used];
        // After a fault the routes may be anything, and must still lead to no write out of bounds.
        let expert = min(u32(chosen), routing.experts - 1u);
        let place = min(atomicAdd(&counts[expert], 1u), routing.max_tokens - 1u);
        members[2u * routing.experts + expert * routing.max_tokens + place] = route;
    }
    workgroupBarrier();

    for (var expert = lane; expert < routing.experts; expert += LANES) {
        let count = min(atomicLoad(&counts[expert]), routing.max_tokens);
        let before = atomicAdd(&listed[min(count, 1u)], 1u);
        let place = select(routing.experts - 1u - before, before, count > 0u);
        members[2u * place] = expert;
        members[2u * place + 1u] = count;
    }
}
