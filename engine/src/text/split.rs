//! Pre-tokenizers: they split text into the words inside which byte-level BPE merges.

use regex::Regex;

use crate::error::{Problem, quoted};

pub(super) const GPT2_WORDS: &str =
    r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";
const LLAMA3_WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

/// The ending that nearly every pattern has: white space, less the space that starts the next word.
const SPACES: &str = r"|\s+(?!\S)|\s+";

/// The pre-tokenizer that GGUF's `tokenizer.ggml.pre` names.
pub(super) struct Family {
    names: &'static [&'static str],
    pub patterns: &'static [&'static str],
    pub whole_words: bool,
    /// The default, for a file that does not say.
    pub adds_bos: bool,
}

const fn family(names: &'static [&'static str], patterns: &'static [&'static str]) -> Family {
    Family { names, patterns, whole_words: false, adds_bos: false }
}

const FAMILIES: &[Family] = &[
    family(&["gpt-2"], &[GPT2_WORDS]),
    family(&["smollm", "starcoder"], &[r"\p{N}", GPT2_WORDS]),
    Family {
        whole_words: true,
        adds_bos: true,
        ..family(&["llama-bpe", "llama3", "llama-v3"], &[LLAMA3_WORDS])
    },
];

/// Patterns applied one after another. Each splits every piece into its matches and what lies between.
pub(super) struct Splitter(Vec<Pattern>);

/// Look-ahead would need a backtracking engine, which fails on long input. So [`SPACES`] is taken
/// off the pattern and matched by hand, and the time stays linear.
struct Pattern {
    any: Regex,
    /// The pattern without its [`SPACES`] ending, anchored. Absent if it had no such ending.
    before_spaces: Option<Regex>,
}

impl Splitter {
    pub(super) fn family(name: &str) -> Result<&'static Family, Problem> {
        FAMILIES.iter().find(|family| family.names.contains(&name)).ok_or_else(|| {
            let known: Vec<&str> = FAMILIES.iter().flat_map(|family| family.names).copied().collect();
            Problem::unsupported(format!("the pre-tokenizer {}", quoted(name)), known.join(", "))
        })
    }

    pub(super) fn new<'a>(patterns: impl IntoIterator<Item = &'a str>) -> Result<Self, Problem> {
        patterns.into_iter().map(Pattern::new).collect::<Result<_, _>>().map(Self)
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
                any: compile(&format!(r"{head}|\s+"))?,
                before_spaces: Some(compile(&format!("^(?:{head})"))?),
            },
            None => Self { any: compile(pattern)?, before_spaces: None },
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
