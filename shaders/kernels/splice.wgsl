// Gives each token of an image one plane of its vector, which comes with the step. A lane takes one value.
#import main

struct Splice {
    width: u32,
    stride: u32,
    // The first takes the place of the token's values, and the others are added to them.
    plane: u32,
}

@group(0) @binding(0) var<uniform> splice: Splice;
@group(0) @binding(3) var<storage, read_write> output: array<f32>; // [tokens][width]

const LANES = TILE_WIDTH;

fn run(group: vec3<u32>, lane: u32) {
    let i = group.x * TILE_WIDTH + lane;
    let start = token_word(group.y, 11u);
    if i < splice.width && start != 0u {
        let at = group.y * splice.stride + i;
        let value = bitcast<f32>(step.words[start + splice.plane * splice.width + i]);
        output[at] = select(output[at] + value, value, splice.plane == 0u);
    }
}
