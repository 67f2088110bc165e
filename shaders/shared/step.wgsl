// What every kernel binds besides its own operands: the step it works on, and its report.

struct Step {
    nonce: u32,
    // How many vectors a value holds, by scope: one per token, or one per output.
    counts: array<u32, 2>,
    outputs_at: u32,
    // Three words per token, then each output's token index, then the page tables.
    words: array<u32>,
}

struct Pick {
    token: u32,
    logit: f32,
    finite: u32,
}

struct Report {
    receipt: u32,
    checksum: atomic<u32>,
    overflowed: atomic<u32>,
    picks: array<Pick>,
}

@group(0) @binding(1) var<storage, read> step: Step;
@group(0) @binding(2) var<storage, read_write> report: Report;

fn token_id(token: u32) -> u32 {
    return step.words[3u * token];
}

fn token_position(token: u32) -> u32 {
    return step.words[3u * token + 1u];
}

// The cache page that holds the `index`th run of positions in this token's sequence.
fn token_page(token: u32, index: u32) -> u32 {
    return step.words[step.words[3u * token + 2u] + index];
}

// Every dispatch folds the step's nonce into the receipt, so the host can tell if one was skipped.
fn stamp(group: vec3<u32>, lane: u32) {
    if (group.x | group.y | lane) == 0u {
        report.receipt = report.receipt * RECEIPT_FACTOR + step.nonce;
    }
}
