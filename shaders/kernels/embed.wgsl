// Looks up each token's row of the embedding table. A lane decodes one group.
#import step
#import weights

@group(0) @binding(5) var<storage, read_write> output: array<vec4<f32>>; // [tokens][groups * 8]

@compute @workgroup_size(TILE_WIDTH)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    stamp(group, lane);
    let index = group.x * TILE_WIDTH + lane;
    // Wraps to a large number when the row lies in an earlier slab.
    let row = token_id(group.y) - slab.first_row;
    if index < slab.groups && row < slab.rows {
        let weights = load_group(row, index);
        #unroll i 8
        output[(group.y * slab.groups + index) * 8u + i] = scaled_quad(weights, i);
        #end
    }
}
