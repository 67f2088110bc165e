// The entry point of a kernel that has LANES and `run`, and needs no other builtins.
#import mark

@compute @workgroup_size(LANES)
fn main(
    @builtin(workgroup_id) group: vec3<u32>,
    @builtin(num_workgroups) grid: vec3<u32>,
    @builtin(local_invocation_index) lane: u32,
) {
    let mark = mark_of(group, grid);
    run(group, lane);
    stamp(mark, lane);
}
