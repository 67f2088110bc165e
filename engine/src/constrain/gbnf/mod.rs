//! llama.cpp's GBNF. It has no lexer, so llguidance, whose lexer takes the longest match, would follow another language.

mod automaton;
mod parse;
mod rules;
#[cfg(test)]
mod tests;

pub(super) use automaton::Automaton;
pub(super) use parse::parse;
