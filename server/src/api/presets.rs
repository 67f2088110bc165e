//! What the server's flags say of every request.

use serde_json::{Map, Value};

use super::options::{Given, Options};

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

    pub(super) fn fill(&self, request: &mut Value) {
        for (name, preset) in &self.fields {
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
