// What the kernels of a mixture of experts share. A route is one token's use of one expert, and
// route `used * token + rank` is the token's choice of that rank.
//
// A token's routes are its `used` weights, and then the numbers of its experts, as floats.

struct Routing {
    experts: u32,
    used: u32,
    // Whether a token's weights add up to one, or are its experts' weights among all.
    normalised: u32,
    routes_stride: u32,
    // Of the scores that are routed by, or of the results that are combined.
    stride: u32,
    // The room for each expert's routes in the list of members.
    max_tokens: u32,
    // Whether the combined results are added to the output.
    accumulate: u32,
}

@group(0) @binding(0) var<uniform> routing: Routing;
