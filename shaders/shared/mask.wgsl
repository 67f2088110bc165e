// Which positions a token attends to.
#import step
#import cache

// The first position that it sees, and the one after the last.
fn visible_range(token: u32) -> vec2<u32> {
    let end = token_position(token) + 1u;
    let ahead = max(heads.ahead, token_word(token, 9u + heads.cache_group));
    return vec2(end - min(end, heads.window), min(end + ahead, token_word(token, 3u)));
}

// Decode cuts those positions into spans, and gives each to a workgroup.
fn span_count(seen: vec2<u32>) -> u32 {
    return (seen.y - seen.x + step.span_tokens - 1u) / step.span_tokens;
}

// A span's result for one head: its weighted sums, then its largest score and its total weight.
// Spans are outermost, so that the buffer can grow with the context.
fn partial_at(single: u32, head: u32, span: u32) -> u32 {
    return ((span * heads.max_singles + single) * heads.query_heads + head) * (HEAD_SIZE + 2u);
}
