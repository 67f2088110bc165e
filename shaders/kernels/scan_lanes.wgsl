// A linear recurrence, a token at a time. A lane takes one column of a state through a whole run of tokens.
// With no barrier, this suits adapters that run on a CPU.
#import main
#import recurrence

const LANES = STRIP;

fn run(group: vec3<u32>, lane: u32) {
    let tokens = run_at(group.y);
    let strip = strip_at(group.x);
    let column = strip.first_column + lane;
    let has_past = token_position(tokens.x) > 0u;
    var before = state_at(tokens.x, max(token_position(tokens.x), 1u) - 1u, group.x) + lane;
    for (var token = tokens.x; token < tokens.y; token++) {
        let keys = token * scan.input_stride + scan.keys_at + strip.key_at;
        let queries = token * scan.input_stride + scan.queries_at + strip.key_at;
        let after = state_at(token, token_position(token), group.x) + lane;
        let is_fresh = !has_past & (token == tokens.x);
        var recalled = vec4(0.0);
        var key_squares = vec4(0.0);
        var query_squares = vec4(0.0);
        for (var quad = 0u; quad < scan.is_delta * scan.key_quads; quad++) {
            let key = input[keys + quad];
            recalled = fma(load_state(before, quad), key, recalled);
            key_squares = fma(key, key, key_squares);
            query_squares = fma(input[queries + quad], input[queries + quad], query_squares);
        }
        let scales = scales_of(vec2(dot(key_squares, vec4(1.0)), dot(query_squares, vec4(1.0))));
        let gate = gate_of(token, strip.head);
        let decay = exp(gate.x);
        let value = value_of(token, strip.head, column);
        let known = select(decay * scales.x * dot(recalled, vec4(1.0)), 0.0, is_fresh);
        let update = gate.y * scales.x * (value - known);
        var sums = vec4(0.0);
        for (var quad = 0u; quad < scan.key_quads; quad++) {
            let rows = select(load_state(before, quad) * decay, vec4(0.0), is_fresh) + input[keys + quad] * update;
            store_state(after, quad, rows);
            sums = fma(rows, input[queries + quad], sums);
        }
        if column < scan.value_size {
            let result = scales.y * dot(sums, vec4(1.0)) + constants[strip.head].z * value;
            output[token * scan.output_stride + strip.head * scan.value_size + column] = result;
        }
        before = after;
    }
}
