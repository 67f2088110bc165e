// A linear recurrence, CHUNK tokens at a time, in the chunked form of Yang et al.'s "Gated Delta Networks". A state stays
// in registers through a whole run of tokens, with each of its columns shared by PARTS lanes.
//
// All that a chunk needs of the state is its products with the chunk's keys and queries. What the tokens do to each
// other follows from the products among those, so the lanes wait for each other three times a chunk, and not for each token.
#import main
#import recurrence

const CHUNK = 8u;
const PARTS = 4u;
const LANES = PARTS * STRIP;
const_assert LANES == CHUNK * CHUNK;
const OWN_QUADS = MAX_QUADS / PARTS;
// Padded, so that neighbouring tokens fall in different banks.
const LINE = MAX_QUADS + 1u;

var<workgroup> keys: array<vec4<f32>, CHUNK * LINE>;
var<workgroup> queries: array<vec4<f32>, CHUNK * LINE>;
var<workgroup> chunk_gates: array<vec2<f32>, CHUNK>;
// Each lane's part of a column's products with a token's key and query.
var<workgroup> partials: array<vec2<f32>, CHUNK * LANES>;
// For a token and one up to it: that one's key times this one's key and query, each decayed; and the decay between them.
var<workgroup> pairs: array<vec4<f32>, CHUNK * CHUNK>;
// For a token: the scales of its key and query, the decay since the chunk began, and its rate.
var<workgroup> factors: array<vec4<f32>, CHUNK>;

fn stage(first: u32, count: u32, strip: Strip, lane: u32) {
    for (var i = lane; i < count * MAX_QUADS; i += LANES) {
        let quad = i % MAX_QUADS;
        let at = (first + i / MAX_QUADS) * scan.input_stride + strip.key_at + min(quad, scan.key_quads - 1u);
        keys[i / MAX_QUADS * LINE + quad] = select(vec4(0.0), input[at + scan.keys_at], quad < scan.key_quads);
        queries[i / MAX_QUADS * LINE + quad] = select(vec4(0.0), input[at + scan.queries_at], quad < scan.key_quads);
    }
    if lane < count {
        chunk_gates[lane] = gate_of(first + lane, strip.head);
    }
}

fn relate(later: u32, earlier: u32) {
    var sums = vec3(0.0);
    for (var quad = 0u; quad < scan.key_quads; quad++) {
        let key = keys[earlier * LINE + quad];
        let query = queries[later * LINE + quad];
        sums += vec3(dot(key, keys[later * LINE + quad]), dot(key, query), dot(query, query));
    }
    // Logarithms are summed over each stretch, since a difference of two sums would lose a small one.
    var logs = vec2(0.0);
    for (var token = 0u; token <= later; token++) {
        logs += vec2(select(0.0, chunk_gates[token].x, token > earlier), chunk_gates[token].x);
    }
    let decays = exp(logs);
    pairs[later * CHUNK + earlier] = vec4(sums.xy * decays.x, decays.x, 0.0);
    if later == earlier {
        factors[later] = vec4(scales_of(sums.xz), decays.y, chunk_gates[later].y);
    }
}

fn run(group: vec3<u32>, lane: u32) {
    let tokens = run_at(group.y);
    let strip = strip_at(group.x);
    let column = strip.first_column + lane % STRIP;
    let part = lane / STRIP;

    var state = array<vec4<f32>, OWN_QUADS>();
    if token_position(tokens.x) > 0u {
        let at = state_at(tokens.x, token_position(tokens.x) - 1u, group.x) + lane % STRIP;
        #unroll q OWN_QUADS
        let quad = q * PARTS + part;
        state[q] = select(vec4(0.0), load_state(at, min(quad, scan.key_quads - 1u)), quad < scan.key_quads);
        #end
    }

    var count = 0u;
    for (var first = tokens.x; first < tokens.y; first += count) {
        count = min(min(CHUNK, tokens.y - first), PAGE_TOKENS - token_position(first) % PAGE_TOKENS);
        stage(first, count, strip, lane);
        workgroupBarrier();

        if lane / CHUNK < count && lane % CHUNK <= lane / CHUNK {
            relate(lane / CHUNK, lane % CHUNK);
        }
        for (var t = 0u; t < count; t++) {
            var sums = vec2(0.0);
            #unroll q OWN_QUADS
            let at = t * LINE + q * PARTS + part;
            sums = vec2(multiply_add(state[q], keys[at], sums.x), multiply_add(state[q], queries[at], sums.y));
            #end
            partials[t * LANES + lane] = sums;
        }
        workgroupBarrier();

        let last = count - 1u;
        #unroll q OWN_QUADS
        state[q] *= factors[last].z;
        #end
        // What each token's key, as it is staged, is multiplied by when it is added to this column.
        var updates = array<f32, CHUNK>();
        for (var t = 0u; t < count; t++) {
            var sums = vec2(0.0);
            #unroll p PARTS
            sums += partials[t * LANES + p * STRIP + lane % STRIP];
            #end
            let own = factors[t];
            sums *= own.z;
            #unroll s CHUNK - 1
            sums += select(vec2(0.0), pairs[t * CHUNK + s].xy * updates[s], s < t);
            #end
            let value = value_of(first + t, strip.head, column);
            let update = own.w * own.x * (value - select(0.0, own.x * sums.x, scan.is_delta != 0u));
            #unroll s CHUNK - 1
            updates[s] = select(updates[s], update, s == t);
            #end
            if part == 0u && column < scan.value_size {
                let result = own.y * (sums.y + pairs[t * CHUNK + t].y * update) + constants[strip.head].z * value;
                output[(first + t) * scan.output_stride + strip.head * scan.value_size + column] = result;
            }
            let weight = vec4(update * pairs[last * CHUNK + t].z);
            #unroll q OWN_QUADS
            state[q] = fma(keys[t * LINE + q * PARTS + part], weight, state[q]);
            #end
        }

        if is_last_of_page(first + last, tokens.y) {
            let at = state_at(first, token_position(first), group.x) + lane % STRIP;
            #unroll q OWN_QUADS
            if q * PARTS + part < scan.key_quads {
                store_state(at, q * PARTS + part, state[q]);
            }
            #end
        }
        workgroupBarrier();
    }
}
