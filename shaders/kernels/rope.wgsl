// Norms heads if the model does, turns queries and keys by their token's position, and writes keys
// and values to the cache. A lane takes one octet, and a workgroup as many whole heads as fit.
#import main
#import floats
#import narrow
#import cache
#import turn

// Each pair's rate of turning in a short sequence and in a long one, and its axis. Then the bits of the norms' gains.
@group(0) @binding(3) var<storage, read> constants: array<u32>; // [pairs, pairs, pairs, query gain, key gain, value gain]
@group(0) @binding(4) var<storage, read> input: array<f32>; // [tokens][queries, keys, values]
@group(0) @binding(5) var<storage, read_write> queries: array<vec4<f32>>; // [tokens][heads][2 * OCTETS]
@group(0) @binding(6) var<storage, read_write> keys: array<Stored>;
@group(0) @binding(7) var<storage, read_write> values: array<Stored>;

var<workgroup> squares: array<f32, TILE_WIDTH>;

struct Head {
    start: u32,
    pairs: u32,
    rates_at: u32,
    // Where its gain is among the constants, and the factor that norms it. Zero if it is not normed.
    gain_at: u32,
    factor: f32,
}

// These choose with `select`, since branches would have each load wait for the one before.
fn normed(head: Head, i: u32) -> f32 {
    let gain = head.factor * bitcast<f32>(constants[select(0u, head.gain_at + i, heads.epsilon > 0.0)]);
    return input[head.start + i] * select(gain, 1.0, head.factor == 0.0);
}

fn turned(head: Head, wanted: u32, axes: vec3<u32>) -> f32 {
    let i = min(wanted, HEAD_SIZE - 1u);
    let own = normed(head, i);
    let turns = i < 2u * head.pairs;
    let place = paired(i, head.pairs, heads.paired_by_halves != 0u);
    let partner = normed(head, select(i, place.partner, turns)) * place.sign;
    let rate = constants[select(0u, head.rates_at + place.pair, turns)];
    let position = along(axes, constants[select(0u, 2u * heads.pairs + place.pair, turns)]);
    let result = select(own, turn(own, partner, position, rate) * heads.magnitude, turns);
    return select(0.0, result, wanted < HEAD_SIZE);
}

#if CACHE_Q8
// Magnitudes are compared as bits, so that a NaN wins and shows in the result.
var<workgroup> magnitudes: array<u32, TILE_WIDTH>;

// The scale of the lane's block of four octets.
fn block_scale(lane: u32, octet: u32, own: Octet) -> f32 {
    let bits = max(bitcast<vec4<u32>>(own.low) << vec4(1u), bitcast<vec4<u32>>(own.high) << vec4(1u));
    magnitudes[lane] = max(max(bits.x, bits.y), max(bits.z, bits.w)) >> 1u;
    workgroupBarrier();
    var largest = 0u;
    for (var other = octet / 4u * 4u; other < min(octet / 4u * 4u + 4u, OCTETS); other++) {
        largest = max(largest, magnitudes[min(lane - octet + other, TILE_WIDTH - 1u)]);
    }
    return bitcast<f32>(largest) / 127.0;
}

fn to_quants(quad: vec4<f32>, scale: f32) -> u32 {
    return pack4xI8(vec4<i32>(round(quad / max(scale, 1e-30))));
}
#else
fn to_stored(octet: Octet) -> Stored {
#if CACHE_F32
    return octet;
#else
    check_f16_range(max(quad_peak_bits(octet.low), quad_peak_bits(octet.high)));
    let low = round_to_f16(octet.low);
    let high = round_to_f16(octet.high);
    return vec4(pack2x16float(low.xy), pack2x16float(low.zw), pack2x16float(high.xy), pack2x16float(high.zw));
#end
}
#end

const LANES = TILE_WIDTH;

fn run(group: vec3<u32>, lane: u32) {
    const TOGETHER = TILE_WIDTH / OCTETS;
    let token = group.y;
    let octet = lane % OCTETS;
    let first_value_head = heads.query_heads + heads.kv_heads;
    let wanted = group.x * TOGETHER + lane / OCTETS;
    let number = min(wanted, first_value_head + heads.kv_heads - 1u);
    let is_query = number < heads.query_heads;
    let is_value = number >= first_value_head;
    let rates_at = token_word(token, 5u) * heads.pairs;
    var head = Head(token * heads.stride + number * HEAD_SIZE, select(heads.pairs, 0u, is_value), rates_at, 0u, 0.0);

    if heads.epsilon > 0.0 {
        var own = 0.0;
        for (var i = 8u * octet; i < min(8u * octet + 8u, HEAD_SIZE); i++) {
            own += input[head.start + i] * input[head.start + i];
        }
        squares[lane] = own;
        workgroupBarrier();
        var total = 0.0;
        for (var other = 0u; other < OCTETS; other++) {
            total += squares[min(lane - octet + other, TILE_WIDTH - 1u)];
        }
        let is_normed = number < heads.normed_heads;
        head.gain_at = 3u * heads.pairs + HEAD_SIZE * (u32(!is_query) + u32(is_value & is_normed));
        head.factor = select(0.0, norm_factor(total / f32(HEAD_SIZE), heads.epsilon), is_normed);
    }

    let position = token_position(token);
    let axes = token_axes(token);
    var result: Octet;
    #unroll i 4
    result.low[i] = turned(head, 8u * octet + i, axes);
    result.high[i] = turned(head, 8u * octet + 4u + i, axes);
    #end
#if CACHE_Q8
    let scale = block_scale(lane, octet, result);
#end
    if wanted != number || lane >= TOGETHER * OCTETS {
        return;
    }
    if is_query {
        let at = token * query_stride() + 2u * (number * OCTETS + octet);
        let factor = 1.0 + heads.growth * log(f32(position / heads.period + 1u));
        queries[at] = result.low * factor;
        queries[at + 1u] = result.high * factor;
        return;
    }

    let kv_head = (number - heads.query_heads) % heads.kv_heads;
    let cell = cell_of(token_page(token, position), kv_head, position % PAGE_TOKENS);
    let at = select(key_at(cell, octet), value_at(cell, octet), is_value);
#if CACHE_Q8
    // The lanes of a block all write its scale.
    let scale_at = block_scale_at(cell, octet);
    let words = vec3(to_quants(result.low, scale), to_quants(result.high, scale), bitcast<u32>(scale));
    if is_value {
        values[at] = words.x;
        values[at + 1u] = words.y;
        values[scale_at] = words.z;
    } else {
        keys[at] = words.x;
        keys[at + 1u] = words.y;
        keys[scale_at] = words.z;
    }
#else
    let stored = to_stored(result);
    if is_value {
        values[at] = stored;
    } else {
        keys[at] = stored;
    }
#end
}
