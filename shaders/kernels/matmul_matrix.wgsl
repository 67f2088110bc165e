// Many tokens times a matrix, on cooperative matrices: f16 tiles, f32 sums.
//
// The tile is cut into PARTS squares of FRAGMENTS x FRAGMENTS matrices, and a subgroup sums one
// square. The subgroup size is not known. With fewer subgroups than squares, the workgroup goes
// round again; with more, the spare ones only help to stage. The probe finds the LANES that fits.
//
// With two BUFFERS, one group is staged while the one before it is multiplied. That halves the
// barriers, and lets some subgroups multiply while others wait for memory.
#import mark
#import linear
#import half_tiles

#if MATRIX_16
alias Inputs = coop_mat16x16<f16, A>;
alias Weights = coop_mat16x16<f16, B>;
alias Sums = coop_mat16x16<f32, C>;
const SIZE = 16u;
#else
alias Inputs = coop_mat8x8<f16, A>;
alias Weights = coop_mat8x8<f16, B>;
alias Sums = coop_mat8x8<f32, C>;
const SIZE = 8u;
#end

const SIDE = FRAGMENTS * SIZE;
const PARTS_ACROSS = TILE_WIDTH / SIDE;
const PARTS = PARTS_ACROSS * (TILE_TOKENS / SIDE);
// A group, padded so that neighbouring rows fall in different banks and stay 16-byte aligned.
const STRIDE = 40u;

const LINES = TILE_WIDTH + TILE_TOKENS;
const AHEAD = BUFFERS - 1u;

var<workgroup> tile: array<f16, BUFFERS * LINES * STRIDE>; // [buffer][rows, then tokens][STRIDE]
// Cooperative stores cannot be clipped or added, so sums leave through here, a matrix at a time.
var<workgroup> finished: array<f32, PARTS * SIZE * SIZE>;

fn put(line: u32, i: u32, values: vec4<f32>) {
    let halves = staged(values);
    #unroll j 4
    tile[line * STRIDE + 4u * i + j] = halves[j];
    #end
}

fn stage(work: Work, group: vec3<u32>, lane: u32, index: u32) {
    let first_line = index % BUFFERS * LINES;
    for (var line = lane; line < LINES; line += LANES) {
        if line < TILE_WIDTH {
            let weights = load_group(clamped_row(work, group.x * TILE_WIDTH + line), index);
            #unroll i 8
            put(first_line + line, i, scaled_quad(weights, i));
            #end
        } else {
            let start = input_start(work, group.y * TILE_TOKENS + line - TILE_WIDTH) + 8u * index;
            #unroll i 8
            put(first_line + line, i, input[start + i]);
            #end
        }
    }
}

// Stores matrix (t, r) of each square from `first_part` up to `end_part`.
fn store_finished(work: Work, group: vec3<u32>, lane: u32, first_part: u32, end_part: u32, t: u32, r: u32) {
    workgroupBarrier();
    for (var i = first_part * SIZE * SIZE + lane; i < end_part * SIZE * SIZE; i += LANES) {
        let part = i / (SIZE * SIZE);
        let token = group.y * TILE_TOKENS + part / PARTS_ACROSS * SIDE + t * SIZE + i / SIZE % SIZE;
        store(work, token, group.x * TILE_WIDTH + part % PARTS_ACROSS * SIDE + r * SIZE + i % SIZE, finished[i]);
    }
    workgroupBarrier();
}

fn run(group: vec3<u32>, lane: u32, subgroup: u32, subgroups: u32) {
    let work = work_of(group);
    if group.y * TILE_TOKENS >= work.tokens {
        return;
    }
    for (var first_part = 0u; first_part < PARTS; first_part += subgroups) {
        let part = first_part + subgroup;
        let weights_at = part % PARTS_ACROSS * SIDE * STRIDE;
        let inputs_at = (TILE_WIDTH + part / PARTS_ACROSS * SIDE) * STRIDE;
        var sums: array<Sums, FRAGMENTS * FRAGMENTS>;

        for (var index = 0u; index < slab.groups + AHEAD; index++) {
            if index < slab.groups {
                stage(work, group, lane, index);
            }
            if AHEAD == 0u {
                workgroupBarrier();
            }
            if part < PARTS && index >= AHEAD {
                let buffer_at = (index - AHEAD) % BUFFERS * LINES * STRIDE;
                for (var k = buffer_at; k < buffer_at + 32u; k += SIZE) {
                    #unroll t FRAGMENTS
                    let x = coopLoadT<Inputs>(&tile[inputs_at + t * SIZE * STRIDE + k], STRIDE);
                    #unroll r FRAGMENTS
                    let weights = coopLoad<Weights>(&tile[weights_at + r * SIZE * STRIDE + k], STRIDE);
                    sums[t * FRAGMENTS + r] = coopMultiplyAdd(x, weights, sums[t * FRAGMENTS + r]);
                    #end
                    #end
                }
            }
            workgroupBarrier();
        }

        #unroll t FRAGMENTS
        #unroll r FRAGMENTS
        if part < PARTS {
            coopStoreT(sums[t * FRAGMENTS + r], &finished[part * SIZE * SIZE], SIZE);
        }
        store_finished(work, group, lane, first_part, min(first_part + subgroups, PARTS), t, r);
        #end
        #end
    }
}

@compute @workgroup_size(LANES)
fn main(
    @builtin(workgroup_id) group: vec3<u32>,
    @builtin(num_workgroups) grid: vec3<u32>,
    @builtin(local_invocation_index) lane: u32,
    @builtin(subgroup_id) subgroup: u32,
    @builtin(num_subgroups) subgroups: u32,
) {
    let mark = mark_of(group, grid);
    run(group, lane, subgroup, subgroups);
    stamp(mark, lane);
}
