//! Marks the control tokens that a template itself writes, so that they can be told from text that spells one.
//!
//! The template is marked, and never the conversation. So no filter can rub a mark off, and no joining of texts makes one.

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;

use crate::tokenizer::Tokenizer;

/// A mark is a secret and then the length of the token that follows it. A seam has the length zero.
const LENGTH_DIGITS: usize = 7;

/// Without a tokenizer, it marks nothing.
#[derive(Default)]
pub(crate) struct Marks<'a> {
    tokenizer: Option<&'a Tokenizer>,
    /// Digits, which no change of case and no escaping alters.
    secret: String,
}

/// A rendering with its marks taken out.
#[derive(Default)]
pub(super) struct Unmarked {
    pub text: String,
    /// The control tokens that the template wrote whole.
    pub wholes: Vec<Range<usize>>,
    /// Where it had written the start of one, as in `<|{{ role }}|>`.
    pub seams: Vec<usize>,
}

impl<'a> Marks<'a> {
    pub(super) fn new(tokenizer: &'a Tokenizer) -> Self {
        Self {
            tokenizer: Some(tokenizer),
            secret: format!("{:020}", RandomState::new().hash_one(fastrand::u64(..))),
        }
    }

    pub(super) fn are_made(&self) -> bool {
        self.tokenizer.is_some()
    }

    /// `own` is text that no request supplied.
    pub(crate) fn on(&self, own: &str) -> String {
        let Some(tokenizer) = self.tokenizer else { return own.into() };
        let mut marked = String::new();
        let mut done = 0;
        let last = own.len()..own.len();
        for span in tokenizer.control_spans(own).into_iter().chain([last]) {
            // A format's fields are filled in later.
            let between = &own[done..span.start];
            let fields = between.match_indices(['%', '{']).map(|(at, _)| at);
            let mut from = 0;
            for seam in fields.chain(span.is_empty().then_some(between.len())) {
                if tokenizer.begins_control(&between[from..seam]) {
                    marked.extend([&between[from..seam], &self.mark(0)]);
                    from = seam;
                }
            }
            marked += &between[from..];
            if !span.is_empty() {
                marked.extend([&self.mark(span.len()), &own[span.clone()]]);
            }
            done = span.end;
        }
        marked
    }

    fn mark(&self, length: usize) -> String {
        format!("{}{length:0LENGTH_DIGITS$}", self.secret)
    }

    pub(super) fn take_out(&self, marked: &str) -> Unmarked {
        let mut pieces = marked.split(&self.secret);
        let mut unmarked = Unmarked { text: pieces.next().unwrap_or_default().into(), ..Unmarked::default() };
        for piece in pieces {
            let at = unmarked.text.len();
            let (digits, rest) = piece.split_at_checked(LENGTH_DIGITS).unwrap_or(("", piece));
            match digits.parse::<usize>() {
                Ok(0) => unmarked.seams.push(at),
                Ok(length) if rest.get(..length).is_some() => unmarked.wholes.push(at..at + length),
                // The template has cut its own text up.
                _ => {}
            }
            unmarked.text += rest;
        }
        unmarked
    }
}
