// Joins the spans that `attention.wgsl` left, with an online softmax. A lane takes one value.
#import main
#import mask

@group(0) @binding(3) var<storage, read> partials: array<f32>;
@group(0) @binding(4) var<storage, read_write> output: array<f32>; // [tokens][heads][HEAD_SIZE]

const LANES = TILE_WIDTH;

fn run(group: vec3<u32>, lane: u32) {
    let token = step.words[step.singles_at + group.y];
    let spans = span_count(visible_range(token));
    let i = group.x * TILE_WIDTH + lane;
    if spans == 1u || i >= heads.query_heads * HEAD_SIZE {
        return;
    }
    var peak = -1e30;
    var sums = vec2(0.0);
    for (var first = 0u; first < spans; first += AHEAD) {
        // For each span: its largest score, its weighted sum and its total weight.
        var loaded: array<vec3<f32>, AHEAD>;
        var higher = peak;
        #unroll a AHEAD
        let at = partial_at(group.y, i / HEAD_SIZE, min(first + a, spans - 1u));
        loaded[a] = vec3(partials[at + HEAD_SIZE], partials[at + i % HEAD_SIZE], partials[at + HEAD_SIZE + 1u]);
        higher = max(higher, loaded[a].x);
        #end
        sums *= exp(peak - higher);
        #unroll a AHEAD
        sums += loaded[a].yz * select(0.0, exp(loaded[a].x - higher), first + a < spans);
        #end
        peak = higher;
    }
    output[token * heads.stride + i] = sums.x / sums.y;
}
