//! Byte-level vocabularies spell each byte as a printable character.

const fn is_printable(byte: u8) -> bool {
    matches!(byte, b'!'..=b'~' | 0xa1..=0xac | 0xae..=0xff)
}

/// The byte that each code point stands for. A printable byte stands for itself, and the other
/// 68 follow in order from U+0100.
const BYTES: [Option<u8>; 256 + 68] = {
    let mut bytes = [None; 256 + 68];
    let mut byte = 0;
    let mut next = 256;
    while byte < 256 {
        if is_printable(byte as u8) {
            bytes[byte] = Some(byte as u8);
        } else {
            bytes[next] = Some(byte as u8);
            next += 1;
        }
        byte += 1;
    }
    bytes
};

/// Appends the bytes that `spelling` stands for. Text outside the alphabet stands for itself.
pub(super) fn decode_onto(bytes: &mut Vec<u8>, spelling: &[u8]) {
    let start = bytes.len();
    let decoded = str::from_utf8(spelling).ok().and_then(|text| {
        text.chars().try_for_each(|character| (*BYTES.get(character as usize)?).map(|byte| bytes.push(byte)))
    });
    if decoded.is_none() {
        bytes.truncate(start);
        bytes.extend(spelling);
    }
}

pub(super) fn decode(spelling: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(spelling.len());
    decode_onto(&mut bytes, spelling);
    bytes
}
