//! Keeps an answer to a JSON Schema, a tool's call or a grammar.

mod breadth;
mod constraint;
mod gbnf;
mod grammar;
mod patterns;
mod schema;
#[cfg(test)]
mod schemas;

pub(crate) use constraint::{Constraint, Lexicon};
pub(crate) use grammar::{Calls, grammar, require_room, rest_of_call, title};
pub(crate) use schema::Schema;
