// Many tokens times a matrix, on cooperative matrices. A group of each row and token is staged at a time,
// and the next is fetched while it is multiplied. Two BUFFERS halve the barriers.
//
// The tile is cut into PARTS of ACROSS x DOWN matrices, and a subgroup sums one. With fewer subgroups than
// parts, the workgroup goes round again; with more, the spare ones only help to stage. The probe finds what fits.
#import subgroup_main
#import linear
#import half_weights
#import half_tile

alias Prepared = vec4<u32>;

const PARTS_ACROSS = TILE_WIDTH / (ACROSS * SIZE);
const PARTS = PARTS_ACROSS * (TILE_TOKENS / (DOWN * SIZE));
// Padded, so that neighbouring lines fall in different banks and stay 16-byte aligned.
const STRIDE = 32u + 8u;
const LINES = TILE_WIDTH + TILE_TOKENS;
const TILE_HALVES = BUFFERS * LINES * STRIDE; // [buffer][rows, then tokens][STRIDE]
// A lane stages a row, if there is one for it, and this many pieces of the input.
const PIECES = 4u * TILE_TOKENS / LANES;
const_assert TILE_WIDTH <= LANES;

// A cooperative store cannot be clipped, so at the edges sums leave through here, a matrix at a time.
var<workgroup> finished: array<f32, PARTS * SIZE * SIZE>;

struct Fetched {
    weights: Packed,
    pieces: array<vec4<u32>, PIECES>,
}

// The token of a piece, and its place in that token's line. Eight neighbours write to eight lines, and so to
// different banks.
fn piece_of(item: u32) -> vec2<u32> {
    return vec2((item / 16u * 8u + item % 8u) % TILE_TOKENS, item / (2u * TILE_TOKENS) * 2u + item / 8u % 2u);
}

fn fetch_all(work: Work, group: vec3<u32>, lane: u32, index: u32) -> Fetched {
    var fetched: Fetched;
    if lane < TILE_WIDTH {
        fetched.weights = fetch(clamped_row(work, group.x * TILE_WIDTH + lane), index);
    }
    #unroll p PIECES
    let piece = piece_of(p * LANES + lane);
    let vector = input_vector(work, group.y * TILE_TOKENS + piece.x);
    fetched.pieces[p] = input[halves_at(vector, slab.groups, 2u * index + piece.y / 2u) + piece.y % 2u];
    #end
    return fetched;
}

fn stage(fetched: Fetched, lane: u32, index: u32, first_line: u32) {
    #unroll p PIECES
    let piece = piece_of(p * LANES + lane);
    let at = (first_line + TILE_WIDTH + piece.x) * (STRIDE / 4u) + 2u * piece.y;
    put_quad(at, bitcast<vec4<f16>>(fetched.pieces[p].xy));
    put_quad(at + 1u, bitcast<vec4<f16>>(fetched.pieces[p].zw));
    #end
    if lane < TILE_WIDTH {
        put_group(first_line + lane, 0u, half_quads(unpack(fetched.weights, index)));
    }
}

// The first token and the first row of matrix (t, r) of a part.
fn corner_of(group: vec3<u32>, part: u32, t: u32, r: u32) -> vec2<u32> {
    let within = vec2(part / PARTS_ACROSS * DOWN + t, part % PARTS_ACROSS * ACROSS + r);
    return vec2(group.y * TILE_TOKENS, group.x * TILE_WIDTH) + SIZE * within;
}

// Whether matrices can go straight to the output. Its vectors beyond the step's count are never read.
// No driver checks the bounds of a cooperative store, so this is all that keeps one inside the buffer.
fn stores_directly(work: Work, group: vec3<u32>) -> bool {
    let has_room = (work.tokens + SIZE - 1u) / SIZE * SIZE <= slab.max_tokens;
    let is_aligned = slab.first_row % 4u == 0u && (group.x + 1u) * TILE_WIDTH <= slab.rows;
    // Metal's specification has no addition of matrices.
    let can_add = MATRIX_16 != 0u || slab.accumulate == 0u;
    return ROUTED == 0u && slab.has_bias == 0u && has_room && is_aligned && can_add;
}

