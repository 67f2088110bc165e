//! Keeps an answer to a JSON Schema, or to a tool's call.

mod constraint;
mod grammar;
#[cfg(test)]
mod schemas;

pub(crate) use constraint::{Constraint, Lexicon};
pub(crate) use grammar::{Calls, grammar, require_limits, rest_of_call, title};
