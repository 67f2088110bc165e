// Sums the results of each token's experts, each by its weight.
#import main
#import routing

@group(0) @binding(3) var<storage, read> results: array<vec4<f32>>; // [routes][stride / 4]
@group(0) @binding(4) var<storage, read> routes: array<f32>; // [tokens][routes_stride]
@group(0) @binding(5) var<storage, read_write> output: array<vec4<f32>>; // [tokens][stride / 4]

const LANES = TILE_WIDTH;

fn run(group: vec3<u32>, lane: u32) {
    let i = group.x * TILE_WIDTH + lane;
    let quads = routing.stride / 4u;
    if i < quads {
        var sum = vec4(0.0);
        if routing.accumulate != 0u {
            sum = output[group.y * quads + i];
        }
        for (var rank = 0u; rank < routing.used; rank++) {
            sum += routes[group.y * routing.routes_stride + rank] * results[(group.y * routing.used + rank) * quads + i];
        }
        output[group.y * quads + i] = sum;
    }
}
