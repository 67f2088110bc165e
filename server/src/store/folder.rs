//! How a part of a model's name is spelled on disk.
//!
//! It is spelled as it is, as in Ollama's store, unless Windows forbids that. There, the letter at fault becomes `%XX`.
//! No name holds a `%`, so nothing is ambiguous.

use percent_encoding::{percent_decode_str, percent_encode_byte};

/// What file systems allow for one name.
pub(super) const MAX_BYTES: usize = 255;
pub(super) const HERE: Rules = if cfg!(windows) { Rules::Windows } else { Rules::Unix };

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Rules {
    Unix,
    Windows,
}

/// `part` is made of ASCII letters, digits and `_-.:`.
pub(super) fn spell(part: &str, rules: Rules) -> String {
    let stem = part.split('.').next().unwrap_or_default().to_ascii_lowercase();
    let is_device = matches!(
        stem.as_bytes(),
        b"con" | b"prn" | b"aux" | b"nul" | [b'c', b'o', b'm', b'0'..=b'9'] | [b'l', b'p', b't', b'0'..=b'9']
    );
    let letters = part.bytes().enumerate().map(|(at, letter)| {
        // Windows takes a colon for a drive or a stream, and drops a last dot.
        let is_forbidden =
            letter == b':' || (letter == b'.' && at + 1 == part.len()) || (is_device && at == 0);
        if is_forbidden && rules == Rules::Windows {
            percent_encode_byte(letter).into()
        } else {
            char::from(letter).to_string()
        }
    });
    letters.collect()
}

/// The part that a file or folder of this name stands for, under either rules.
pub(super) fn read(spelled: &str) -> Option<String> {
    let part = percent_decode_str(spelled).decode_utf8().ok()?;
    (part == spelled || spell(&part, Rules::Windows) == spelled).then(|| part.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From Microsoft's "Naming Files, Paths, and Namespaces".
    #[test]
    fn only_what_windows_forbids_is_spelled_otherwise() {
        let cases = [
            ("localhost:5000", "localhost%3A5000"),
            ("v1.", "v1%2E"),
            ("CON", "%43ON"),
            ("nul.v2", "%6Eul.v2"),
            ("com1", "%63om1"),
            ("com10", "com10"),
            ("console", "console"),
            ("llama3.2", "llama3.2"),
        ];
        for (part, on_windows) in cases {
            assert_eq!([Rules::Unix, Rules::Windows].map(|rules| spell(part, rules)), [part, on_windows]);
            assert_eq!([part, on_windows].map(|spelled| read(spelled).unwrap()), [part; 2]);
        }
        assert_eq!(read("%61"), None);
    }
}
