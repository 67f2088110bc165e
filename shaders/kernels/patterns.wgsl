// Tests memory: checks that a buffer still holds the pattern of the round before, and writes this round's.
// Wrong words are counted in the report's checksum, and its first pick describes one of them.
#import main

struct Pattern {
    // Tells buffers apart, so that one that lands on another's memory shows.
    salt: u32,
    // In round zero there is nothing to check.
    round: u32,
}

@group(0) @binding(0) var<uniform> pattern: Pattern;
@group(0) @binding(3) var<storage, read_write> data: array<vec4<u32>>;

// Each odd round inverts the one before, so that every bit takes both values.
fn words_of(quad: u32, round: u32) -> vec4<u32> {
    let mixed = (vec4(4u * quad) + vec4(0u, 1u, 2u, 3u) + vec4(pattern.salt + round / 2u)) * 0x9e3779b1u;
    return mixed ^ (mixed >> vec4(15u)) ^ vec4(0u - round % 2u);
}

fn run(group: vec3<u32>, lane: u32) {
    let end = min((group.x + 1u) * TILE_WIDTH, arrayLength(&data));
    for (var quad = group.x * TILE_WIDTH + lane; quad < end; quad += LANES) {
        let found = data[quad];
        let expected = words_of(quad, pattern.round - 1u);
        if pattern.round > 0u && any(found != expected) {
            #unroll i 4
            if found[i] != expected[i] && atomicAdd(&report.checksum, 1u) == 0u {
                report.picks[0] = Pick(4u * quad + i, expected[i], 0.0, 0u, found[i]);
            }
            #end
        }
        data[quad] = words_of(quad, pattern.round);
    }
}
