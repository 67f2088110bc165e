//! Carries images through any template: each is a secret number in its message's text, which is looked for afterwards.

use std::hash::{BuildHasher, RandomState};

use serde_json::{Value, json};

const NUMBER_DIGITS: usize = 4;

pub(crate) struct ImageTags {
    /// Digits, which no change of case and no escaping alters.
    secret: String,
}

impl ImageTags {
    pub(crate) fn new() -> Self {
        Self { secret: format!("{:020}", RandomState::new().hash_one(fastrand::u64(..))) }
    }

    pub(crate) fn tag(&self, number: usize) -> String {
        format!("{}{number:0NUMBER_DIGITS$}", self.secret)
    }

    /// Where each tag is in `text`, and its number.
    pub(crate) fn find<'a>(
        &'a self,
        text: &'a str,
    ) -> impl Iterator<Item = (std::ops::Range<usize>, usize)> + 'a {
        text.match_indices(&self.secret).filter_map(|(start, secret)| {
            let end = start + secret.len() + NUMBER_DIGITS;
            Some((start..end, text.get(end - NUMBER_DIGITS..end)?.parse().ok()?))
        })
    }

    /// A message's text as the list that `transformers` gives a template. Each image's tag follows it as more text.
    ///
    /// That makes a third part of two, so it is done here what a template that `sorts` a pair would do.
    pub(super) fn as_parts(&self, content: &str, sorts: bool) -> Vec<Value> {
        let first = self.find(content).next().map(|(span, _)| span);
        if let Some(span) = first.filter(|span| sorts && span.end == content.len()) {
            return self.as_parts(&[&content[span.start..], &content[..span.start]].concat(), false);
        }
        let text = |text: &str| (!text.is_empty()).then(|| json!({ "type": "text", "text": text }));
        let (mut parts, mut done) = (Vec::new(), 0);
        for (span, _) in self.find(content) {
            parts.extend([
                text(&content[done..span.start]),
                Some(json!({ "type": "image" })),
                text(&content[span.clone()]),
            ]);
            done = span.end;
        }
        parts.into_iter().chain([text(&content[done..])]).flatten().collect()
    }
}
