//! Patterns with look-around, word borders or back-references, which no grammar of tokens can follow.

use std::sync::LazyLock;

use regex::Regex;

/// An escape, a class, the start of a look-around, or any other character.
static ATOMS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?s)\\[1-9][0-9]*|\\k<\w+>|\\.|\[(?:\\.|[^\]\\])*\]|\(\?<?[=!]|.")
        .expect("the pattern is valid")
});

/// Plain patterns that all match whatever `pattern` does, and little else. None if it is plain itself.
pub(super) fn loosened(pattern: &str) -> Option<Vec<String>> {
    let atoms: Vec<_> = ATOMS.find_iter(pattern).map(|atom| atom.as_str()).collect();
    let (mut plain, mut conditions) = (String::new(), Vec::new());
    let mut is_at_start = atoms.first() == Some(&"^");
    let mut depth = 0_usize;
    let mut has_branches = false;
    let mut rest = &atoms[..];
    while let [atom, after @ ..] = rest {
        rest = after;
        if is_look_around(atom) {
            let (inner, after) = rest.split_at(group_length(rest)?);
            conditions.extend(condition(atom, inner).filter(|_| is_at_start));
            plain += "(?:)";
            rest = &after[1..];
            continue;
        }
        is_at_start &= *atom == "^";
        has_branches |= *atom == "|" && depth == 0;
        depth = (depth + usize::from(*atom == "(")).saturating_sub(usize::from(*atom == ")"));
        plain += stand_in(atom).unwrap_or(atom);
    }
    conditions.retain(|_| !has_branches);
    (plain != pattern).then(|| [vec![plain], conditions].concat())
}

fn is_look_around(atom: &str) -> bool {
    atom.starts_with("(?")
}

fn stand_in(atom: &str) -> Option<&'static str> {
    match atom.as_bytes() {
        br"\b" | br"\B" => Some("(?:)"),
        [b'\\', b'1'..=b'9', ..] | [b'\\', b'k', b'<', ..] => Some("(?s:.*)"),
        _ => None,
    }
}

/// How many atoms come before the bracket that closes the group.
fn group_length(atoms: &[&str]) -> Option<usize> {
    let mut depth = 1;
    atoms.iter().position(|atom| {
        depth += i32::from(atom.starts_with('(')) - i32::from(*atom == ")");
        depth == 0
    })
}

/// What a look-ahead at the start of the text says of the whole, where a plain pattern can say that.
fn condition(kind: &str, inner: &[&str]) -> Option<String> {
    let outside = |class: &str| {
        let members = class.strip_prefix('[')?;
        Some(members.strip_prefix('^').map_or(format!("[^{members}"), |others| format!("[{others}")))
    };
    match (kind, inner.strip_prefix(&["^"]).unwrap_or(inner)) {
        _ if inner.iter().any(|atom| is_look_around(atom) || stand_in(atom).is_some()) => None,
        ("(?=", _) => Some(format!("^(?:{})", inner.concat())),
        ("(?!", [class, "*", "$"]) => outside(class),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_grammar_cannot_follow_is_left_out() {
        assert_eq!(loosened(r"^[(?=]\(?=(?:a|b)\\b$"), None);
        assert_eq!(loosened(r"^(?!^[-+.]*$)[+-]?\d*$").unwrap(), [r"^(?:)[+-]?\d*$", "[^-+.]"]);
        assert_eq!(loosened(r"^(?=.*[)(])(?!\.)\w+(?<!_)$").unwrap(), [r"^(?:)(?:)\w+(?:)$", "^(?:.*[)(])"]);
        assert_eq!(loosened(r"^(?=a)\w|\b(x)\1").unwrap(), [r"^(?:)\w|(?:)(x)(?s:.*)"]);
    }
}
