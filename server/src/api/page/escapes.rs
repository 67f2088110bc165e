//! Escapes what CommonMark would take from a model's text: the marks in formulas, paths and addresses, unused
//! definitions, and a table's surplus cells.

use std::collections::HashSet;
use std::ops::Range;

use linkify::{LinkFinder, LinkKind};
use pulldown_cmark::{Event, LinkType, Options, Parser, Tag};

/// How far the end of a formula or a label is looked for, which keeps the work linear.
const REACH_BYTES: usize = 2048;
const FORMULAS: [(&str, &str); 4] = [("$$", "$$"), (r"\[", r"\]"), (r"\(", r"\)"), ("$", "$")];

#[derive(Clone, Copy, PartialEq)]
enum Byte {
    Plain,
    /// It is in code or HTML, where a backslash would be shown.
    Verbatim,
    Escaped,
}

struct Escapes<'a> {
    text: &'a str,
    bytes: Vec<Byte>,
}

pub(super) fn escaped(text: &str, options: Options) -> String {
    let mut escapes = Escapes { text, bytes: vec![Byte::Plain; text.len()] };
    let (mut labels, mut rows, mut columns) = (HashSet::new(), Vec::new(), 0);
    for (event, range) in Parser::new_ext(text, options).into_offset_iter() {
        match event {
            Event::Code(_)
            | Event::InlineHtml(_)
            | Event::Start(
                Tag::CodeBlock(_) | Tag::HtmlBlock | Tag::Link { link_type: LinkType::Autolink, .. },
            ) => {
                escapes.bytes[range].fill(Byte::Verbatim);
            }
            Event::Start(Tag::Link { id, dest_url, .. } | Tag::Image { id, dest_url, .. })
                if dest_url.starts_with("http") && !id.starts_with('^') =>
            {
                labels.insert(id.to_lowercase());
            }
            Event::Start(Tag::Table(alignments)) => columns = alignments.len(),
            Event::Start(Tag::TableRow) => rows.push((range, columns)),
            _ => {}
        }
    }
    rows.iter().for_each(|(row, _)| escapes.code_in_cells(row.clone()));
    escapes.formulas();
    escapes.paths();
    escapes.addresses();
    escapes.definitions(labels);
    rows.into_iter().for_each(|(row, columns)| escapes.surplus_cells(row, columns));
    let escape = |at: usize| (escapes.bytes[at] == Byte::Escaped).then_some('\\');
    text.char_indices().flat_map(|(at, letter)| escape(at).into_iter().chain([letter])).collect()
}

impl<'a> Escapes<'a> {
    fn escape(&mut self, range: Range<usize>, is_meant: impl Fn(u8) -> bool) {
        for at in range {
            if self.bytes[at] == Byte::Plain && is_meant(self.text.as_bytes()[at]) {
                self.bytes[at] = Byte::Escaped;
            }
        }
    }

    fn ahead(&self, at: usize) -> &'a str {
        &self.text[at..self.text.floor_char_boundary(at + REACH_BYTES)]
    }

    fn formulas(&mut self) {
        let mut done = 0;
        for (at, _) in self.text.match_indices(['$', '\\']) {
            let ahead = self.ahead(at);
            let length = |(open, close): (&str, &str)| {
                let inner = ahead.strip_prefix(open)?.split_once(close)?.0;
                // Prices and a shell's variables start with a dollar sign too.
                let is_formula = open != "$"
                    || (inner.contains(['\\', '^', '_', '|'])
                        && !inner.contains('\n')
                        && inner.trim() == inner
                        && !inner.contains("**"));
                (is_formula && !inner.contains("\n\n")).then_some(open.len() + inner.len() + close.len())
            };
            if at >= done
                && self.bytes[at] == Byte::Plain
                && let Some(length) = FORMULAS.into_iter().find_map(length)
            {
                done = at + length;
                self.escape(at..done, |byte| byte.is_ascii_punctuation());
            }
        }
    }

    /// No escape has a letter after its backslash, so a word with one is a Windows path or TeX.
    fn paths(&mut self) {
        let mut at = 0;
        for word in self.text.split_inclusive(char::is_whitespace) {
            if word.split('\\').skip(1).any(|rest| rest.starts_with(char::is_alphabetic)) {
                self.escape(at..at + word.len(), |byte| br"\_".contains(&byte));
            }
            at += word.len();
        }
    }

    fn addresses(&mut self) {
        for link in LinkFinder::new().kinds(&[LinkKind::Url]).links(self.text) {
            self.escape(link.start()..link.end(), |byte| b"*_~".contains(&byte));
        }
    }

    /// A line such as `[1]: SOURCE` is shown, unless a link has taken its address.
    fn definitions(&mut self, mut labels: HashSet<String>) {
        let mut at = 0;
        for line in self.text.split_inclusive('\n') {
            let words = line
                .trim_start_matches(|letter: char| " \t>-+*.)".contains(letter) || letter.is_ascii_digit());
            let start = at + line.len() - words.len();
            if let Some((label, rest)) =
                self.ahead(start).strip_prefix('[').and_then(|rest| rest.split_once(']'))
                && rest.starts_with(':')
                && !labels.remove(&label.to_lowercase())
            {
                self.escape(start..start + 1, |_| true);
            }
            at += line.len();
        }
    }

    /// The places of the bars that end cells.
    fn bars(&self, range: Range<usize>) -> Vec<usize> {
        let is_bar = |at: &usize| {
            self.text.as_bytes()[*at] == b'|'
                && self.bytes[*at] != Byte::Escaped
                && !self.text[..*at].ends_with('\\')
        };
        range.filter(is_bar).collect()
    }

    /// A table's bars are read before its code, and may be escaped even there.
    fn code_in_cells(&mut self, row: Range<usize>) {
        let ticks: Vec<_> = self.text[row.clone()].match_indices('`').map(|(at, _)| row.start + at).collect();
        if ticks.len() % 2 == 0 {
            for pair in ticks.chunks(2) {
                self.bytes[pair[0]..pair[1]].fill(Byte::Verbatim);
                self.bars(pair[0]..pair[1]).into_iter().for_each(|at| self.bytes[at] = Byte::Escaped);
            }
        }
    }

    /// They join the last cell.
    fn surplus_cells(&mut self, row: Range<usize>, columns: usize) {
        let line = &self.text[row.clone()];
        let inner =
            row.end - line.trim_start().len() + 1..row.start + line.trim_end().len().saturating_sub(1);
        self.bars(inner).into_iter().skip(columns - 1).for_each(|at| self.bytes[at] = Byte::Escaped);
    }
}
