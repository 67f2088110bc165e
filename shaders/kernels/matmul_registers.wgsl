// Many tokens times a matrix, tiled in registers alone. A lane sums ROWS rows for every token of
// the tile. With no barrier and no workgroup memory, this suits adapters that run on a CPU.
#import linear

const LANES = TILE_WIDTH / ROWS;

@compute @workgroup_size(LANES)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    stamp(group, lane);
    let first_row = group.x * TILE_WIDTH + lane;
    let first_token = group.y * TILE_TOKENS;

    var starts: array<u32, TILE_TOKENS>;
    #unroll t TILE_TOKENS
    starts[t] = input_start(first_token + t);
    #end

    var sums: array<array<f32, ROWS>, TILE_TOKENS>;
    for (var index = 0u; index < slab.groups; index++) {
        var groups: array<Group, ROWS>;
        #unroll r ROWS
        groups[r] = load_group(clamped_row(first_row + r * LANES), index);
        #end

        #unroll i 8
        var weights: array<vec4<f32>, ROWS>;
        #unroll r ROWS
        weights[r] = scaled_quad(groups[r], i);
        #end
        #unroll t TILE_TOKENS
        let x = input[starts[t] + 8u * index + i];
        #unroll r ROWS
        sums[t][r] = multiply_add(weights[r], x, sums[t][r]);
        #end
        #end
        #end
    }

    #unroll t TILE_TOKENS
    #unroll r ROWS
    store(first_token + t, first_row + r * LANES, sums[t][r]);
    #end
    #end
}
