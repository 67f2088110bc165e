// Many tokens times a quantised matrix, in packed int8 dot products. It is tiled like
// `matmul_tiled`, but weights keep their quants, and each group of the input is rounded to int8.
#import main
#import linear

const ROW_LANES = TILE_WIDTH / ROWS;
const TOKEN_LANES = TILE_TOKENS / TOKENS;
const LANES = ROW_LANES * TOKEN_LANES;
const_assert TILE_WIDTH + TILE_TOKENS == LANES;

// A lane's group: rows first, then tokens.
var<workgroup> low_quants: array<vec4<u32>, LANES>;
var<workgroup> high_quants: array<vec4<u32>, LANES>;
// A row's scales and offsets, or a token's scale twice and the sum of each half of its values.
var<workgroup> staged_factors: array<vec4<f32>, LANES>;

fn rounded_input(start: u32) -> Group {
    var x: array<vec4<f32>, 8>;
    // Magnitudes are compared as bits, so that a NaN wins and shows in the result.
    var peaks = vec4(0u);
    var totals = vec2(0.0);
    #unroll i 8
    x[i] = input[start + i];
    peaks = max(peaks, bitcast<vec4<u32>>(x[i]) & vec4(0x7fffffffu));
    totals[i / 4u] += dot(x[i], vec4(1.0));
    #end
    let scale = bitcast<f32>(max(max(peaks.x, peaks.y), max(peaks.z, peaks.w))) / 127.0;
    let inverse = 1.0 / max(scale, 1e-30);
    var quants: array<vec4<u32>, 2>;
    #unroll i 8
    quants[i / 4u][i % 4u] = pack4xI8(vec4<i32>(round(x[i] * inverse)));
    #end
    return Group(quants, vec2(scale), totals);
}

fn dot16(a: vec4<u32>, b: vec4<u32>) -> f32 {
    return f32(dot4I8Packed(a.x, b.x) + dot4I8Packed(a.y, b.y) + dot4I8Packed(a.z, b.z) + dot4I8Packed(a.w, b.w));
}

fn staged(lane: u32) -> Group {
    return Group(array(low_quants[lane], high_quants[lane]), staged_factors[lane].xy, staged_factors[lane].zw);
}

fn run(group: vec3<u32>, lane: u32) {
    let work = work_of(group);
    if group.y * TILE_TOKENS >= work.tokens {
        return;
    }
    let row_lane = lane % ROW_LANES;
    let token_lane = lane / ROW_LANES;

    var sums: array<array<f32, ROWS>, TOKENS>;
    for (var index = 0u; index < slab.groups; index++) {
        var own: Group;
        if lane < TILE_WIDTH {
            own = load_group(clamped_row(work, group.x * TILE_WIDTH + lane), index);
        } else {
            own = rounded_input(input_start(work, group.y * TILE_TOKENS + lane - TILE_WIDTH) + 8u * index);
        }
        low_quants[lane] = own.quants[0];
        high_quants[lane] = own.quants[1];
        staged_factors[lane] = vec4(own.scales, own.offsets);
        workgroupBarrier();

        var rows: array<Group, ROWS>;
        #unroll r ROWS
        rows[r] = staged(r * ROW_LANES + row_lane);
        #end
        #unroll t TOKENS
        let x = staged(TILE_WIDTH + t * TOKEN_LANES + token_lane);
        #unroll r ROWS
        let dots = vec2(dot16(rows[r].quants[0], x.quants[0]), dot16(rows[r].quants[1], x.quants[1]));
        sums[t][r] += dot(dots, rows[r].scales) * x.scales.x;
        if HAS_OFFSET {
            sums[t][r] -= dot(rows[r].offsets, x.offsets);
        }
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
