// Many tokens times a matrix, on cooperative matrices. DEPTH groups of each row and token are staged at a time,
// and those after them are fetched while they are multiplied. Two BUFFERS halve the barriers.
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
const STRIDE = 32u * DEPTH + 8u;
const LINES = TILE_WIDTH + TILE_TOKENS;
const TILE_HALVES = BUFFERS * LINES * STRIDE; // [buffer][rows, then tokens][STRIDE]
// What a lane stages of the weights, and of the input.
const GROUPS = (TILE_WIDTH * DEPTH + LANES - 1u) / LANES;
const PIECES = 4u * TILE_TOKENS * DEPTH / LANES;

// A cooperative store cannot be clipped, so at the edges sums leave through here, a matrix at a time.
var<workgroup> finished: array<f32, PARTS * SIZE * SIZE>;

struct Fetched {
    weights: array<Packed, GROUPS>,
    pieces: array<vec4<u32>, PIECES>,
}

// The token of a piece, and its place in that token's line. Eight neighbours write to eight lines, and so to
// different banks.
fn piece_of(item: u32) -> vec2<u32> {
    return vec2((item / 16u * 8u + item % 8u) % TILE_TOKENS, item / (2u * TILE_TOKENS) * 2u + item / 8u % 2u);
}

// Past the end of the rows, it takes their last group again.
fn fetch_all(work: Work, group: vec3<u32>, lane: u32, first: u32) -> Fetched {
    var fetched: Fetched;
    #unroll g TILE_WIDTH * DEPTH + LANES - 1 / LANES
    let item = g * LANES + lane;
    if TILE_WIDTH * DEPTH >= LANES || item < TILE_WIDTH * DEPTH {
        let row = clamped_row(work, group.x * TILE_WIDTH + item % TILE_WIDTH);
        fetched.weights[g] = fetch(row, min(first + item / TILE_WIDTH % DEPTH, slab.groups - 1u));
    }
    #end
    #unroll p 4 * TILE_TOKENS * DEPTH / LANES
    let piece = piece_of(p * LANES + lane);
    let vector = input_vector(work, group.y * TILE_TOKENS + piece.x);
    let sixteen = min(2u * first + piece.y / 2u, 2u * slab.groups - 1u);
    fetched.pieces[p] = input[halves_at(vector, slab.groups, sixteen) + piece.y % 2u];
    #end
    return fetched;
}

fn stage(fetched: Fetched, lane: u32, first: u32, first_line: u32) {
    #unroll p 4 * TILE_TOKENS * DEPTH / LANES
    let piece = piece_of(p * LANES + lane);
    let at = (first_line + TILE_WIDTH + piece.x) * (STRIDE / 4u) + 2u * piece.y;
    put_quad(at, bitcast<vec4<f16>>(fetched.pieces[p].xy));
    put_quad(at + 1u, bitcast<vec4<f16>>(fetched.pieces[p].zw));
    #end
    #unroll g TILE_WIDTH * DEPTH + LANES - 1 / LANES
    let item = g * LANES + lane;
    if TILE_WIDTH * DEPTH >= LANES || item < TILE_WIDTH * DEPTH {
        let place = item / TILE_WIDTH % DEPTH;
        let weights = unpack(fetched.weights[g], min(first + place, slab.groups - 1u));
        put_group(first_line + item % TILE_WIDTH, place, half_quads(weights));
    }
    #end
}

// The first token and the first row of matrix (t, r) of a part.
fn corner_of(group: vec3<u32>, part: u32, t: u32, r: u32) -> vec2<u32> {
    let within = vec2(part / PARTS_ACROSS * DOWN + t, part % PARTS_ACROSS * ACROSS + r);
    return vec2(group.y * TILE_TOKENS, group.x * TILE_WIDTH) + SIZE * within;
}

// Whether matrices can go straight to the output. Its vectors beyond the step's count are never read.
fn is_whole(work: Work, group: vec3<u32>) -> bool {
    let has_room = (work.tokens + SIZE - 1u) / SIZE * SIZE <= slab.max_tokens;
    let is_aligned = slab.first_row % 4u == 0u && (group.x + 1u) * TILE_WIDTH <= slab.rows;
    return ROUTED == 0u && slab.has_bias == 0u && has_room && is_aligned;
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

fn run(group: vec3<u32>, member: Member) {
    let work = work_of(group);
    if group.y * TILE_TOKENS >= work.tokens {
        return;
    }
    let whole = is_whole(work, group);
    // naga fails on a cooperative store whose stride is loaded in the call itself.
    let stride = slab.output_stride;
    for (var first_part = 0u; first_part < PARTS; first_part += member.subgroups) {
        let part = first_part + member.subgroup;
        let is_busy = part < PARTS && corner_of(group, part, 0u, 0u).x < work.tokens;
        var fetched = fetch_all(work, group, member.lane, 0u);
        var sums = array<Sums, DOWN * ACROSS>();
        if whole && is_busy && slab.accumulate != 0u {
            #unroll t DOWN
            if corner_of(group, part, t, 0u).x < work.tokens {
                #unroll r ACROSS
                sums[t * ACROSS + r] = coopLoadT<Sums>(&output[output_at(corner_of(group, part, t, r))], stride);
                #end
            }
            #end
        }

        for (var first = 0u; first < slab.groups; first += DEPTH) {
            let first_line = first / DEPTH % BUFFERS * LINES;
            stage(fetched, member.lane, first, first_line);
            fetched = fetch_all(work, group, member.lane, first + DEPTH);
            workgroupBarrier();
            let rows_at = first_line + part % PARTS_ACROSS * ACROSS * SIZE;
            let tokens_at = first_line + TILE_WIDTH + part / PARTS_ACROSS * DOWN * SIZE;
            #unroll d DEPTH
            if is_busy && (d == 0u || first + d < slab.groups) {
                // A loop, which real compilers unroll, and which a software adapter compiles four times as fast.
                for (var k = 0u; k < 32u / SIZE; k++) {
                    var weights: array<Right, ACROSS>;
                    #unroll r ACROSS
                    weights[r] = right_from(rows_at + r * SIZE, 32u * d + k * SIZE);
                    #end
                    #unroll t DOWN
                    let x = left_from(tokens_at + t * SIZE, 32u * d + k * SIZE);
                    #unroll r ACROSS
                    sums[t * ACROSS + r] = coopMultiplyAdd(x, weights[r], sums[t * ACROSS + r]);
                    #end
                    #end
                }
            }
            #end
            if BUFFERS == 1u {
                workgroupBarrier();
            }
        }

        if whole {
            #unroll t DOWN
            if is_busy && corner_of(group, part, t, 0u).x < work.tokens {
                #unroll r ACROSS
                coopStoreT(sums[t * ACROSS + r], &output[output_at(corner_of(group, part, t, r))], stride);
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
