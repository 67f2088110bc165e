// Copies out the vectors of the tokens that need logits.
#import step

struct Select {
    quads: u32,
}

@group(0) @binding(0) var<uniform> selection: Select;
@group(0) @binding(3) var<storage, read> input: array<vec4<f32>>; // [tokens][quads]
@group(0) @binding(4) var<storage, read_write> output: array<vec4<f32>>; // [outputs][quads]

@compute @workgroup_size(TILE_WIDTH)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    stamp(group, lane);
    let i = group.x * TILE_WIDTH + lane;
    if i < selection.quads {
        let token = step.words[step.outputs_at + group.y];
        output[group.y * selection.quads + i] = input[token * selection.quads + i];
    }
}
