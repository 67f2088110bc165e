// What the kernels of a linear recurrence share: the gated delta rule, and Mamba-2.
//
// Each head has a matrix M, with a row for each value of a key and a column for each value of its output. For each token:
//     M ← decay·M;  u = rate·(v − Mᵀk);  M ← M + k·uᵀ;  output = Mᵀq + skip·v
// Mamba-2 leaves out the Mᵀk, and only the delta rule scales q and k to unit length. No column reads another.
#import activation
#import runs

struct Scan {
    is_delta: u32,
    key_heads: u32,
    value_heads: u32,
    // A head reads key head `head / sharers % key_heads`.
    sharers: u32,
    key_quads: u32,
    value_size: u32,
    // In quads, as is the input's stride.
    queries_at: u32,
    keys_at: u32,
    values_at: u32,
    input_stride: u32,
    gates_stride: u32,
    output_stride: u32,
    cache_group: u32,
}

const MAX_QUADS = MAX_STATE_ROWS / 4u;

@group(0) @binding(0) var<uniform> scan: Scan;
@group(0) @binding(3) var<storage, read> constants: array<vec4<f32>>; // [heads][growth, bias of the step, skip]
@group(0) @binding(4) var<storage, read> input: array<vec4<f32>>; // [tokens][input_stride]
@group(0) @binding(5) var<storage, read> gates: array<f32>; // [tokens][rates if it has them, steps]
@group(0) @binding(6) var<storage, read_write> states: array<f32>; // [pages][heads][strips][rows][STRIP]
@group(0) @binding(7) var<storage, read_write> output: array<f32>; // [tokens][heads][value_size]

// A workgroup takes one strip of one head's columns.
struct Strip {
    head: u32,
    // Where its query and its key are in a token's input, less `queries_at` or `keys_at`.
    key_at: u32,
    first_column: u32,
}

fn strips_of_a_head() -> u32 {
    return (scan.value_size + STRIP - 1u) / STRIP;
}

fn strip_at(number: u32) -> Strip {
    let head = number / strips_of_a_head();
    return Strip(head, head / scan.sharers % scan.key_heads * scan.key_quads, number % strips_of_a_head() * STRIP);
}

fn state_at(token: u32, position: u32, strip: u32) -> u32 {
    let strips = scan.value_heads * strips_of_a_head();
    return (page_in(scan.cache_group, token, position) * strips + strip) * scan.key_quads * 4u * STRIP;
}

// Four rows of the column that starts at `at`.
fn load_state(at: u32, quad: u32) -> vec4<f32> {
    let first = at + 4u * quad * STRIP;
    return vec4(states[first], states[first + STRIP], states[first + 2u * STRIP], states[first + 3u * STRIP]);
}

fn store_state(at: u32, quad: u32, rows: vec4<f32>) {
    #unroll i 4
    states[at + (4u * quad + i) * STRIP] = rows[i];
    #end
}

// Zero in a column that only pads a strip.
fn value_of(token: u32, head: u32, column: u32) -> f32 {
    let at = head * scan.value_size + min(column, scan.value_size - 1u);
    return select(0.0, input[token * scan.input_stride + scan.values_at + at / 4u][at % 4u], column < scan.value_size);
}

// A device's `log` is too coarse near one, where a series serves.
fn softplus(x: f32) -> f32 {
    let small = exp(-abs(x));
    let series = small * (1.0 - small * (0.5 - small * (0.33333334 - small * 0.25)));
    return max(x, 0.0) + select(log(1.0 + small), series, small < 0.03);
}

// The logarithm of a token's decay, and its rate.
fn gate_of(token: u32, head: u32) -> vec2<f32> {
    let at = token * scan.gates_stride + head;
    let time = softplus(gates[at + scan.is_delta * scan.value_heads] + constants[head].y);
    return vec2(constants[head].x * time, select(time, sigmoid(gates[at]), scan.is_delta != 0u));
}

// What a key and a query are multiplied by, from the sums of their squares.
fn scales_of(squares: vec2<f32>) -> vec2<f32> {
    let query = norm_factor(squares.y, 1e-6) * inverseSqrt(f32(4u * scan.key_quads));
    return select(vec2(1.0), vec2(norm_factor(squares.x, 1e-6), query), scan.is_delta != 0u);
}
