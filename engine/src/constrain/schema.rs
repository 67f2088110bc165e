//! Checks a finished value against every keyword of a JSON Schema.

use jsonschema::{Draft, ValidationError, Validator};
use serde_json::Value;

use super::grammar::require_limits;
use crate::error::{Error, Result};
use crate::platform::on_deep_stack;

pub(crate) struct Schema {
    /// Absent only while it is dropped.
    validator: Option<Validator>,
    title: String,
}

impl Schema {
    pub(crate) fn new(source: &Value, title: String) -> Result<Self> {
        require_limits(source, &title)?;
        let mut source = source.clone();
        drop_nulls(&mut source);
        let compiled = on_deep_stack(|| compile(&source).map_err(|error| described(&error))).flatten();
        let validator = compiled.map_err(|cause| Error::Invalid(format!("{title} is not valid: {cause}")))?;
        Ok(Self { validator: Some(validator), title })
    }

    pub(crate) fn check(&self, value: &Value) -> Result<()> {
        let check = || {
            self.validator.iter().try_for_each(|validator| validator.validate(value)).map_err(|error| {
                Error::Violation(format!(
                    "it breaks the keyword {} of {}: {}; ask again, or state that rule in the prompt",
                    error.kind().keyword(),
                    self.title,
                    described(&error)
                ))
            })
        };
        on_deep_stack(check)
            .map_err(|cause| Error::Invalid(format!("{} is not valid: {cause}", self.title)))?
    }
}

impl Drop for Schema {
    fn drop(&mut self) {
        // Even this recurses through the schema's references.
        let _ = on_deep_stack(|| self.validator = None);
    }
}

/// Few schemas name their draft, and many use the older ones' forms of `items` and `exclusiveMinimum`.
fn compile(source: &Value) -> Result<Validator, ValidationError<'static>> {
    let options = || jsonschema::options().offline().should_validate_formats(true);
    options().build(source).or_else(|newest| {
        let older = |draft| options().with_draft(draft).build(source).ok();
        [Draft::Draft7, Draft::Draft4].into_iter().find_map(older).ok_or(newest)
    })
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
