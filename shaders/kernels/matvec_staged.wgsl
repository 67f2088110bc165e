// One token or a few times a matrix. The input goes through workgroup memory a CHUNK of groups at a time, each lane
// staging OWN octets of it, so it is read and normed once for all the rows. A lane sums ROWS rows, and asks for all
// its weights of a chunk before it waits for any.
//
// With DOT, the input is rounded to 16 bits, which int8 dot products take as two digits.
#import subgroup_main
#import fused

const ROW_LANES = TILE_WIDTH / ROWS;
const K_LANES = LANES / ROW_LANES;
// The lanes that stage one token, and the groups that are staged of them all.
const STAGERS = LANES / TILE_TOKENS;
const CHUNK = STAGERS * OWN / 4u;
const PLACES = CHUNK * TILE_TOKENS;
const TURNS = CHUNK / K_LANES;

alias Octet = array<vec4<f32>, 2>;

// Of the half of a group that a lane and its neighbour hold.
fn total_of(x: Octet) -> f32 {
    let own = dot(x[0] + x[1], vec4(1.0));
    return own + subgroupShuffleXor(own, 1u);
}

#if DOT
// For each half of a group: its high digits, and its low ones.
var<workgroup> digits: array<vec2<u32>, 8u * PLACES>; // [half][digit][place][octet]
// Each half's scale, and the sum of its values.
var<workgroup> staged_factors: array<vec2<f32>, 2u * PLACES>; // [place][half]

struct Staged {
    digits: array<vec4<u32>, 4>,
    scales: vec2<f32>,
    totals: vec2<f32>,
}

fn stage(octet: u32, x: Octet) {
    const LARGEST = 127.0 * 256.0;
    // Added to this, a value is rounded into the float's low bits. The 128 lets the low digit be signed.
    const ROUNDER = 12582912.0 + 128.0;
    let peak = max(quad_peak_bits(x[0]), quad_peak_bits(x[1]));
    let scale = bitcast<f32>(max(peak, subgroupShuffleXor(peak, 1u))) / LARGEST;
    let inverse = 1.0 / max(scale, 1e-35);
    var high: vec2<u32>;
    var low: vec2<u32>;
    #unroll i 2
    let bits = bitcast<vec4<u32>>(fma(x[i], vec4(inverse), vec4(ROUNDER)));
    let pairs = (bits.xy & vec2(0xffffu)) | (bits.zw << vec2(16u));
    high[i] = ((pairs.x >> 8u) & 0x00ff00ffu) | (pairs.y & 0xff00ff00u);
    low[i] = ((pairs.x & 0x00ff00ffu) | ((pairs.y << 8u) & 0xff00ff00u)) ^ 0x80808080u;
    #end
    let at = 2u * (octet / 2u % 2u * 2u * PLACES + octet / 4u) + octet % 2u;
    digits[at] = high;
    digits[at + 2u * PLACES] = low;
    staged_factors[octet / 2u] = vec2(scale, total_of(x));
}

fn staged(place: u32) -> Staged {
    var all: array<vec4<u32>, 4>;
    #unroll i 4
    all[i] = vec4(digits[2u * (i * PLACES + place)], digits[2u * (i * PLACES + place) + 1u]);
    #end
    let both = vec4(staged_factors[2u * place], staged_factors[2u * place + 1u]);
    return Staged(all, both.xz, both.yw);
}

fn dots(weights: Group, x: Staged) -> vec2<f32> {
    var sums: vec2<i32>;
    #unroll side 2
    let high = dot16(weights.quants[side], x.digits[2u * side], 0);
    sums[side] = dot16(weights.quants[side], x.digits[2u * side + 1u], high << 8u);
    #end
    return vec2<f32>(sums) * x.scales;
}
#else
var<workgroup> quads: array<vec4<f32>, 8u * PLACES>; // [quad][place]
var<workgroup> totals: array<f32, 2u * PLACES>; // [place][half]

struct Staged {
    quads: array<vec4<f32>, 8>,
    totals: vec2<f32>,
}

fn stage(octet: u32, x: Octet) {
    #unroll i 2
    quads[(octet % 4u * 2u + i) * PLACES + octet / 4u] = x[i];
    #end
    totals[octet / 2u] = total_of(x);
}

fn staged(place: u32) -> Staged {
    var x: Staged;
    #unroll i 8
    x.quads[i] = quads[i * PLACES + place];
    #end
    x.totals = vec2(totals[2u * place], totals[2u * place + 1u]);
    return x;
}

fn dots(weights: Group, x: Staged) -> vec2<f32> {
    var sums = vec2(0.0);
    #unroll i 8
    sums[i / 4u] = multiply_add(quad(weights, i), x.quads[i], sums[i / 4u]);
    #end
    return sums;
}
#end

