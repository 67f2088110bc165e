//! Checks a finished answer against the request's schemas, of which a grammar enforces only most keywords.

use std::collections::HashMap;

use super::Request;
use crate::chat::repeats_a_field;
use crate::constrain::{Schema, title};
use crate::conversation::{ToolCall, ToolChoice};
use crate::error::{Error, Result, quoted};

/// What an answer must be if it is to count as complete.
pub(crate) struct Contract {
    answer: Option<Schema>,
    /// The tools whose calls are checked.
    tools: HashMap<String, Schema>,
    must_call: bool,
}

impl Contract {
    pub(crate) fn of(request: &Request) -> Result<Self> {
        let checked = request.offered_tools().iter().filter(|tool| match &request.tool_choice {
            ToolChoice::Named(name) => tool.name == *name,
            _ => tool.strict || request.is_constrained(),
        });
        let tools = checked.map(|tool| Ok((tool.name.clone(), Schema::new(&tool.parameters, title(tool))?)));
        let answer = request.schema.as_ref().filter(|_| !request.must_call());
        Ok(Self {
            answer: answer.map(|schema| Schema::new(schema, "the schema".into())).transpose()?,
            tools: tools.collect::<Result<_>>()?,
            must_call: request.must_call(),
        })
    }

    pub(crate) fn covers_text(&self) -> bool {
        self.must_call || self.answer.is_some()
    }

    pub(crate) fn covers_call(&self, name: &str) -> bool {
        self.tools.contains_key(name)
    }

    pub(crate) fn check_call(&self, call: &ToolCall) -> Result<()> {
        self.tools.get(&call.name).map_or(Ok(()), |schema| schema.check(&call.arguments.clone().into()))
    }

    /// `text` is all that the answer has besides its `calls`, and `stop` the stop string that ended it.
    pub(crate) fn check_text(&self, text: &str, calls: usize, stop: Option<&str>) -> Result<()> {
        let unreadable = |cause: String| stop.map_or(Error::Violation(cause), cut_short);
        match &self.answer {
            _ if calls > 0 && text.trim().is_empty() => Ok(()),
            Some(schema) => {
                let value: serde_json::Value = serde_json::from_str(text).map_err(|cause| unreadable(format!("{cause}; ask again")))?;
                if repeats_a_field(text, &value) {
                    return Err(Error::Violation("it has one field twice; ask again".into()));
                }
                // What is left of a number is a number too.
                let goes_on = |stop: &&str| stop.starts_with(|next: char| next.is_ascii_digit() || ".eE".contains(next));
                let is_open = value.is_number() && text.ends_with(|last: char| last.is_ascii_digit());
                match stop.filter(|stop| is_open && goes_on(stop)) {
                    Some(stop) => Err(cut_short(stop)),
                    None => schema.check(&value),
                }
            }
            None if self.must_call => Err(unreadable(
                "it is not a call that can be passed on exactly, as when a number has too many digits; ask again".into(),
            )),
            None => Ok(()),
        }
    }
}

pub(super) fn cut_short(stop: &str) -> Error {
    Error::Violation(format!("the stop string {} ended it before it was whole; leave that out", quoted(stop)))
}
