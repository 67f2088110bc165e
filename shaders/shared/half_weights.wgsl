// Decodes weights to f16. Each four come in the order 0, 2, 1, 3, which takes the fewest instructions.
#import floats
#import narrow
#import weights

// The bits of the largest weight so far, for `check_f16_range`. A check in the loop would hold up its loads.
var<private> widest: u32;

#if QUANTISED
// A quant in the low bits of this float makes it 1024 / UNIT + quant / UNIT, with no conversion. Dividing by UNIT
// makes the scale as large as the weights, so it is no sooner subnormal than they are.
const UNIT = select(128u, MIDDLE, HAS_OFFSET);
const LIFTED = (0x6400u - (countTrailingZeros(UNIT) << 10u)) * 0x10001u;

fn half_quads(group: Group) -> array<vec4<f16>, 8> {
    let scales = group.scales * f32(UNIT);
    let centres = select(vec2(0.0), scales - group.offsets, HAS_MINIMUM);
    widest = max(widest, quad_peak_bits((abs(scales) + abs(centres)).xyxy));
    let factors = vec4<f16>(round_to_f16(vec4(scales, centres)));
    var quads: array<vec4<f16>, 8>;
    #unroll i 8
    let word = group.quants[i / 4u][i % 4u] ^ select(0x80808080u, 0u, HAS_OFFSET);
    let lifted = bitcast<vec4<f16>>((vec2(word, word >> 8u) & vec2(0x00ff00ffu)) | vec2(LIFTED));
    quads[i] = fma(lifted - f16(1024u / UNIT + 1u), vec4(factors[i / 4u]), vec4(factors[2u + i / 4u]));
    #end
    return quads;
}
#else
fn half_quads(group: Group) -> array<vec4<f16>, 8> {
    var quads: array<vec4<f16>, 8>;
    #unroll i 8
#if WEIGHTS_F16
    quads[i] = bitcast<vec4<f16>>(select(group.vectors[i / 2u].xy, group.vectors[i / 2u].zw, i % 2u == 1u)).xzyw;
#else
    widest = max(widest, quad_peak_bits(quad(group, i)));
    quads[i] = vec4<f16>(round_to_f16(quad(group, i))).xzyw;
#end
    #end
    return quads;
}
#end
