// What every kernel binds besides its own operands: the step it works on, and its report.

struct Step {
    nonce: u32,
    // How many vectors a value holds, by scope: one per token, or one per output.
    counts: array<u32, 2>,
    // Where each list starts in `words`. The tokens come first, and the page tables and images' vectors last.
    outputs_at: u32,
    singles_at: u32,
    tiles_at: u32,
    // How many positions a workgroup attends to in decode.
    span_tokens: u32,
    words: array<u32>,
}

struct Pick {
    token: u32,
    drawn: u32,
    logit: f32,
    finite: u32,
    candidates: u32,
}

struct Report {
    receipt: atomic<u32>,
    checksum: atomic<u32>,
    overflowed: u32,
    picks: array<Pick, MAX_OUTPUTS>,
    marks: array<u32>,
}

@group(0) @binding(1) var<storage, read> step: Step;
@group(0) @binding(2) var<storage, read_write> report: Report;

// A token's words are its id, position and segment, its sequence's length, its page table, whether that sequence
// takes LongRoPE's second factors, its three axes, how far it sees ahead with a full cache and with a window, and
// where its vector starts if it is an image's, or else zero.
fn token_word(token: u32, word: u32) -> u32 {
    return step.words[TOKEN_WORDS * token + word];
}

fn token_position(token: u32) -> u32 {
    return token_word(token, 1u);
}

// Where RoPE takes it to be: in time, down and across.
fn token_axes(token: u32) -> vec3<u32> {
    return vec3(token_word(token, 6u), token_word(token, 7u), token_word(token, 8u));
}

// The page of a cache group that holds this position of the token's sequence.
fn page_in(cache_group: u32, token: u32, position: u32) -> u32 {
    return step.words[token_word(token, 4u) + position / PAGE_TOKENS * CACHE_GROUPS + cache_group];
}

// An output's words are its token, that token's position, how many candidates it wants, and its
// draw: `top_k`, and then as floats `top_p`, the logarithm of `min_p`, the temperature and a random number.
fn output_word(output: u32, word: u32) -> u32 {
    return step.words[step.outputs_at + OUTPUT_WORDS * output + word];
}
