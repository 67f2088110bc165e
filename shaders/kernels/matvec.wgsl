// A few tokens times a matrix, in registers. A lane sums ROWS rows for every token of the tile, and
// K_LANES lanes share each row.
//
// If it TOUCHES, it reads a word of each cache line of the next tile. A software adapter's lanes wait for
// lines one at a time, whereas those loads overlap, and lead the CPU to fetch further ahead.
#import fused

const ROW_LANES = TILE_WIDTH / ROWS;
const LANES = ROW_LANES * K_LANES;
const_assert ROWS % 2u == 0u;

// For each token: a sum for each row, and then the sum of the input's squares.
alias Sums = array<array<f32, ROWS + 1u>, TILE_TOKENS>;

// The part of each sum that falls to one lane: every K_LANES-th group, from `first_group`.
fn partial_sums(work: Work, group: vec3<u32>, row_lane: u32, first_group: u32, normed: bool) -> Sums {
    var starts: array<u32, TILE_TOKENS>;
    #unroll t TILE_TOKENS
    starts[t] = input_start(work, group.y * TILE_TOKENS + t);
    #end
    var rows: array<u32, ROWS>;
    #unroll r ROWS
    rows[r] = clamped_row(work, row_of(group.x, r * ROW_LANES + row_lane));
    #end

    var sums: Sums;
    var touched = 0u;
    for (var index = first_group; index < slab.groups; index += K_LANES) {
#if TOUCHES
        #unroll r ROWS
        touched ^= touch(clamped_row(work, row_of(group.x + 1u, r * ROW_LANES)), index);
        #end
#end
#if ONE_TOKEN
        // Scales and offsets are applied once to each sixteen weights.
        var x: array<vec4<f32>, 8>;
        #unroll i 8
        x[i] = input[starts[0] + 8u * index + i];
        #end
        if normed {
            var squares = vec4(0.0);
            #unroll i 8
            squares = fma(x[i], x[i], squares);
            x[i] *= factors[8u * index + i];
            #end
            sums[0][ROWS] += dot(squares, vec4(1.0));
        }
        let totals = vec2(dot(x[0] + x[1] + x[2] + x[3], vec4(1.0)), dot(x[4] + x[5] + x[6] + x[7], vec4(1.0)));

        #unroll r ROWS
        let weights = load_group(rows[r], index);
        var quarters = vec4(0.0);
        #unroll i 8
        quarters[i / 2u] = multiply_add(quad(weights, i), x[i], quarters[i / 2u]);
        #end
        sums[0][r] += dot(quarters.xz + quarters.yw, weights.scales);
        if HAS_OFFSET {
            sums[0][r] -= dot(totals, weights.offsets);
        }
        #end
#else
        // Weights are scaled once for all the tokens.
        var groups: array<Group, ROWS>;
        #unroll r ROWS
        groups[r] = load_group(rows[r], index);
        #end

        #unroll i 8
        var gain = vec4(1.0);
        if normed {
            gain = factors[8u * index + i];
        }
        var weights: array<vec4<f32>, ROWS>;
        #unroll r ROWS
        weights[r] = scaled_quad(groups[r], i) * gain;
        #end
        #unroll t TILE_TOKENS
        let x = input[starts[t] + 8u * index + i];
        #unroll r ROWS
        sums[t][r] = multiply_add(weights[r], x, sums[t][r]);
        #end
        sums[t][ROWS] = multiply_add(x, x, sums[t][ROWS]);
        #end
        #end
#end
    }
#if TOUCHES
    // A product's `lookup` is zero, which the compiler cannot know. So the touches stay.
    sums[0][ROWS] += f32(touched & slab.lookup);
#end
    return sums;
}

#if SPLIT_K
// For each lane or subgroup that shares the rows, and each token: the rows' sums, then the squares'.
const LINE = TILE_WIDTH + 1u;
var<workgroup> partials: array<f32, K_LANES * TILE_TOKENS * LINE>;

fn leave(sums: Sums, part: u32, row_lane: u32) {
    #unroll t TILE_TOKENS
    let line = (part * TILE_TOKENS + t) * LINE;
    #unroll r ROWS
    partials[line + r * ROW_LANES + row_lane] = sums[t][r];
    #end
    if row_lane == 0u {
        partials[line + TILE_WIDTH] = sums[t][ROWS];
    }
    #end
}

fn finish_parts(work: Work, group: vec3<u32>, lane: u32, parts: u32) {
    workgroupBarrier();
    if lane < TILE_TOKENS * HALF {
        let place = lane % HALF;
        var totals = vec3(0.0);
        for (var part = 0u; part < parts; part++) {
            let line = (part * TILE_TOKENS + lane / HALF) * LINE;
            totals += vec3(partials[line + place], partials[line + HALF + place], partials[line + TILE_WIDTH]);
        }
        finish(work, group, lane / HALF, place, totals.xy, totals.z);
    }
}
#end

#if SUBGROUPS
#import subgroup_main

fn run(group: vec3<u32>, member: Member, subgroup_size: u32) {
    // Subgroups hold 4 to 128 lanes, and each must span all row lanes.
    const_assert ROW_LANES <= 4u && LANES % 128u == 0u;
    let lane = member.lane;
#else
#import main

fn run(group: vec3<u32>, lane: u32) {
#end
    let work = work_of(group);
    if group.y * TILE_TOKENS >= work.tokens {
        return;
    }
    let row_lane = lane % ROW_LANES;

#if SPLIT_K
    var sums = partial_sums(work, group, row_lane, lane / ROW_LANES, is_normed());
#if SUBGROUPS
    for (var mask = ROW_LANES; mask < subgroup_size; mask *= 2u) {
        #unroll t TILE_TOKENS
        #unroll r ROWS
        sums[t][r] += subgroupShuffleXor(sums[t][r], mask);
        #end
        sums[t][ROWS] += subgroupShuffleXor(sums[t][ROWS], mask);
        #end
    }
    if lane % subgroup_size < ROW_LANES {
        leave(sums, member.subgroup, row_lane);
    }
    finish_parts(work, group, lane, member.subgroups);
#else
    leave(sums, lane / ROW_LANES, row_lane);
    finish_parts(work, group, lane, K_LANES);
#end
#else
    // A literal first group lets the compiler see that all lanes load the same input. For one token,
    // a branch in the loop would hide that again, so each case has its own loop.
    var sums: Sums;
    if ONE_TOKEN != 0u && is_normed() {
        sums = partial_sums(work, group, row_lane, 0u, true);
    } else {
        sums = partial_sums(work, group, row_lane, 0u, ONE_TOKEN == 0u && is_normed());
    }
    // Left as loops, since unrolled they would take longer to compile than all the rest.
    var ended = sums;
    for (var t = 0u; t < TILE_TOKENS; t++) {
        for (var r = 0u; r < ROWS / 2u; r++) {
            finish(work, group, t, r * ROW_LANES + row_lane, vec2(ended[t][r], ended[t][r + ROWS / 2u]), ended[t][ROWS]);
        }
    }
#end
}