// One token's sums of the rows, for each run of lanes that spans the row lanes and fills a subgroup.
var<workgroup> partials: array<f32, K_LANES * TILE_WIDTH>;
// For each subgroup, which holds at least four lanes, or for each token in it.
var<workgroup> partial_squares: array<f32, LANES / 4u>;

alias Sums = array<array<f32, ROWS>, TILE_TOKENS>;

fn finish_all(work: Work, group: vec3<u32>, lane: u32, subgroup_size: u32, own_sums: Sums, own_squares: f32) {
    let together = min(subgroup_size, STAGERS);
    var squares = own_squares;
    for (var mask = 1u; mask < together; mask *= 2u) {
        squares += subgroupShuffleXor(squares, mask);
    }
    if lane % together == 0u {
        partial_squares[lane / together] = squares;
    }

    let span = max(subgroup_size, ROW_LANES);
    var both = vec2(0.0);
    #unroll t TILE_TOKENS
    var sums = own_sums[t];
    for (var mask = ROW_LANES; mask < subgroup_size; mask *= 2u) {
        #unroll r ROWS
        sums[r] += subgroupShuffleXor(sums[r], mask);
        #end
    }
    if t > 0u {
        workgroupBarrier();
    }
    if lane % span < ROW_LANES {
        #unroll r ROWS
        partials[lane / span * TILE_WIDTH + r * ROW_LANES + lane % ROW_LANES] = sums[r];
        #end
    }
    workgroupBarrier();
    if lane / HALF == t {
        for (var at = lane % HALF; at < LANES / span * TILE_WIDTH; at += TILE_WIDTH) {
            both += vec2(partials[at], partials[at + HALF]);
        }
    }
    #end

    if lane < TILE_TOKENS * HALF {
        var total = 0.0;
        for (var part = 0u; part < STAGERS / together; part++) {
            total += partial_squares[lane / HALF * (STAGERS / together) + part];
        }
        finish(work, group, lane / HALF, lane % HALF, both, total);
    }
}

fn run(group: vec3<u32>, member: Member, subgroup_size: u32) {
    let work = work_of(group);
    if group.y * TILE_TOKENS >= work.tokens {
        return;
    }
    let lane = member.lane;
    let start = input_start(work, group.y * TILE_TOKENS + select(lane / STAGERS, 0u, ONE_TOKEN != 0u));
    var rows: array<u32, ROWS>;
    #unroll r ROWS
    rows[r] = clamped_row(work, row_of(group.x, r * ROW_LANES + lane % ROW_LANES));
    #end

    var sums: Sums;
    var squares = 0.0;
    for (var first = 0u; first < slab.groups; first += CHUNK) {
        // Past the end, a lane takes the last values again, and its sum is left out.
        let wanted = 4u * first + lane % STAGERS;
        let last = 4u * slab.groups - 1u;
        var x: array<Octet, OWN>;
        #unroll o OWN
        let at = start + 2u * min(wanted + o * STAGERS, last);
        x[o] = Octet(input[at], input[at + 1u]);
        #end
        var packed: array<array<Packed, ROWS>, TURNS>;
        #unroll turn TURNS
        #unroll r ROWS
        packed[turn][r] = fetch(rows[r], min(first + turn * K_LANES + lane / ROW_LANES, slab.groups - 1u));
        #end
        #end
        if is_normed() {
            #unroll o OWN
            let octet = wanted + o * STAGERS;
            squares += select(0.0, dot(x[o][0], x[o][0]) + dot(x[o][1], x[o][1]), octet <= last);
            #unroll i 2
            x[o][i] *= factors[2u * min(octet, last) + i];
            #end
            #end
        }
        workgroupBarrier();
        #unroll o OWN
        stage((lane / STAGERS * OWN + o) * STAGERS + lane % STAGERS, x[o]);
        #end
        workgroupBarrier();

        // A turn past the end is not skipped, since compilers would move its loads into the branch.
        #unroll turn TURNS
        let place = turn * K_LANES + lane / ROW_LANES;
        var weights: array<Group, ROWS>;
        #unroll r ROWS
        weights[r] = unpack(packed[turn][r], first + place);
        #end
        #unroll t TILE_TOKENS
        if t == 0u || group.y * TILE_TOKENS + t < work.tokens {
            let values = staged(t * CHUNK + place);
            #unroll r ROWS
            var sum = dot(dots(weights[r], values), weights[r].scales);
            if HAS_OFFSET {
                sum -= dot(values.totals, weights[r].offsets);
            }
            sums[t][r] += select(0.0, sum, first + place < slab.groups);
            #end
        }
        #end
        #end
    }
    finish_all(work, group, lane, subgroup_size, sums, squares);
}
