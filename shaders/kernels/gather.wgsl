// Lists the routes of each expert, so that a product reads an expert's weights once for them all.
// One workgroup does it, a lane taking an expert.
#import main
#import routing

@group(0) @binding(3) var<storage, read> routes: array<f32>; // [tokens][routes_stride]
// For as many places as there are experts: an expert's number and its count of routes, those with
// any coming first. Then each expert's routes, `max_tokens` apart.
@group(0) @binding(4) var<storage, read_write> members: array<u32>;

var<workgroup> counts: array<u32, MAX_EXPERTS>;

fn run(group: vec3<u32>, lane: u32) {
    for (var expert = lane; expert < routing.experts; expert += LANES) {
        var count = 0u;
        for (var token = 0u; token < step.counts[0]; token++) {
            var found = routing.used;
            for (var rank = 0u; rank < routing.used; rank++) {
                found = select(found, rank, routes[token * routing.routes_stride + routing.used + rank] == f32(expert));
            }
            if found < routing.used {
                members[2u * routing.experts + expert * routing.max_tokens + count] = token * routing.used + found;
                count++;
            }
        }
        counts[expert] = count;
    }
    workgroupBarrier();

    for (var expert = lane; expert < routing.experts; expert += LANES) {
        let count = counts[expert];
        var place = 0u;
        for (var other = 0u; other < routing.experts; other++) {
            place += u32(counts[other] > count || (counts[other] == count && other < expert));
        }
        members[2u * place] = expert;
        members[2u * place + 1u] = count;
    }
}
