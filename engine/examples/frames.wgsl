// A triangle that turns by a degree in each frame. The frame's number comes as the instance.

@vertex
fn corner(@builtin(vertex_index) index: u32, @builtin(instance_index) frame: u32) -> @builtin(position) vec4f {
    let angle = radians(f32(frame + 120 * index));
    return vec4f(cos(angle), sin(angle), 0.0, 1.0);
}

@fragment
fn colour(@builtin(position) position: vec4f) -> @location(0) vec4f {
    return vec4f(fract(position.xy / 256.0), 0.5, 1.0);
}
