// A linear recurrence, a token at a time. A lane holds one column of a state through a whole run of tokens.
// With no barrier, this suits adapters that run on a CPU.
#import main
#import recurrence

const LANES = STRIP;

// Of a key or a query, which is padded with zeros.
fn quad_of(start: u32, quad: u32) -> vec4<f32> {
    return select(vec4(0.0), input[start + min(quad, scan.key_quads - 1u)], quad < scan.key_quads);
}

fn run(group: vec3<u32>, lane: u32) {
    let tokens = run_at(group.y);
    let strip = strip_at(group.x);
    let column = strip.first_column + lane;
    var state = array<vec4<f32>, MAX_QUADS>();
    if token_position(tokens.x) > 0u {
        let at = state_at(tokens.x, token_position(tokens.x) - 1u, group.x) + lane;
        #unroll q MAX_QUADS
        state[q] = select(vec4(0.0), load_state(at, min(q, scan.key_quads - 1u)), q < scan.key_quads);
        #end
    }
    for (var token = tokens.x; token < tokens.y; token++) {
        let keys = token * scan.input_stride + scan.keys_at + strip.key_at;
        let queries = token * scan.input_stride + scan.queries_at + strip.key_at;
        var recalled = vec4(0.0);
        var key_squares = vec4(0.0);
        #unroll q MAX_QUADS
        let key = quad_of(keys, q);
        recalled = fma(state[q], key, recalled);
        key_squares = fma(key, key, key_squares);
        #end
        let key_scale = scales_of(vec2(dot(key_squares, vec4(1.0)), 0.0)).x;
        let gate = gate_of(token, strip.head);
        let decay = exp(gate.x);
        let value = value_of(token, strip.head, column);
        let known = select(0.0, decay * key_scale * dot(recalled, vec4(1.0)), scan.is_delta != 0u);
        let update = vec4(gate.y * key_scale * (value - known));
        var sums = vec4(0.0);
        var query_squares = vec4(0.0);
        #unroll q MAX_QUADS
        let query = quad_of(queries, q);
        state[q] = fma(quad_of(keys, q), update, state[q] * decay);
        sums = fma(state[q], query, sums);
        query_squares = fma(query, query, query_squares);
        #end
        if column < scan.value_size {
            let read = scales_of(vec2(0.0, dot(query_squares, vec4(1.0)))).y * dot(sums, vec4(1.0));
            output[token * scan.output_stride + strip.head * scan.value_size + column] = read + constants[strip.head].z * value;
        }
        if is_last_of_page(token, tokens.y) {
            let at = state_at(token, token_position(token), group.x) + lane;
            #unroll q MAX_QUADS
            if q < scan.key_quads {
                store_state(at, q, state[q]);
            }
            #end
        }
    }
}
