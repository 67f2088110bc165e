//! Turns an answer's bytes into text that is safe to send: whole characters, and no part of a stop string.

use std::ops::Range;

use encoding_rs::{Decoder, UTF_8};

pub(crate) struct TextStream {
    decoder: Decoder,
    /// Text that may yet turn out to be the start of a stop string.
    held: String,
    /// The control tokens in it, which are there only to be matched.
    unseen: Vec<Range<usize>>,
    stops: Vec<String>,
    /// The stop string that was found.
    pub matched: Option<String>,
}

/// Text that can be sent, and whether a stop string followed it.
pub(crate) struct Released {
    pub text: String,
    pub stopped: bool,
}

impl TextStream {
    pub(crate) fn new(mut stops: Vec<String>) -> Self {
        stops.retain(|stop| !stop.is_empty());
        Self {
            decoder: UTF_8.new_decoder_without_bom_handling(),
            held: String::new(),
            unseen: Vec::new(),
            stops,
            matched: None,
        }
    }

    pub(crate) fn is_stop(&self, bytes: &[u8]) -> bool {
        self.stops.iter().any(|stop| stop.as_bytes() == bytes)
    }

    /// Whether some text has been taken and not yet released.
    pub(crate) fn holds_text(&self) -> bool {
        !self.held.is_empty()
    }

    /// Takes a control token that is no part of the text, and may be a part of a stop string.
    pub(crate) fn push_unseen(&mut self, bytes: &[u8]) {
        let piece = String::from_utf8_lossy(bytes);
        if self.stops.iter().any(|stop| stop.contains(&*piece)) {
            self.unseen.push(self.held.len()..self.held.len() + piece.len());
            self.held += &piece;
        }
    }

    /// Takes a token's bytes. After the `last`, nothing is held back but half a character.
    pub(crate) fn push(&mut self, bytes: &[u8], last: bool) -> Released {
        // A byte becomes at most three, and up to three earlier ones may be pending.
        self.held.reserve(3 * (bytes.len() + 4));
        let _ = self.decoder.decode_to_string(bytes, &mut self.held, false);

        // No stop string begins in the middle of a control token.
        let can_start = |at: &usize| !self.unseen.iter().any(|span| span.start < *at && *at < span.end);
        let first = |stop: &String| self.held.match_indices(stop).map(|(at, _)| at).find(can_start);
        let (stop, matched) = self.stops.iter().filter_map(|stop| Some((first(stop)?, stop))).min().unzip();
        self.matched = matched.cloned();
        let may_start_a_stop = |&at: &usize| self.stops.iter().any(|stop| stop.starts_with(&self.held[at..]));
        let possible = || {
            self.held
                .char_indices()
                .map(|(at, _)| at)
                .filter(can_start)
                .find(may_start_a_stop)
                .filter(|_| !last)
        };
        let safe = stop.or_else(possible).unwrap_or(self.held.len());
        Released { text: self.release(safe), stopped: stop.is_some() }
    }

    fn release(&mut self, length: usize) -> String {
        let mut text: String = self.held.drain(..length).collect();
        let passed = self.unseen.partition_point(|span| span.start < length);
        self.unseen.drain(..passed).rev().for_each(|span| text.replace_range(span, ""));
        self.unseen.iter_mut().for_each(|span| *span = span.start - length..span.end - length);
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What each token releases, with `|` between them and `!` for a stop.
    fn released(stops: &[&str], tokens: &[&[u8]]) -> String {
        let mut stream = TextStream::new(stops.iter().map(|stop| stop.to_string()).collect());
        let each = tokens.iter().enumerate().map(|(index, token)| {
            let Released { text, stopped } = stream.push(token, index + 1 == tokens.len());
            text + if stopped { "!" } else { "" }
        });
        each.collect::<Vec<_>>().join("|")
    }

    #[test]
    fn a_character_is_never_split() {
        assert_eq!(released(&[], &[b"a\xe6\xad", b"\xaa", b"\xf0", b"\x9f\x98", b"\x80b"]), "a|歪|||😀b");
        assert_eq!(released(&[], &[b"a", b"b\xe6"]), "a|b");
        assert_eq!(released(&[], &[b"\xe6", b"x\xff", b"\xef\xbb\xbf"]), "|\u{fffd}x\u{fffd}|\u{feff}");
    }

    #[test]
    fn stop_strings_are_found_across_tokens() {
        assert_eq!(released(&["END"], &[b"aE", b"N", b"Db"]), "a||!");
        assert_eq!(released(&["aab"], &[b"a", b"a", b"a", b"b"]), "||a|!");
        assert_eq!(released(&["歪"], &[b"x\xe6", b"\xad\xaay"]), "x|!");
        assert_eq!(released(&["cd", "bcd", ""], &[b"a", b"bcde"]), "a|!");
    }

    #[test]
    fn a_false_start_is_released() {
        assert_eq!(released(&["END"], &[b"EN", b"T", b"EN"]), "|ENT|EN");
    }
}
