// RoPE on its own, where attention has not taken it in. A lane takes one value.
#import main
#import turn

struct Rotate {
    width: u32,
    stride: u32,
    head_size: u32,
    pairs: u32,
    paired_by_halves: u32,
    magnitude: f32,
}

@group(0) @binding(0) var<uniform> rotate: Rotate;
@group(0) @binding(3) var<storage, read> rates: array<u32>; // [short sequence, long sequence, axis][pairs]
@group(0) @binding(4) var<storage, read> input: array<f32>; // [tokens][heads][head_size]
@group(0) @binding(5) var<storage, read_write> output: array<f32>;

const LANES = TILE_WIDTH;

fn run(group: vec3<u32>, lane: u32) {
    let column = group.x * TILE_WIDTH + lane;
    if column < rotate.width {
        let at = group.y * rotate.stride + column;
        let i = column % rotate.head_size;
        var result = input[at];
        if i < 2u * rotate.pairs {
            let place = paired(i, rotate.pairs, rotate.paired_by_halves != 0u);
            let rate = rates[token_word(group.y, 5u) * rotate.pairs + place.pair];
            let partner = input[at - i + place.partner] * place.sign;
            let position = along(token_axes(group.y), rates[2u * rotate.pairs + place.pair]);
            result = turn(result, partner, position, rate) * rotate.magnitude;
        }
        output[at] = result;
    }
}
