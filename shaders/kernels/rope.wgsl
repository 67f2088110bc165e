// Turns queries and keys by their token's position, and writes keys and values to the cache.
// A lane takes one octet of one head.
#import step
#import cache

// Each pair's turn per position, in units of 2^-32 of a circle.
@group(0) @binding(3) var<storage, read> turns: array<u32>; // [pairs]
@group(0) @binding(4) var<storage, read> input: array<f32>; // [tokens][queries, keys, values]
@group(0) @binding(5) var<storage, read_write> queries: array<vec4<f32>>; // [tokens][heads][2 * OCTETS]
@group(0) @binding(6) var<storage, read_write> keys: array<Stored>;
@group(0) @binding(7) var<storage, read_write> values: array<Stored>;

const RADIANS_PER_UNIT = 1.4629180792671596e-9;

// Value `i` of the head that starts at `start`, whose first `pairs` pairs are turned.
fn turned(start: u32, i: u32, pairs: u32, position: u32) -> f32 {
    if i >= HEAD_SIZE {
        return 0.0;
    }
    let own = input[start + i];
    if i >= 2u * pairs {
        return own;
    }
    let by_halves = heads.paired_by_halves != 0u;
    let second = select(i % 2u == 1u, i >= pairs, by_halves);
    let gap = select(1u, pairs, by_halves);
    let first = select(i, i - gap, second);
    let partner = select(-input[start + first + gap], input[start + first], second);
    // The product wraps at a full circle, which keeps the angle where `sin` and `cos` are accurate.
    let angle = f32(bitcast<i32>(position * turns[select(first / 2u, first, by_halves)])) * RADIANS_PER_UNIT;
    return own * cos(angle) + partner * sin(angle);
}

@compute @workgroup_size(TILE_WIDTH)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    stamp(group, lane);
    let token = group.y;
    let head = (group.x * TILE_WIDTH + lane) / OCTETS;
    let octet = (group.x * TILE_WIDTH + lane) % OCTETS;
    let first_value_head = heads.query_heads + heads.kv_heads;
    if head >= first_value_head + heads.kv_heads {
        return;
    }

    let position = token_position(token);
    let start = token * heads.stride + head * HEAD_SIZE;
    let pairs = select(heads.pairs, 0u, head >= first_value_head);
    var result: Octet;
    #unroll i 4
    result.low[i] = turned(start, 8u * octet + i, pairs, position);
    result.high[i] = turned(start, 8u * octet + 4u + i, pairs, position);
    #end

    let page = token_page(token, position / PAGE_TOKENS);
    let slot = position % PAGE_TOKENS;
    if head < heads.query_heads {
        let at = token * query_stride() + 2u * (head * OCTETS + octet);
        queries[at] = result.low;
        queries[at + 1u] = result.high;
    } else if head < first_value_head {
        keys[key_index(page, head - heads.query_heads, slot, octet)] = to_stored(result);
    } else {
        values[value_index(page, head - first_value_head, slot, octet)] = to_stored(result);
    }
}
