//! What the server's flags say of every request.

use keel_engine::Request;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::options::{Given, Options};

/// A request with one of these gets no other from the flags.
const CONSTRAINTS: [&str; 7] =
    ["grammar", "json_schema", "format", "response_format", "output_config", "output_format", "tools"];

#[derive(Default)]
pub struct Presets {
    /// They override a model's options, and a request's override them.
    pub options: Given,
    /// A request that lacks one of these fields gets it.
    pub fields: Map<String, Value>,
}

impl Presets {
    /// Gives the reason why no request could have these options.
    pub fn check(&self) -> Result<(), String> {
        Options::merge([&self.options]).map(drop).map_err(|error| error.message)
    }

    /// A request for no tokens, if there is a preset that only a model can check.
    pub(super) fn trial(&self) -> Option<Request> {
        let field = |name: &str| self.fields.get(name);
        let mut request = Request::text("a");
        request.max_tokens = Some(0);
        request.grammar = field("grammar").and_then(Value::as_str).map(String::from);
        request.schema = field("json_schema").cloned();
        request.sampling.logit_bias =
            field("logit_bias").and_then(|pairs| Vec::deserialize(pairs).ok()).unwrap_or_default();
        ["grammar", "json_schema", "logit_bias"].into_iter().find_map(field).and(Some(request))
    }

    pub(super) fn fill(&self, request: &mut Value) {
        let is_constrained = CONSTRAINTS.iter().any(|name| !request[name].is_null() && request[name] != "");
        for (name, preset) in
            self.fields.iter().filter(|(name, _)| !(is_constrained && CONSTRAINTS.contains(&name.as_str())))
        {
            match (&mut request[name], preset) {
                (own @ Value::Null, _) => *own = preset.clone(),
                (Value::Object(own), Value::Object(variables)) if name == "chat_template_kwargs" => {
                    *own = variables.clone().into_iter().chain(std::mem::take(own)).collect();
                }
                _ => {}
            }
        }
    }
}
