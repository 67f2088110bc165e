// Many tokens times a quantised matrix, in packed int8 dot products. It is tiled like `matmul_tiled`, but weights
// keep their quants. A lane fetches its next group while the last is multiplied.
#import main
#import linear

alias Prepared = vec4<u32>;

const ROW_LANES = TILE_WIDTH / ROWS;
const TOKEN_LANES = TILE_TOKENS / TOKENS;
const LANES = ROW_LANES * TOKEN_LANES;
const_assert TILE_WIDTH + TILE_TOKENS == LANES;

// A lane's group: rows first, then tokens.
var<workgroup> low_quants: array<vec4<u32>, LANES>;
var<workgroup> high_quants: array<vec4<u32>, LANES>;
// A row's scales and offsets, or a token's floats as `prepared.wgsl` has them.
var<workgroup> staged_factors: array<vec4<f32>, LANES>;

// `line` is the lane's row, or its vector of the input.
fn fetch_own(lane: u32, line: u32, index: u32) -> Packed {
    if lane < TILE_WIDTH {
        return fetch(line, index);
    }
    let at = bytes_at(line, slab.groups, index);
    return Packed(input[at], input[at + BAND], input[at + 2u * BAND]);
}

// Subtracts MIDDLE from every byte, with no borrow between bytes. That leaves most formats with no offset.
fn centred(quants: vec4<u32>) -> vec4<u32> {
    if HAS_OFFSET && !HAS_MINIMUM {
        return (quants + vec4((128u - MIDDLE) * 0x01010101u)) ^ vec4(0x80808080u);
    }
    return quants;
}

fn stage(lane: u32, packed: Packed, index: u32) {
    var own = packed;
    if lane < TILE_WIDTH {
        let weights = unpack(packed, index);
        own = Packed(centred(weights.quants[0]), centred(weights.quants[1]), bitcast<vec4<u32>>(vec4(weights.scales, weights.offsets)));
    }
    low_quants[lane] = own.low;
    high_quants[lane] = own.high;
    staged_factors[lane] = bitcast<vec4<f32>>(own.words);
}

fn staged(lane: u32) -> Group {
    return Group(array(low_quants[lane], high_quants[lane]), staged_factors[lane].xy, staged_factors[lane].zw);
}

fn plus_product(sum: f32, weights: Group, x: Group) -> f32 {
    let floats = vec4(x.scales, x.offsets);
    let low = dot16(weights.quants[0], x.quants[0], 0);
    if HAS_TWO_SCALES {
        let dots = vec2(f32(low), f32(dot16(weights.quants[1], x.quants[1], 0)));
        let result = fma(dot(dots, weights.scales), floats.x, sum);
        return select(result, result - dot(weights.offsets, floats.yz), HAS_MINIMUM);
    }
    let result = fma(f32(dot16(weights.quants[1], x.quants[1], low)), weights.scales.x * floats.x, sum);
    return select(result, fma(-weights.offsets.x, floats.w, result), HAS_MINIMUM);
}

fn run(group: vec3<u32>, lane: u32) {
    let work = work_of(group);
    if group.y * TILE_TOKENS >= work.tokens {
        return;
    }
    let row_lane = lane % ROW_LANES;
    let token_lane = lane / ROW_LANES;
    let vector = input_vector(work, group.y * TILE_TOKENS + lane % TILE_TOKENS);
    let line = select(vector, clamped_row(work, group.x * TILE_WIDTH + lane), lane < TILE_WIDTH);
    const_assert TILE_WIDTH % TILE_TOKENS == 0u;

    var sums: array<array<f32, ROWS>, TOKENS>;
    var packed = fetch_own(lane, line, 0u);
    for (var index = 0u; index < slab.groups; index++) {
        stage(lane, packed, index);
        packed = fetch_own(lane, line, min(index + 1u, slab.groups - 1u));
        workgroupBarrier();

        var rows: array<Group, ROWS>;
        #unroll r ROWS
        rows[r] = staged(r * ROW_LANES + row_lane);
        #end
        #unroll t TOKENS
        let x = staged(TILE_WIDTH + t * TOKEN_LANES + token_lane);
        #unroll r ROWS
        sums[t][r] = plus_product(sums[t][r], rows[r], x);
        #end
        #end
        workgroupBarrier();
    }

    #unroll t TOKENS
    #unroll r ROWS
    let token = group.y * TILE_TOKENS + t * TOKEN_LANES + token_lane;
    store(work, token, group.x * TILE_WIDTH + r * ROW_LANES + row_lane, sums[t][r]);
    #end
    #end
}
