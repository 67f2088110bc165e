//! The start of a constrained answer, where the model may open its thinking instead.

pub(crate) struct Opening {
    tags: [String; 2],
    /// How many bytes of the opening tag have been written.
    written: usize,
    /// Whether the grammar has ruled out what has been written, so that only the tag can go on.
    pub(super) is_committed: bool,
}

impl Opening {
    pub(crate) fn new(tags: [String; 2]) -> Self {
        Self { tags, written: 0, is_committed: false }
    }

    pub(super) fn is_whole(&self) -> bool {
        self.written >= self.tags[0].len()
    }

    /// What follows the thinking in the same token would escape the grammar, so a token may not also close it.
    pub(super) fn goes_on_with(&self, piece: &[u8]) -> bool {
        let (rest, piece) = (&self.tags[0].as_bytes()[self.written..], self.trimmed(piece));
        let closes = || String::from_utf8_lossy(piece).contains(&self.tags[1]);
        !piece.is_empty() && (rest.starts_with(piece) || (piece.starts_with(rest) && !closes()))
    }

    /// Takes the next token's bytes. False if the thinking can no longer open.
    pub(super) fn take(&mut self, piece: &[u8], follows_grammar: bool) -> bool {
        let length = self.trimmed(piece).len();
        let goes_on = length == 0 || self.goes_on_with(piece);
        self.written += length;
        self.is_committed |= !follows_grammar;
        goes_on
    }

    fn trimmed<'a>(&self, piece: &'a [u8]) -> &'a [u8] {
        if self.written == 0 { piece.trim_ascii_start() } else { piece }
    }
}
