//! A request's tools, in any protocol's spelling, as the plain functions that a model knows.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use keel_engine::tools::MAX_TOOLS;
use keel_engine::{Tool, ToolCall, ToolChoice};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::error::ApiError;
use super::scope;

/// The one argument of a custom tool, which takes free text.
pub(super) const INPUT: &str = "input";
/// How the types begin of the tools that a provider runs itself. Clients offer them unasked, and work without them.
const HOSTED: [&str; 7] = [
    "web_search",
    "web_fetch",
    "file_search",
    "tool_search",
    "code_interpreter",
    "code_execution",
    "image_generation",
];

/// A tool is flat, or else inside `function` or `custom`, as Ollama and OpenAI's chat have it.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ToolFields {
    #[serde(rename = "type")]
    kind: String,
    function: Option<Box<ToolFields>>,
    custom: Option<Box<ToolFields>>,
    /// Those of a namespace.
    tools: Vec<ToolFields>,
    pub name: String,
    description: String,
    #[serde(alias = "input_schema")]
    parameters: Value,
    strict: bool,
    format: Value,
    input_examples: Vec<Value>,
    execution: String,
}

/// What the client calls a tool.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Origin {
    pub namespace: String,
    pub name: String,
    pub is_custom: bool,
}

/// Each tool's origin, by the name that the model knows.
#[derive(Clone, Default)]
pub(super) struct Origins(Arc<HashMap<String, Origin>>);

impl Origins {
    pub(super) fn of(&self, name: &str) -> Origin {
        self.0.get(name).cloned().unwrap_or_default()
    }
}

#[derive(Default)]
pub(super) struct Toolbox {
    pub tools: Vec<Tool>,
    pub choice: ToolChoice,
    pub origins: Origins,
}

impl Toolbox {
    pub(super) fn new(given: Vec<ToolFields>, choice: &Value) -> Result<Self, ApiError> {
        let mut toolbox = Self::default();
        for tool in given {
            if tool.kind != "namespace" {
                toolbox.add("", tool)?;
                continue;
            }
            let first = toolbox.tools.len();
            tool.tools.into_iter().try_for_each(|member| toolbox.add(&tool.name, member))?;
            // An MCP server's instructions can be long, so they stand once.
            if let Some(first) = toolbox.tools.get_mut(first).filter(|_| !tool.description.is_empty()) {
                first.description +=
                    &format!("\n\nAll tools named {}: {}", flat_name(&tool.name, "*"), tool.description);
            }
        }
        toolbox.choose(choice)?;
        Ok(toolbox)
    }

    fn add(&mut self, namespace: &str, mut given: ToolFields) -> Result<(), ApiError> {
        let kind = std::mem::take(&mut given.kind);
        let is_function = given.function.is_some() || !given.parameters.is_null();
        if given.execution != "client" && HOSTED.iter().any(|hosted| kind.starts_with(hosted)) {
            scope::leave_out(&kind);
            return Ok(());
        }
        if given.execution == "client"
            || !(is_function || ["", "function", "custom"].contains(&kind.as_str()))
        {
            return Err(ApiError::unsupported_kind("tools", &kind));
        }
        let ToolFields { name, mut description, parameters, strict, format, input_examples, .. } =
            given.function.take().or(given.custom.take()).map_or(given, |inner| *inner);
        let origin =
            Origin { namespace: namespace.into(), name, is_custom: kind == "custom" && !is_function };
        if !input_examples.is_empty() {
            description += &format!("\n\nExamples of its arguments: {}", Value::from(input_examples));
        }
        let name = flat_name(namespace, &origin.name);
        let mut tool =
            Tool::new(&name, description, if origin.is_custom { free_text(&format) } else { parameters });
        // Free text has no way to be marked as broken, so a call that is must be an error.
        tool.strict = strict || origin.is_custom;
        if Arc::make_mut(&mut self.origins.0)
            .insert(name, origin.clone())
            .is_some_and(|other| other != origin)
        {
            let at = self.tools.len();
            return Err(ApiError::bad_request(format!(
                "tool {at} has an earlier one's name, with its namespace; rename one"
            )));
        }
        self.tools.push(tool);
        Ok(())
    }

