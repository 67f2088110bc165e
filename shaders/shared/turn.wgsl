// The arithmetic of RoPE.

const RADIANS_PER_UNIT = 1.4629180792671596e-9;

// Where a value of a head stands in its pair.
struct Paired {
    pair: u32,
    partner: u32,
    // Of the partner's term in the result.
    sign: f32,
}

fn paired(i: u32, pairs: u32, by_halves: bool) -> Paired {
    let second = select(i % 2u == 1u, i >= pairs, by_halves);
    let gap = select(1u, pairs, by_halves);
    let first = select(i, i - gap, second);
    return Paired(select(first / 2u, first, by_halves), select(first + gap, first, second), select(-1.0, 1.0, second));
}

fn along(axes: vec3<u32>, axis: u32) -> u32 {
    return select(select(axes.x, axes.y, axis == 1u), axes.z, axis == 2u);
}

// `rate` is the turn per position, in units of 2^-32 of a circle. The product wraps at a full circle,
// which keeps the angle where `sin` and `cos` are accurate.
fn turn(own: f32, signed_partner: f32, position: u32, rate: u32) -> f32 {
    let angle = f32(bitcast<i32>(position * rate)) * RADIANS_PER_UNIT;
    return own * cos(angle) + signed_partner * sin(angle);
}
