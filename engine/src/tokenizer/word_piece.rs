//! WordPiece, as BERT uses it: text is cleaned and split into words, and each word into its longest tokens.

use std::sync::LazyLock;

use regex::Regex;
use unicode_normalization::UnicodeNormalization;

use super::token::{Token, TokenKind};

/// GGUF marks the tokens that start a word with this, where `tokenizer.json` marks the others.
pub(super) const WORD_START: &str = "▁";

// `tokenizers` knows the categories of Unicode 8, and models were trained with what it does.
static UNWANTED: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"[[\p{Cc}\p{Cf}\p{Co}\u{fffd}]&&\p{Age=8.0}--[\t\n\r]]"));
static ACCENTS: LazyLock<Regex> = LazyLock::new(|| pattern(r"[\p{Mn}&&\p{Age=8.0}]"));
static WORDS: LazyLock<Regex> = LazyLock::new(|| {
    let marks = r"[[:punct:]][\p{P}&&\p{Age=8.0}]";
    pattern(&format!(r"[{marks}]|[^\s{marks}]+"))
});

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is valid")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct WordPiece {
    pub cleans: bool,
    pub parts_ideographs: bool,
    pub strips_accents: bool,
    pub lowercases: bool,
    /// A word of more characters than this is one unknown token.
    pub longest_word: usize,
}

impl WordPiece {
    /// GGUF does not record these settings. A vocabulary with capitals was trained on cased text.
    pub(super) fn implied_by(tokens: &[Token]) -> Self {
        let has_capital = |token: &Token| {
            token.kind == TokenKind::Normal
                && !token.spelling.starts_with(b"[")
                && token.spelling.iter().any(u8::is_ascii_uppercase)
        };
        let uncased = !tokens.iter().any(has_capital);
        Self {
            cleans: true,
            parts_ideographs: true,
            strips_accents: uncased,
            lowercases: uncased,
            longest_word: 100,
        }
    }

    pub(super) fn normalise(&self, text: &str) -> String {
        let cleaned = if self.cleans { UNWANTED.replace_all(text, "") } else { text.into() };
        let mut text = String::with_capacity(cleaned.len());
        for character in cleaned.chars() {
            if self.parts_ideographs && is_ideograph(character) {
                text.extend([' ', character, ' ']);
            } else {
                text.push(character);
            }
        }
        if self.strips_accents {
            text = ACCENTS.replace_all(&text.nfd().collect::<String>(), "").into_owned();
        }
        // Each character is lowercased alone, so that a final sigma gets no form of its own.
        if self.lowercases { text.chars().flat_map(char::to_lowercase).collect() } else { text }
    }

    /// `text` is already normalised. A word that tokens cannot cover becomes `unknown`.
    pub(super) fn encode(
        &self,
        text: &str,
        id_of: impl Fn(&str) -> Option<u32>,
        unknown: Option<u32>,
        output: &mut Vec<u32>,
    ) {
        for word in WORDS.find_iter(text).map(|word| word.as_str()) {
            let before = output.len();
            if word.chars().count() > self.longest_word || cover(word, &id_of, output).is_none() {
                output.truncate(before);
                output.extend(unknown);
            }
        }
    }
}

fn cover(word: &str, id_of: impl Fn(&str) -> Option<u32>, output: &mut Vec<u32>) -> Option<()> {
    let marked = [WORD_START, word].concat();
    let mut start = 0;
    while start < marked.len() {
        let rest = &marked[start..];
        let mut ends = rest.char_indices().map(|(at, character)| at + character.len_utf8()).rev();
        // The mark alone starts no word, and one that the text itself holds starts none either.
        let is_sound = |end: usize| !rest.starts_with(WORD_START) || (start == 0) == (end > WORD_START.len());
        let (end, id) = ends.find_map(|end| Some((end, id_of(&rest[..end]).filter(|_| is_sound(end))?)))?;
        output.push(id);
        start += end;
    }
    Some(())
}

fn is_ideograph(character: char) -> bool {
    matches!(
        u32::from(character),
        0x3400..=0x4dbf
            | 0x4e00..=0x9fff
            | 0xf900..=0xfaff
            | 0x20000..=0x2a6df
            | 0x2a700..=0x2b81f
            | 0x2b920..=0x2ceaf
            | 0x2f800..=0x2fa1f
    )
}
