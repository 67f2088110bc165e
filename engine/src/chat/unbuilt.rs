//! Takes the place of `jinja` and `go` without the feature `templates`. A model still loads, and only its chats are refused.

use std::collections::BTreeMap;

use serde_json::Value;

use super::conversation::Conversation;
use super::dialect::Dialect;
use super::marks::Marks;
use crate::error::{Error, Result, unbuilt};

fn refusal<T>() -> Result<T> {
    Err(Error::Invalid(unbuilt("chat templates", "templates")))
}

pub(crate) struct ChatTemplate;

impl ChatTemplate {
    pub(crate) fn new(_: &str, _: [String; 2]) -> Self {
        Self
    }

    pub(crate) fn try_out(_: &str) -> Result<()> {
        refusal()
    }

    pub(crate) fn with_tokens(self, _: BTreeMap<String, String>) -> Self {
        self
    }

    pub(super) fn mentions(&self, _: &str) -> bool {
        false
    }

    pub(super) fn render_with(&self, _: &Value, _: &Marks<'_>) -> Result<String> {
        refusal()
    }
}

#[derive(Debug)]
pub(crate) struct GoTemplate {
    pub dialect: Dialect,
}

impl GoTemplate {
    pub(crate) fn parse(_: &str) -> Result<Self> {
        refusal()
    }

    pub(super) fn plain() -> Self {
        Self { dialect: Dialect::default() }
    }

    pub(crate) fn render(&self, _: Conversation<'_>) -> Result<String> {
        refusal()
    }

    pub(super) fn render_marked(&self, _: Conversation<'_>, _: &Marks<'_>) -> Result<String> {
        refusal()
    }

    pub(crate) fn render_infill(&self, _: &str, _: &str, _: &Marks<'_>) -> Result<String> {
        refusal()
    }
}
