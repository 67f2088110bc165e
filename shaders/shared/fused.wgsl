// A product that FUSES can also take the RMS norm before it and the gated activation after it, which saves
// decode two dispatches in every block.
#import linear
#import activation

const HALF = TILE_WIDTH / 2u;

fn is_gated() -> bool {
    return FUSES != 0u && slab.activation != 0u;
}

fn is_normed() -> bool {
    return FUSES != 0u && slab.epsilon > 0.0;
}

// In a gated slab the gate's rows come first. A tile takes some of them, and the same rows of `up`.
fn row_of(tile: u32, place: u32) -> u32 {
    return select(tile * TILE_WIDTH + place, tile * HALF + place % HALF + place / HALF * slab.rows / 2u, is_gated());
}

// Stores the sums of a place in the tile's first half, and of the same place in its second.
fn finish(work: Work, group: vec3<u32>, t: u32, place: u32, sums: vec2<f32>, squares: f32) {
    var results = sums;
    if is_normed() {
        results *= norm_factor(squares / f32(slab.columns), slab.epsilon);
    }
    let token = group.y * TILE_TOKENS + t;
    let row = row_of(group.x, place);
    if !is_gated() {
        store(work, token, row, results.x);
        store(work, token, row + HALF, results.y);
    } else if row < slab.rows / 2u {
        store(work, token, row, activation(slab.activation, results.x, 1.0) * results.y);
    }
}
