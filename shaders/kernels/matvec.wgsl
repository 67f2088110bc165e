// One token times a matrix, for decode. A lane sums ROWS rows, and K_LANES lanes share each row.
#import linear

const ROW_LANES = TILE_WIDTH / ROWS;
const LANES = ROW_LANES * K_LANES;

// The part of each row's sum that falls to one lane: every K_LANES-th group, from `first_group`.
fn partial_sums(token: u32, first_row: u32, first_group: u32) -> array<f32, ROWS> {
    var sums: array<f32, ROWS>;
    for (var index = first_group; index < slab.groups; index += K_LANES) {
        var x: array<vec4<f32>, 8>;
        var x_sum = vec4(0.0);
        #unroll i 8
        x[i] = input[(token * slab.groups + index) * 8u + i];
        x_sum += x[i];
        #end

        #unroll r ROWS
        let group = load_group(clamped_row(first_row + r * ROW_LANES), index);
        var halves = vec2(0.0);
        #unroll i 8
        halves[i / 4u] += dot(quad(group, i), x[i]);
        #end
        sums[r] += dot(halves, group.scales);
        if HAS_OFFSET {
            sums[r] -= group.offset * dot(x_sum, vec4(1.0));
        }
        #end
    }
    return sums;
}

#if SPLIT_K
// One sum per row for each lane, or for each subgroup, that shares the row.
var<workgroup> partials: array<f32, TILE_WIDTH * K_LANES>;

fn store_totals(group: vec3<u32>, lane: u32, parts: u32) {
    workgroupBarrier();
    if lane < TILE_WIDTH {
        var total = 0.0;
        for (var part = 0u; part < parts; part++) {
            total += partials[part * TILE_WIDTH + lane];
        }
        store(group.y, group.x * TILE_WIDTH + lane, total);
    }
}
#end

@compute @workgroup_size(LANES)
fn main(
    @builtin(workgroup_id) group: vec3<u32>,
#if SUBGROUPS
    @builtin(num_subgroups) subgroups: u32,
    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_size) size: u32,
    @builtin(subgroup_invocation_id) member: u32,
#else
    @builtin(local_invocation_index) lane: u32,
#end
) {
#if SUBGROUPS
    // Subgroups hold 4 to 128 lanes. Each must span all row lanes, and none may be partly filled.
    const_assert ROW_LANES <= 4u && LANES % 128u == 0u;
    let lane = subgroup * size + member;
#end
    stamp(group, lane);
    let row_lane = lane % ROW_LANES;
    let first_row = group.x * TILE_WIDTH + row_lane;

#if SPLIT_K
    var sums = partial_sums(group.y, first_row, lane / ROW_LANES);
#if SUBGROUPS
    for (var mask = ROW_LANES; mask < size; mask *= 2u) {
        #unroll r ROWS
        sums[r] += subgroupShuffleXor(sums[r], mask);
        #end
    }
    if member < ROW_LANES {
        #unroll r ROWS
        partials[subgroup * TILE_WIDTH + r * ROW_LANES + row_lane] = sums[r];
        #end
    }
    store_totals(group, lane, subgroups);
#else
    #unroll r ROWS
    partials[lane / ROW_LANES * TILE_WIDTH + r * ROW_LANES + row_lane] = sums[r];
    #end
    store_totals(group, lane, K_LANES);
#end
#else
    // A literal first group lets the compiler see that all lanes load the same input.
    let sums = partial_sums(group.y, first_row, 0u);
    #unroll r ROWS
    store(group.y, first_row + r * ROW_LANES, sums[r]);
    #end
#end
}
