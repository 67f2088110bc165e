// The RMS norm of each head, where attention has not taken it in. SHARERS lanes take one head.
#import main
#import floats

struct HeadNorm {
    heads: u32,
    head_size: u32,
    stride: u32,
    epsilon: f32,
}

@group(0) @binding(0) var<uniform> norm: HeadNorm;
@group(0) @binding(3) var<storage, read> gain: array<f32>;
@group(0) @binding(4) var<storage, read> input: array<f32>; // [vectors][heads][head_size]
@group(0) @binding(5) var<storage, read_write> output: array<f32>;

const LANES = TILE_WIDTH * SHARERS;

var<workgroup> partials: array<f32, LANES>;

fn run(group: vec3<u32>, lane: u32) {
    let head = group.x * TILE_WIDTH + lane / SHARERS;
    let start = group.y * norm.stride + head * norm.head_size;
    let size = select(0u, norm.head_size, head < norm.heads);
    var squares = 0.0;
    for (var i = lane % SHARERS; i < size; i += SHARERS) {
        squares += input[start + i] * input[start + i];
    }
#if SHARERS - 1
    partials[lane] = squares;
    workgroupBarrier();
    squares = 0.0;
    for (var other = 0u; other < SHARERS; other++) {
        squares += partials[lane - lane % SHARERS + other];
    }
#end
    let factor = norm_factor(squares / f32(norm.head_size), norm.epsilon);
    for (var i = lane % SHARERS; i < size; i += SHARERS) {
        output[start + i] = input[start + i] * factor * gain[i];
    }
}
