// Every workgroup counts itself in a word of the report once it has finished; `receipt.wgsl` adds them up.
// No other workgroup of its dispatch has that word, so it takes no atomics.
#import step

struct Mark {
    at: u32,
    count: u32,
}

// It is read before the work, which hides the wait for it.
fn mark_of(group: vec3<u32>, grid: vec3<u32>) -> Mark {
    let at = (group.z * grid.y + group.y) * grid.x + group.x;
    return Mark(at, report.marks[at]);
}

fn stamp(mark: Mark, lane: u32) {
#if AWAITS_LANES
    workgroupBarrier();
#end
    if lane == 0u {
        report.marks[mark.at] = mark.count + 1u;
    }
}
