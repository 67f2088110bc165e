// Looks up a row of a table for each token. A lane decodes one group.
#import main
#import weights

@group(0) @binding(5) var<storage, read_write> output: array<vec4<f32>>; // [tokens][groups * 8]

const LANES = TILE_WIDTH;

fn run(group: vec3<u32>, lane: u32) {
    let index = group.x * TILE_WIDTH + lane;
    // Wraps to a large number when the row lies in an earlier slab.
    let row = token_word(group.y, slab.lookup) - slab.first_row;
    if index < slab.groups && row < slab.rows {
        let weights = load_group(row, index);
        let start = (group.y * slab.groups + index) * 8u;
        #unroll i 8
        var result = scaled_quad(weights, i) * slab.scale;
        if slab.accumulate != 0u {
            result += output[start + i];
        }
        output[start + i] = result;
        #end
    }
}
