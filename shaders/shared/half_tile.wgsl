// A tile of TILE_HALVES values in workgroup memory, which matrices are loaded from. It is written four at a time,
// but Metal, whose matrices are 8 x 8, loads them only from arrays of scalars.
#import matrices

#if MATRIX_16
const CELL = 4u;
var<workgroup> tile: array<vec4<f16>, TILE_HALVES / CELL>;

fn put_quad(at: u32, values: vec4<f16>) {
    tile[at] = values;
}
#else
const CELL = 1u;
var<workgroup> tile: array<f16, TILE_HALVES>;

fn put_quad(at: u32, values: vec4<f16>) {
    #unroll j 4
    tile[4u * at + j] = values[j];
    #end
}
#end

// Lines are STRIDE values apart, and these take a matrix from `column` of SIZE of them.
fn left_from(line: u32, column: u32) -> Left {
    return coopLoadT<Left>(&tile[line * (STRIDE / CELL) + column / CELL], STRIDE / CELL);
}

fn right_from(line: u32, column: u32) -> Right {
    return coopLoad<Right>(&tile[line * (STRIDE / CELL) + column / CELL], STRIDE / CELL);
}

fn put_group(line: u32, place: u32, quads: array<vec4<f16>, 8>) {
    #unroll i 8
    put_quad(line * (STRIDE / 4u) + 8u * place + i, quads[i]);
    #end
}
