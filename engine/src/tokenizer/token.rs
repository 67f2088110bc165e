//! One entry of a vocabulary.

/// Tokens that end a turn in the model families that have them. Files often name only one of a
/// model's several, or mark them as plain text.
const TURN_ENDS: &[&str] = &[
    "<|im_end|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|end|>",
    "<end_of_turn>",
    "<eos>",
    "<|endoftext|>",
    "<|end_of_text|>",
    "<|EOT|>",
    "<EOT>",
    "▁<EOT>",
    "<｜end▁of▁sentence｜>",
];

#[derive(Clone, Default)]
pub(super) struct Token {
    pub spelling: Vec<u8>,
    pub kind: TokenKind,
    pub score: f32,
    pub matching: Matching,
}

impl Token {
    pub(super) fn is_known_end(&self) -> bool {
        TURN_ENDS.iter().any(|end| end.as_bytes() == self.spelling)
    }

    /// Some files, such as those of DeepSeek's distilled models, do not mark these as special. A user could then open a turn.
    pub(super) fn is_known_start(&self) -> bool {
        const STARTS: &str = "<｜User｜> <｜Assistant｜> <｜System｜> <|user|> <|assistant|> <|system|> <|im_start|> \
            <|start_header_id|> <|end_header_id|> <start_of_turn> <|turn> <turn|> <|start|> <|channel|> <|message|> \
            <|observation|> <|start_of_role|> <|end_of_role|>";
        self.kind == TokenKind::Added && STARTS.split(' ').any(|start| start.as_bytes() == self.spelling)
    }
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
