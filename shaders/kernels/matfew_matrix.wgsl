// A few tokens times a matrix, on cooperative matrices. Each lane stages one group at a time, so a tile of few rows
// goes DEPTH groups deep. The subgroups share those out, and their sums are added at the end.
//
// The time goes on reading the weights, so a lane fetches AHEAD of the group that it stages.
#import subgroup_main
#import fused
#import half_weights
#import half_tile

alias Prepared = f16;

const DEPTH = LANES / TILE_WIDTH;
const STRIDE = 32u * DEPTH + 8u;
const TILE_HALVES = TILE_WIDTH * STRIDE;
const ACROSS = TILE_WIDTH / SIZE;
const_assert TILE_TOKENS == SIZE;
const RESULTS = TILE_TOKENS * HALF;

var<workgroup> finished: array<f32, DEPTH * RESULTS>; // [subgroups][tokens][half of the rows]

fn inputs_at(token: u32, index: u32, column: u32) -> Left {
    return coopLoadT<Left>(&input[8u * halves_at(token, slab.groups, 2u * index + column / 16u) + column % 16u], 16u);
}

fn run(group: vec3<u32>, member: Member, subgroup_size: u32) {
    let work = work_of(group);
    let line = member.lane % TILE_WIDTH;
    let place = member.lane / TILE_WIDTH;
    let row = clamped_row(work, row_of(group.x, line));
    let last = slab.groups - 1u;
    var packed: array<Packed, AHEAD>;
    #unroll a AHEAD
    packed[a] = fetch(row, min(a * DEPTH + place, last));
    #end

    var sums: array<Sums, ACROSS>;
    for (var start = 0u; start < slab.groups; start += AHEAD * DEPTH) {
        #unroll a AHEAD
        let first = start + a * DEPTH;
        if first < slab.groups {
            put_group(line, place, half_quads(unpack(packed[a], min(first + place, last))));
            packed[a] = fetch(row, min(first + AHEAD * DEPTH + place, last));
            workgroupBarrier();
            for (var own = member.subgroup; own < min(DEPTH, slab.groups - first); own += member.subgroups) {
                for (var column = 0u; column < 32u; column += SIZE) {
                    let x = inputs_at(group.y * TILE_TOKENS, first + own, column);
                    #unroll r ACROSS
                    sums[r] = coopMultiplyAdd(x, right_from(r * SIZE, 32u * own + column), sums[r]);
                    #end
                }
            }
            workgroupBarrier();
        }
        #end
    }
    check_f16_range(widest);

    // A gate needs the same place in both halves of the tile, so a lane keeps those.
    const_assert RESULTS <= LANES;
    var totals = vec2(0.0);
    #unroll side 2
    if member.subgroup < DEPTH {
        #unroll r ACROSS / 2
        coopStoreT(sums[side * ACROSS / 2u + r], &finished[member.subgroup * RESULTS + r * SIZE], HALF);
        #end
    }
    workgroupBarrier();
    for (var part = 0u; part < min(DEPTH, member.subgroups); part++) {
        totals[side] += finished[part * RESULTS + member.lane % RESULTS];
    }
    workgroupBarrier();
    #end
    if member.lane < RESULTS {
        finish(work, group, member.lane / HALF, member.lane % HALF, totals, 0.0);
    }
}
