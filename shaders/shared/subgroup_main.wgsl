// The entry point of a kernel that has LANES and `run`, and works in subgroups. Their size is not known, but
// LANES must fill them all.
#import mark

struct Member {
    lane: u32,
    subgroup: u32,
    subgroups: u32,
}

@compute @workgroup_size(LANES)
fn main(
    @builtin(workgroup_id) group: vec3<u32>,
    @builtin(num_workgroups) grid: vec3<u32>,
    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_size) size: u32,
    @builtin(subgroup_invocation_id) place: u32,
) {
    let member = Member(subgroup * size + place, subgroup, LANES / size);
    let mark = mark_of(group, grid);
    // The size goes apart, since Tint takes all of a struct to vary if one field does.
    run(group, member, size);
    stamp(mark, member.lane);
}
