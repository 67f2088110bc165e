//! One entry of a vocabulary.

#[derive(Clone, Default)]
pub(super) struct Token {
    pub spelling: Vec<u8>,
    pub kind: TokenKind,
    pub score: f32,
    pub matching: Matching,
}

/// How an added or control token is found in text.
#[derive(Clone, Copy, Default)]
pub(super) struct Matching {
    pub strips_before: bool,
    pub strips_after: bool,
    /// It matches only where no letter or digit touches it.
    pub alone: bool,
    /// It matches in the text as the scheme has rewritten it, rather than as it was given.
    pub normalised: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum TokenKind {
    Normal,
    /// Markup, such as the end of a turn. It is never part of an answer's text.
    Control,
    /// Text that is always one token, wherever it stands.
    Added,
    /// One byte, spelled `<0x41>`.
    Byte,
    #[default]
    Unused,
}

impl TokenKind {
    /// GGUF took its numbers from SentencePiece.
    pub(super) fn numbered(number: u64) -> Self {
        match number {
            2 | 3 => Self::Control,
            4 => Self::Added,
            5 => Self::Unused,
            6 => Self::Byte,
            _ => Self::Normal,
        }
    }
}
