//! The item of a call that is being sent.

use keel_engine::ToolCall;
use serde_json::{Value, json};

use crate::api::toolbox::{INPUT, Origin, custom_input};
use crate::api::wire;

pub(super) struct OpenCall {
    pub id: String,
    call_id: String,
    origin: Origin,
    /// The engine's pieces so far.
    json: String,
    /// What the client has had: that JSON, or a custom tool's text.
    sent: String,
}

impl OpenCall {
    pub(super) fn new(call_id: &str, origin: Origin) -> Self {
        let id = wire::id(if origin.is_custom { "ctc_" } else { "fc_" });
        Self { id, call_id: call_id.into(), origin, json: String::new(), sent: String::new() }
    }

    pub(super) fn is_custom(&self) -> bool {
        self.origin.is_custom
    }

    /// The stem of its events' names.
    pub(super) fn events(&self) -> &'static str {
        if self.is_custom() { "custom_tool_call_input" } else { "function_call_arguments" }
    }

    /// The field that they fill.
    pub(super) fn field(&self) -> &'static str {
        if self.is_custom() { "input" } else { "arguments" }
    }

    pub(super) fn item(&self, status: &str) -> Value {
        let kind = if self.origin.is_custom { "custom_tool_call" } else { "function_call" };
        let mut item = json!({
            "id": self.id, "type": kind, "status": status, "call_id": self.call_id, "name": self.origin.name,
            self.field(): self.sent,
        });
        wire::set(&mut item, "namespace", self.origin.namespace.as_str());
        item
    }

    /// Each of these gives what is new to the client.
    pub(super) fn add(&mut self, piece: &str) -> String {
        self.json += piece;
        if !self.origin.is_custom {
            return self.reach(self.json.clone());
        }
        let closed: Value = serde_json::from_str(&format!("{}\"}}", self.json)).unwrap_or_default();
        closed[INPUT].as_str().map(|text| self.reach(text.into())).unwrap_or_default()
    }

    pub(super) fn finish(&mut self, call: &ToolCall) -> String {
        self.reach(if self.origin.is_custom { custom_input(call) } else { json!(call.arguments).to_string() })
    }

    fn reach(&mut self, text: String) -> String {
        let earlier = std::mem::replace(&mut self.sent, text);
        self.sent.strip_prefix(&earlier).unwrap_or_default().into()
    }
}
