// Gives each output one vector: its last token's, its first token's, or the mean of them all.
#import main

struct Pool {
    quads: u32,
    from_first: u32,
    to_last: u32,
}

@group(0) @binding(0) var<uniform> pool: Pool;
@group(0) @binding(3) var<storage, read> input: array<vec4<f32>>; // [tokens][quads]
@group(0) @binding(4) var<storage, read_write> output: array<vec4<f32>>; // [outputs][quads]

const LANES = TILE_WIDTH;

fn run(group: vec3<u32>, lane: u32) {
    let i = group.x * TILE_WIDTH + lane;
    if i < pool.quads {
        let first = output_word(group.y, 0u) - pool.from_first * output_word(group.y, 1u);
        let last = select(first, output_word(group.y, 0u), pool.to_last != 0u);
        var sum = vec4(0.0);
        for (var token = first; token <= last; token++) {
            sum += input[token * pool.quads + i];
        }
        output[group.y * pool.quads + i] = sum / f32(last - first + 1u);
    }
}
