// Adds a buffer's words to the report's checksum, each weighted by its place, to prove an upload.
#import main

@group(0) @binding(3) var<storage, read> data: array<vec4<u32>>;

// Lanes that read one stretch together. They fill a cache line on a GPU, and a software adapter
// runs this many to their end before the next.
const TEAM = 8u;
const STRETCH = TILE_WIDTH / LANES * TEAM;

fn run(group: vec3<u32>, lane: u32) {
    let start = group.x * TILE_WIDTH + lane / TEAM * STRETCH;
    let end = min(start + STRETCH, arrayLength(&data));
    var sums = vec4(0u);
    for (var i = start + lane % TEAM; i < end; i += TEAM) {
        // Odd weights, so that no change to one word can leave the sum as it was.
        sums += data[i] * (vec4(8u * i) + vec4(1u, 3u, 5u, 7u));
    }
    atomicAdd(&report.checksum, sums.x + sums.y + sums.z + sums.w);
}
