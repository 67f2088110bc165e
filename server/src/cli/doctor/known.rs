//! A list of the cases that may fail.

use std::path::Path;

use keel_engine::tools::Selection;
use wildmatch::WildMatch;

use super::saved;
use crate::cli::Failure;

/// Stands for an adapter's failures that belong to no kernel. Their causes follow it.
pub(super) const DEVICE: &str = "device";

/// Each line is `[ADAPTER: ]CASE`. Either may stop after any word, or have `*`.
#[derive(Clone)]
pub(super) struct KnownFailures(Vec<Line>);

#[derive(Clone)]
pub(super) struct Line {
    pub text: String,
    adapter: String,
    case: String,
}

impl KnownFailures {
    pub(super) fn read(path: &Path) -> Result<Self, Failure> {
        let names = Selection::default().cases()?.names();
        let mut lines = Vec::new();
        for line in saved::text(path)?.split(['\n', '\r']) {
            let words = line.split_whitespace().take_while(|word| !starts_a_comment(word));
            let text = words.collect::<Vec<_>>().join(" ");
            let (adapter, case) = text.split_once(": ").unwrap_or(("*", &text));
            let Some(variant) = case.split_whitespace().next() else { continue };
            if !names.iter().map(String::as_str).chain([DEVICE]).any(|name| starts_with(name, variant)) {
                return Err(Failure::Other(format!(
                    "{} has {:?}, which is no kernel; `keel doctor --list` names the cases",
                    path.display(),
                    text.chars().take(80).collect::<String>()
                )));
            }
            lines.push(Line { adapter: adapter.trim().into(), case: case.into(), text: text.clone() });
        }
        Ok(Self(lines))
    }

    pub(super) fn lines(&self) -> &[Line] {
        &self.0
    }
}

impl Line {
    pub(super) fn covers(&self, adapter: &str, case: &str) -> bool {
        starts_with(adapter, &self.adapter) && starts_with(case, &self.case)
    }
}

/// In whole words.
fn starts_with(name: &str, pattern: &str) -> bool {
    WildMatch::new_case_insensitive(&format!("{pattern} *")).matches(&format!("{name} "))
}

/// An adapter's name may end in `#2`.
fn starts_a_comment(word: &str) -> bool {
    word.strip_prefix('#')
        .is_some_and(|rest| rest.strip_suffix(':').is_none_or(|number| number.parse::<u32>().is_err()))
}
