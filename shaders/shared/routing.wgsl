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
    // Whether an expert's share is the sigmoid of its score, or else its part of their softmax.
    is_sigmoid: u32,
    // Whether experts are ranked by their shares and biases, or else by their scores.
    ranks_shares: u32,
    // Only the experts of the best groups compete. A group is as good as its one or two leaders together.
    groups: u32,
    used_groups: u32,
    leaders: u32,
}

@group(0) @binding(0) var<uniform> routing: Routing;
