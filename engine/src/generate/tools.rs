//! Functions that a model may call.

use serde_json::{Map, Value, json};

/// A function, as it is described to the model.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tool {
    /// What the model calls it by.
    pub name: String,
    /// What it does.
    pub description: String,
    /// The JSON Schema of its arguments, which are an object.
    pub parameters: Value,
    /// Whether a call that the model chose to make must follow the schema too. Default false.
    pub strict: bool,
}

impl Tool {
    /// A function whose arguments follow the schema `parameters`. Null means that it takes none.
    pub fn new(name: impl Into<String>, description: impl Into<String>, parameters: Value) -> Self {
        let parameters =
            if parameters.is_null() { json!({ "type": "object", "properties": {} }) } else { parameters };
        Self { name: name.into(), description: description.into(), parameters, strict: false }
    }
}

/// A model's request to run a [`Tool`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ToolCall {
    /// Ties the call to its result.
    pub id: String,
    /// The tool's name.
    pub name: String,
    /// What to run it with.
    pub arguments: Map<String, Value>,
}

impl ToolCall {
    /// A call that the model made earlier in a conversation.
    pub fn new(id: impl Into<String>, name: impl Into<String>, arguments: Map<String, Value>) -> Self {
        Self { id: id.into(), name: name.into(), arguments }
    }
}

/// Whether the answer is to call a tool.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ToolChoice {
    /// The model decides.
    #[default]
    Auto,
    /// The model is not told of the tools.
    None,
    /// The answer is constrained to calls whose arguments follow their schemas.
    Required,
    /// The answer is constrained to one call of this tool.
    Named(String),
}
