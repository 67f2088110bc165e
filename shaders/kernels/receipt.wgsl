// Closes a pass: its stamp shows that the dispatches before it ran to their end.
#import step

@compute @workgroup_size(1)
fn main() {
    stamp(vec3(0u), 0u);
}
