//! Keeps an answer to a JSON Schema, a tool's call or a grammar.

mod breadth;
mod constraint;
mod gbnf;
mod grammar;
mod patterns;
#[cfg(test)]
mod schemas;

pub(crate) use constraint::{Constraint, Lexicon};
pub(crate) use grammar::{Calls, grammar, require_limits, require_room, rest_of_call, title};
