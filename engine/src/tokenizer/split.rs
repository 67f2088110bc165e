//! Pre-tokenizers: they split text into the words inside which byte-level BPE merges.

use regex::Regex;

use crate::error::{Problem, quoted};

/// The ending that nearly every pattern has: white space, less the space that starts the next word.
pub(super) const SPACES: &str = r"|\s+(?!\S)|\s+";

/// Patterns applied one after another. Each splits every piece into its matches and what lies between.
pub(super) struct Splitter(Vec<Pattern>);

/// Look-ahead would need a backtracking engine, which fails on long input. So [`SPACES`] is taken
/// off the pattern and matched by hand, and the time stays linear.
struct Pattern {
    source: String,
    any: Regex,
    /// The pattern without its [`SPACES`] ending, anchored. Absent if it had no such ending.
    before_spaces: Option<Regex>,
}

impl Splitter {
    pub(super) fn new<'a>(patterns: impl IntoIterator<Item = &'a str>) -> Result<Self, Problem> {
        patterns.into_iter().map(Pattern::new).collect::<Result<_, _>>().map(Self)
    }

    pub(super) fn patterns(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|pattern| pattern.source.as_str())
    }

    pub(super) fn split(&self, text: &str, word: &mut dyn FnMut(&str)) {
        split_by(&self.0, text, word);
    }
}

fn split_by(patterns: &[Pattern], text: &str, word: &mut dyn FnMut(&str)) {
    let Some((pattern, rest)) = patterns.split_first() else {
        return word(text);
    };
    let mut done = 0;
    while done < text.len() {
        let (start, end) = pattern.find(text, done).unwrap_or((done, text.len()));
        for piece in [&text[done..start], &text[start..end]] {
            if !piece.is_empty() {
                split_by(rest, piece, word);
            }
        }
        done = end;
    }
}

impl Pattern {
    fn new(pattern: &str) -> Result<Self, Problem> {
        let compile = |source: &str| {
            let what = format!("the tokenizer pattern {}", quoted(pattern));
            Regex::new(source).map_err(|_| Problem::unsupported(what, "patterns without look-around"))
        };
        Ok(match pattern.strip_suffix(SPACES) {
            Some(head) => Self {
                source: pattern.into(),
                any: compile(&format!(r"{head}|\s+"))?,
                before_spaces: Some(compile(&format!("^(?:{head})"))?),
            },
            None => Self { source: pattern.into(), any: compile(pattern)?, before_spaces: None },
        })
    }

    /// The first match from `from` on that is not empty.
    fn find(&self, text: &str, mut from: usize) -> Option<(usize, usize)> {
        let found = loop {
            let found = self.any.find_at(text, from)?;
            if !found.is_empty() {
                break found;
            }
            from = found.end() + text[found.end()..].chars().next()?.len_utf8();
        };
        let (last_at, last) = found.as_str().char_indices().next_back()?;
        let leaves_a_space = last.is_whitespace()
            && last_at > 0
            && found.end() < text.len()
            && self.before_spaces.as_ref().is_some_and(|head| !head.is_match(&text[found.start()..]));
        Some((found.start(), if leaves_a_space { found.start() + last_at } else { found.end() }))
    }
}
