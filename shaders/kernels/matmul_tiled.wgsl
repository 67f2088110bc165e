// Many tokens times a matrix, for prefill. One group of each row and token is decoded into
// workgroup memory at a time; from there a lane sums ROWS rows for TOKENS tokens.
#import main
#import linear

const ROW_LANES = TILE_WIDTH / ROWS;
const TOKEN_LANES = TILE_TOKENS / TOKENS;
const LANES = ROW_LANES * TOKEN_LANES;
const_assert TILE_WIDTH + TILE_TOKENS == LANES;

#if F16
// Half the workgroup memory, and half the traffic through it. The sums are still f32.
#import half_weights
alias Prepared = vec4<u32>;
alias Staged = vec4<f16>;

fn stage_row(lane: u32, weights: Group) {
    let quads = half_quads(weights);
    #unroll i 8
    weight_tile[i * TILE_WIDTH + lane] = quads[i];
    #end
}

fn stage_token(token: u32, vector: u32, index: u32) {
    #unroll i 4
    let piece = input[halves_at(vector, slab.groups, 2u * index + i / 2u) + i % 2u];
    input_tile[2u * i * TILE_TOKENS + token] = bitcast<Staged>(piece.xy);
    input_tile[(2u * i + 1u) * TILE_TOKENS + token] = bitcast<Staged>(piece.zw);
    #end
}
#else
alias Staged = vec4<f32>;

fn stage_row(lane: u32, weights: Group) {
    #unroll i 8
    weight_tile[i * TILE_WIDTH + lane] = scaled_quad(weights, i);
    #end
}

fn stage_token(token: u32, vector: u32, index: u32) {
    #unroll i 8
    input_tile[i * TILE_TOKENS + token] = input[8u * (vector * slab.groups + index) + i];
    #end
}
#end

var<workgroup> weight_tile: array<Staged, 8u * TILE_WIDTH>; // [8][rows]
var<workgroup> input_tile: array<Staged, 8u * TILE_TOKENS>; // [8][tokens]

// Each lane stages one row or one token.
fn stage(work: Work, group: vec3<u32>, lane: u32, index: u32) {
    if lane < TILE_WIDTH {
        stage_row(lane, load_group(clamped_row(work, group.x * TILE_WIDTH + lane), index));
    } else {
        let token = lane - TILE_WIDTH;
        stage_token(token, input_vector(work, group.y * TILE_TOKENS + token), index);
    }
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
        stage(work, group, lane, index);
        workgroupBarrier();
        for (var i = 0u; i < 8u; i++) {
            var weights: array<vec4<f32>, ROWS>;
            #unroll r ROWS
            weights[r] = vec4<f32>(weight_tile[i * TILE_WIDTH + r * ROW_LANES + row_lane]);
            #end
            #unroll t TOKENS
            let x = vec4<f32>(input_tile[i * TILE_TOKENS + t * TOKEN_LANES + token_lane]);
            #unroll r ROWS
            sums[t][r] = multiply_add(weights[r], x, sums[t][r]);
            #end
            #end
        }
        workgroupBarrier();
    }
#if F16
    check_f16_range(widest);
#end

    #unroll t TOKENS
    #unroll r ROWS
    let token = group.y * TILE_TOKENS + t * TOKEN_LANES + token_lane;
    store(work, token, group.x * TILE_WIDTH + r * ROW_LANES + row_lane, sums[t][r]);
    #end
    #end
}