fn output_at(corner: vec2<u32>) -> u32 {
    return corner.x * slab.output_stride + slab.first_row + corner.y;
}

fn store_finished(work: Work, group: vec3<u32>, lane: u32, first_part: u32, end_part: u32, t: u32, r: u32) {
    workgroupBarrier();
    for (var i = first_part * SIZE * SIZE + lane; i < end_part * SIZE * SIZE; i += LANES) {
        let corner = corner_of(group, i / (SIZE * SIZE), t, r);
        store(work, corner.x + i / SIZE % SIZE, corner.y + i % SIZE, finished[i]);
    }
    workgroupBarrier();
}

fn run(group: vec3<u32>, member: Member, subgroup_size: u32) {
    let work = work_of(group);
    if group.y * TILE_TOKENS >= work.tokens {
        return;
    }
    // naga fails on a cooperative store whose stride is loaded in the call itself.
    let stride = slab.output_stride;
    for (var first_part = 0u; first_part < PARTS; first_part += member.subgroups) {
        let part = first_part + member.subgroup;
        let is_busy = part < PARTS && corner_of(group, part, 0u, 0u).x < work.tokens;
        var fetched = fetch_all(work, group, member.lane, 0u);
        var sums = array<Sums, DOWN * ACROSS>();
#if MATRIX_16
        // Zeros that come from a product get aligned registers. Plain ones have NVK move every sum at every turn.
        #unroll i DOWN * ACROSS
        sums[i] = coopMultiplyAdd(Left(), Right(), Sums());
        #end
#end
        for (var index = 0u; index < slab.groups; index++) {
            let first_line = index % BUFFERS * LINES;
            stage(fetched, member.lane, index, first_line);
            fetched = fetch_all(work, group, member.lane, min(index + 1u, slab.groups - 1u));
            workgroupBarrier();
            let rows_at = first_line + part % PARTS_ACROSS * ACROSS * SIZE;
            let tokens_at = first_line + TILE_WIDTH + part / PARTS_ACROSS * DOWN * SIZE;
            if is_busy {
                // A loop, which real compilers unroll, and which a software adapter compiles four times as fast.
                for (var column = 0u; column < 32u; column += SIZE) {
                    var weights: array<Right, ACROSS>;
                    #unroll r ACROSS
                    weights[r] = right_from(rows_at + r * SIZE, column);
                    #end
                    #unroll t DOWN
                    let x = left_from(tokens_at + t * SIZE, column);
                    #unroll r ACROSS
                    sums[t * ACROSS + r] = coopMultiplyAdd(x, weights[r], sums[t * ACROSS + r]);
                    #end
                    #end
                }
            }
            if BUFFERS == 1u {
                workgroupBarrier();
            }
        }

        if stores_directly(work, group) {
            #unroll t DOWN
            if is_busy && corner_of(group, part, t, 0u).x < work.tokens {
                #unroll r ACROSS
                let at = output_at(corner_of(group, part, t, r));
                var result = sums[t * ACROSS + r];
#if MATRIX_16
                // Added last, since sums that began at a large residual would round it at every turn.
                if slab.accumulate != 0u {
                    result = result + coopLoadT<Sums>(&output[at], stride);
                }
#end
                coopStoreT(result, &output[at], stride);
                #end
            }
            #end
            workgroupBarrier();
        } else {
            #unroll t DOWN
            #unroll r ACROSS
            if is_busy {
                coopStoreT(sums[t * ACROSS + r], &finished[part * SIZE * SIZE], SIZE);
            }
            store_finished(work, group, member.lane, first_part, min(first_part + member.subgroups, PARTS), t, r);
            #end
            #end
        }
    }
    check_f16_range(widest);
}
