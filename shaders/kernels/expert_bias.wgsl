// Adds to each route's vector the bias of its expert. A lane takes four values.
#import main
#import routing

@group(0) @binding(3) var<storage, read> biases: array<vec4<f32>>; // [experts][stride / 4]
@group(0) @binding(4) var<storage, read> input: array<vec4<f32>>; // [routes][stride / 4]
@group(0) @binding(5) var<storage, read> routes: array<f32>; // [tokens][routes_stride]
@group(0) @binding(6) var<storage, read_write> output: array<vec4<f32>>;

const LANES = TILE_WIDTH;

fn run(group: vec3<u32>, lane: u32) {
    let i = group.x * TILE_WIDTH + lane;
    let quads = routing.stride / 4u;
    if i < quads {
        let chosen = routes[group.y / routing.used * routing.routes_stride + routing.used + group.y % routing.used];
        let expert = min(u32(max(chosen, 0.0)), routing.experts - 1u);
        output[group.y * quads + i] = input[group.y * quads + i] + biases[expert * quads + i];
    }
}
