// A run is the tokens that one sequence adds in a step.
#import step

// Its first token, and the one after its last.
fn run_at(index: u32) -> vec2<u32> {
    var span = vec2(0u);
    for (var passed = 0u; passed <= index; passed++) {
        span = vec2(span.y, min(span.y + token_word(span.y, 3u) - token_position(span.y), step.counts[0]));
    }
    return span;
}

// A page keeps the recurrent state after its last token.
fn is_last_of_page(token: u32, end: u32) -> bool {
    return (token + 1u == end) | (token_position(token) % PAGE_TOKENS == PAGE_TOKENS - 1u);
}
