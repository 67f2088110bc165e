// Closes a pass. A workgroup moves a tile of the marks into the receipt, and adds the step's nonce.
#import step

var<workgroup> total: atomic<u32>;

@compute @workgroup_size(LANES)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    if lane == 0u {
        atomicStore(&total, step.nonce);
    }
    let first = group.x * TILE_WIDTH + lane;
    var sum = 0u;
    for (var i = 0u; i < TILE_WIDTH; i += LANES) {
        sum += report.marks[first + i];
    }
    for (var i = 0u; i < TILE_WIDTH; i += LANES) {
        report.marks[first + i] = 0u;
    }
    workgroupBarrier();
    atomicAdd(&total, sum);
    workgroupBarrier();
    if lane == 0u {
        atomicAdd(&report.receipt, atomicLoad(&total));
    }
}
