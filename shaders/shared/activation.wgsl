#import floats

// The limit keeps `exp` finite, which fast math relies on.
fn sigmoid(x: f32) -> f32 {
    return 1.0 / (1.0 + exp(min(-x, 80.0)));
}

// The normal distribution's share below `x`, by formula 7.1.26 of Abramowitz and Stegun.
fn normal_share(x: f32) -> f32 {
    let t = 1.0 / (1.0 + 0.23164189 * abs(x));
    let series = t * (0.2548296 + t * (-0.28449674 + t * (1.4214137 + t * (-1.4531521 + t * 1.0614054))));
    let tail = 0.5 * series * exp(-0.5 * x * x);
    return select(tail, 1.0 - tail, x > 0.0);
}

// `kind` counts from one, in the order of the host's `Activation`.
fn activation(kind: u32, x: f32, cap: f32) -> f32 {
    switch kind {
        case 1u: { return x * sigmoid(x); }
        case 2u: { return x * sigmoid(1.5957692 * x * (1.0 + 0.044715 * x * x)); }
        case 3u: { return x * normal_share(x); }
        default: { return soft_cap(x, cap); }
    }
}
