//! Checks a finished answer against the request's schemas, of which a grammar enforces only most keywords.

use std::collections::HashMap;

use jsonschema::{Draft, ValidationError, Validator};
use serde_json::Value;

use super::Request;
use crate::chat::repeats_a_field;
use crate::constrain::{require_limits, title};
use crate::conversation::{ToolCall, ToolChoice};
use crate::error::{Error, Result, quoted};
use crate::stack::on_deep_stack;

/// What an answer must be if it is to count as complete.
pub(crate) struct Contract {
    answer: Option<Schema>,
    /// The tools whose calls are checked.
    tools: HashMap<String, Schema>,
    must_call: bool,
}

/// It is compiled for each check, so that even dropping it happens on a deep stack.
struct Schema {
    source: Value,
    title: String,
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

    pub(crate) fn check_call(&self, call: &ToolCall) -> Result<()> {
        self.tools.get(&call.name).map_or(Ok(()), |schema| schema.check(Some(&call.arguments.clone().into())))
    }

    /// `text` is all that the answer has besides its `calls`, and `stop` the stop string that ended it.
    pub(crate) fn check_text(&self, text: &str, calls: usize, stop: Option<&str>) -> Result<()> {
        let unreadable = |cause: String| {
            Error::Violation(stop.map_or(cause, |stop| {
                format!("the stop string {} ended it before it was whole; leave that out", quoted(stop))
            }))
        };
        match &self.answer {
            _ if calls > 0 && text.trim().is_empty() => Ok(()),
            Some(schema) => {
                let value = serde_json::from_str(text).map_err(|cause| unreadable(format!("{cause}; ask again")))?;
                if repeats_a_field(text, &value) {
                    return Err(Error::Violation("it has one field twice; ask again".into()));
                }
                schema.check(Some(&value))
            }
            None if self.must_call => Err(unreadable(
                "it is not a call that can be passed on exactly, as when a number has too many digits; ask again".into(),
            )),
            None => Ok(()),
        }
    }
}

impl Schema {
    fn new(source: &Value, title: String) -> Result<Self> {
        require_limits(source, &title)?;
        let mut schema = Self { source: source.clone(), title };
        drop_nulls(&mut schema.source);
        schema.check(None).map(|()| schema)
    }

    /// Without a value, checks only the schema itself.
    fn check(&self, value: Option<&Value>) -> Result<()> {
        let invalid = |cause: String| Error::Invalid(format!("{} is not valid: {cause}", self.title));
        let check = || {
            let validator = self.compile().map_err(|error| invalid(described(&error)))?;
            value.map_or(Ok(()), |value| validator.validate(value)).map_err(|error| {
                Error::Violation(format!(
                    "it breaks the keyword {} of {}: {}; ask again, or state that rule in the prompt",
                    error.kind().keyword(),
                    self.title,
                    described(&error)
                ))
            })
        };
        on_deep_stack(check).map_err(invalid)?
    }

    /// Few schemas name their draft, and many use the older ones' forms of `items` and `exclusiveMinimum`.
    fn compile(&self) -> Result<Validator, ValidationError<'static>> {
        let options = || jsonschema::options().offline().should_validate_formats(true);
        options().build(&self.source).or_else(|newest| {
            let older = |draft| options().with_draft(draft).build(&self.source).ok();
            [Draft::Draft7, Draft::Draft4].into_iter().find_map(older).ok_or(newest)
        })
    }
}

/// Many clients write a keyword that is absent as null, which no draft allows.
fn drop_nulls(schema: &mut Value) {
    let is_data = |keyword: &str| ["const", "enum"].contains(&keyword);
    match schema {
        Value::Object(fields) => {
            fields.retain(|keyword, value| is_data(keyword) || !value.is_null());
            fields
                .iter_mut()
                .filter(|(keyword, _)| !is_data(keyword))
                .for_each(|(_, inner)| drop_nulls(inner));
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

fn described(error: &ValidationError<'_>) -> String {
    const MAX_LENGTH: usize = 300;
    let words = match error.instance_path().as_str() {
        "" => error.to_string(),
        path => format!("at {path}, {error}"),
    };
    words.chars().take(MAX_LENGTH).collect::<String>().replace(char::is_control, " ")
}
