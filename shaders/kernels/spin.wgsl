// Only multiplies and adds, in registers, to show the most arithmetic that a device can do.
#import main

@group(0) @binding(3) var<storage, read> data: array<vec4<f32>>;

fn run(group: vec3<u32>, lane: u32) {
    // Loaded, and used at the end, so that the compiler can drop none of it.
    let factor = data[lane];
    var sums = array(data[lane + 1u], data[lane + 2u], data[lane + 3u]);
    for (var turn = 0u; turn < TILE_WIDTH / (LANES * 96u); turn++) {
        #unroll repeat 8
        #unroll i 3
        sums[i] = fma(sums[i], factor.xxxx, factor.yyyy);
        #end
        #end
    }
    if any(sums[0] + sums[1] + sums[2] > vec4(0.0)) {
        atomicAdd(&report.checksum, 1u);
    }
}
