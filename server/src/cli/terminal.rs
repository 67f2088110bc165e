//! Standard input and output. Text from models and files must not be able to drive it.

use std::io::{self, IsTerminal, Read, Write};

use console::{Term, measure_text_width};

use super::{Failure, cannot};
pub(super) use crate::logging::harmless;

const MAX_INPUT_BYTES: u64 = 32 << 20;

pub(super) fn read_input() -> Result<Vec<u8>, Failure> {
    let mut input = Vec::new();
    io::stdin().take(MAX_INPUT_BYTES + 1).read_to_end(&mut input).map_err(cannot("read standard input"))?;
    if input.len() as u64 > MAX_INPUT_BYTES {
        return Err(Failure::Other(format!("standard input has over {MAX_INPUT_BYTES} bytes; send less")));
    }
    Ok(input)
}

/// Writes to standard output at once. A pipe or a file gets the text unchanged.
pub(super) fn print(text: &str) -> Result<(), Failure> {
    let mut output = io::stdout().lock();
    let text = if output.is_terminal() { &harmless(text) } else { text };
    output.write_all(text.as_bytes()).and_then(|()| output.flush()).map_err(cannot("write the output"))
}

/// Rows with their columns lined up.
pub(super) fn table(indent: &str, rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let rows: Vec<_> = rows.into_iter().collect();
    let width = |column: usize| rows.iter().filter_map(|row| Some(row.get(column)?.chars().count())).max();
    let widths: Vec<usize> = (0..).map_while(width).map(|width| width.min(200)).collect();
    let line = |row: &Vec<String>| {
        let cells: Vec<_> = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        format!("{indent}{}\n", cells.join("    ").trim_end())
    };
    rows.iter().map(line).collect()
}

/// Prints text as it comes. At a terminal each word is held until it is whole, to see if it fits the line.
pub(super) struct Wrapped {
    width: Option<usize>,
    column: usize,
    word: String,
}

impl Wrapped {
    pub(super) fn new(wraps: bool) -> Self {
        let width = Term::stdout().size_checked().filter(|_| wraps).map(|(_, columns)| columns.into());
        Self { width, column: 0, word: String::new() }
    }

    pub(super) fn write(&mut self, text: &str) -> Result<(), Failure> {
        print(&self.wrap(text))
    }

    fn wrap(&mut self, text: &str) -> String {
        let Some(width) = self.width else { return text.into() };
        let mut ready = String::new();
        for character in text.chars() {
            self.word.push(character);
            let length = measure_text_width(&self.word);
            // Scripts without spaces may break anywhere.
            if character.is_whitespace() || character >= '\u{2e80}' || length >= width / 2 {
                if self.column + length > width {
                    ready.push('\n');
                    self.column = 0;
                }
                self.column = if character == '\n' { 0 } else { self.column + length };
                ready += &std::mem::take(&mut self.word);
            }
        }
        ready
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn lines_break_between_words() {
        let mut wrapped = super::Wrapped { width: Some(14), column: 0, word: String::new() };
        let pieces = ["one two th", "ree four\nfi", "ve\n"].map(|piece| wrapped.wrap(piece));
        assert_eq!(pieces, ["one two ", "three \nfour\n", "five\n"]);
    }
}
