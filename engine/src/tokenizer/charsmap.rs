//! SentencePiece's compiled normaliser: a double-array trie of byte strings, each with its replacement.

use crate::error::Problem;

/// NFKC's longest is 33 bytes. The limit keeps a wild file from multiplying a text's size.
const MAX_REPLACEMENT_BYTES: usize = 64;
/// The same, for its time.
const MAX_MATCH_BYTES: usize = 64;

/// The default changes nothing.
#[derive(Default)]
pub(super) struct Charsmap {
    /// The trie's length in bytes, the trie, and then the replacements, each ended by a zero.
    pub bytes: Vec<u8>,
    replacements_at: usize,
}

impl Charsmap {
    pub(super) fn new(bytes: Vec<u8>) -> Result<Self, Problem> {
        if bytes.is_empty() {
            return Ok(Self::default());
        }
        let replacements_at =
            bytes.first_chunk().map(|length| (u32::from_le_bytes(*length) as usize).saturating_add(4));
        let is_sound = |at: &usize| {
            let replacements = bytes.get(*at..).and_then(|rest| str::from_utf8(rest).ok());
            replacements.is_some_and(|all| all.split('\0').all(|one| one.len() <= MAX_REPLACEMENT_BYTES))
        };
        let replacements_at = replacements_at
            .filter(is_sound)
            .ok_or_else(|| Problem::damaged("the tokenizer's character map is damaged"))?;
        Ok(Self { bytes, replacements_at })
    }

    /// The longest match wins.
    pub(super) fn apply(&self, text: &str) -> String {
        let mut mapped = String::with_capacity(text.len());
        let mut rest = text;
        while let Some(first) = rest.chars().next() {
            let (length, replacement) =
                self.longest_match(rest).unwrap_or((first.len_utf8(), &rest[..first.len_utf8()]));
            mapped += replacement;
            rest = &rest[length..];
        }
        mapped
    }

    fn longest_match(&self, text: &str) -> Option<(usize, &str)> {
        let (units, _) = self.bytes.get(4..self.replacements_at)?.as_chunks();
        let unit = |at: usize| units.get(at).map(|bytes| u32::from_le_bytes(*bytes) as usize);
        // A unit has its label in the low byte, then a bit for having a value, and one that scales the offset above it.
        let offset = |unit: usize| (unit >> 10) << ((unit & 1 << 9) >> 6);
        let mut at = offset(unit(0)?);
        let mut found = None;
        for (length, byte) in (1..).zip(text.bytes().take(MAX_MATCH_BYTES).take_while(|byte| *byte != 0)) {
            at ^= usize::from(byte);
            let Some(node) = unit(at).filter(|node| node & 0x8000_00ff == usize::from(byte)) else { break };
            at ^= offset(node);
            if node & 1 << 8 != 0 && text.is_char_boundary(length) {
                found = Some((length, unit(at)? & 0x7fff_ffff));
            }
        }
        let (length, start) = found?;
        let replacement = self.bytes[self.replacements_at..].get(start..)?.split(|byte| *byte == 0).next()?;
        Some((length, str::from_utf8(replacement).ok()?))
    }
}
