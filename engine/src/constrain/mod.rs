//! Keeps an answer to a JSON Schema, or to a tool's call.

mod breadth;
mod constraint;
mod grammar;
mod patterns;
#[cfg(test)]
mod schemas;

pub(crate) use constraint::{Constraint, Lexicon};
pub(crate) use grammar::{Calls, grammar, require_limits, require_room, rest_of_call, title};