    fn choose(&mut self, choice: &Value) -> Result<(), ApiError> {
        self.choice = match (choice.as_str().or(choice["type"].as_str()), self.named_by(choice)) {
            _ if choice.is_null() => ToolChoice::Auto,
            (Some("auto" | ""), _) => ToolChoice::Auto,
            (Some("none"), _) => ToolChoice::None,
            (Some("required" | "any"), _) => ToolChoice::Required,
            (Some("allowed_tools"), _) => {
                let allowed = choice.get("allowed_tools").unwrap_or(choice);
                let invalid = || {
                    ApiError::bad_request(
                        "allowed_tools needs a list of tools, and the mode auto or required",
                    )
                };
                self.keep_only(
                    allowed["tools"]
                        .as_array()
                        .filter(|tools| tools.iter().all(Value::is_object))
                        .ok_or_else(invalid)?,
                )?;
                match allowed["mode"].as_str() {
                    Some("required") => ToolChoice::Required,
                    Some("auto") | None => ToolChoice::Auto,
                    _ => return Err(invalid()),
                }
            }
            (_, Some(name)) => ToolChoice::Named(name),
            _ => {
                return Err(ApiError::bad_request(
                    "tool_choice must be auto, none, required or allowed_tools, or name a tool",
                ));
            }
        };
        Ok(())
    }

    /// A tool of a namespace may be named without that, if no other has its name.
    fn named_by(&self, reference: &Value) -> Option<String> {
        let name = [&reference["function"], &reference["custom"], reference]
            .iter()
            .find_map(|it| it["name"].as_str())?;
        let name = flat_name(reference["namespace"].as_str().unwrap_or_default(), name);
        if self.origins.0.contains_key(&name) {
            return Some(name);
        }
        let mut members = self.origins.0.iter().filter(|(_, origin)| origin.name == name);
        Some(members.next().filter(|_| members.next().is_none()).map_or(&name, |(flat, _)| flat).clone())
    }

    fn keep_only(&mut self, allowed: &[Value]) -> Result<(), ApiError> {
        ApiError::refuse_if(
            allowed.len().max(self.tools.len()) > MAX_TOOLS,
            &format!("over {MAX_TOOLS} tools"),
        )?;
        let mut names = HashSet::new();
        for (at, reference) in allowed.iter().enumerate() {
            let is_in =
                |origin: &Origin| reference["type"] == "namespace" && reference["name"] == origin.namespace;
            let named = self.named_by(reference);
            let mut meant = self
                .origins
                .0
                .iter()
                .filter(|(name, origin)| Some(*name) == named.as_ref() || is_in(origin))
                .peekable();
            if named.is_some() && meant.peek().is_none() {
                return Err(ApiError::bad_request(format!("allowed tool {at} is not among the tools")));
            }
            names.extend(meant.map(|(name, _)| name.clone()));
        }
        self.tools.retain(|tool| names.contains(&tool.name));
        Ok(())
    }
}

pub(super) fn flat_name(namespace: &str, name: &str) -> String {
    let gap = if namespace.is_empty() || namespace.ends_with("__") { "" } else { "__" };
    [namespace, gap, name].concat()
}

/// The schema of a custom tool's arguments.
fn free_text(format: &Value) -> Value {
    let grammar = format.get("grammar").unwrap_or(format);
    let mut input = json!({ "type": "string", "description": "All of the tool's input, as plain text" });
    match (grammar["syntax"].as_str(), grammar["definition"].as_str()) {
        (Some("regex"), Some(pattern)) => input["pattern"] = format!("^(?:{pattern})$").into(),
        (_, Some(rules)) => {
            input["description"] = format!("Plain text that follows this Lark grammar:\n{rules}").into();
            scope::leave_out("format.grammar");
        }
        _ => {}
    }
    json!({ "type": "object", "properties": { INPUT: input }, "required": [INPUT] })
}

pub(super) fn custom_call(id: &str, name: &str, input: String) -> ToolCall {
    ToolCall::new(id, name, Map::from_iter([(INPUT.into(), input.into())]))
}

pub(super) fn custom_input(call: &ToolCall) -> String {
    call.arguments.get(INPUT).and_then(Value::as_str).unwrap_or_default().into()
}
