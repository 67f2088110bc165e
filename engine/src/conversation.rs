//! What a conversation is made of. It imports nothing of the engine's.

use std::sync::Arc;

use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

/// One turn of a conversation.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message {
    /// Usually `system`, `user`, `assistant` or `tool`.
    pub role: String,
    /// What was said.
    pub content: String,
    /// What was shown. Each comes before the content, unless it is [placed](Image::at) in it.
    pub images: Vec<Image>,
    /// What the assistant thought first.
    pub thinking: String,
    /// The calls that the assistant made.
    pub tool_calls: Vec<ToolCall>,
    /// In a `tool` message, the tool whose result it is.
    pub tool_name: String,
    /// In a `tool` message, the call that it answers.
    pub tool_call_id: String,
}

impl Message {
    /// A message in any role that the model's template knows.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        Self { role: role.into(), content: content.into(), ..Self::default() }
    }

    /// Instructions to the model.
    pub fn system(content: impl Into<String>) -> Self {
        Self::new("system", content)
    }

    /// What the user said.
    pub fn user(content: impl Into<String>) -> Self {
        Self::new("user", content)
    }

    /// What the model answered earlier.
    pub fn assistant(content: impl Into<String>) -> Self {
        Self::new("assistant", content)
    }

    /// The same message with one more image.
    #[must_use]
    pub fn with_image(mut self, image: Image) -> Self {
        self.images.push(image);
        self
    }

    pub(crate) fn is_system(&self) -> bool {
        ["system", "developer"].contains(&self.role.as_str())
    }

    /// Makes `next` a part of this turn.
    pub(crate) fn absorb(&mut self, next: &Self) {
        for (text, more) in [(&mut self.content, &next.content), (&mut self.thinking, &next.thinking)] {
            let gap = if text.is_empty() || more.is_empty() { "" } else { "\n\n" };
            text.extend([gap, more]);
        }
        self.tool_calls.extend_from_slice(&next.tool_calls);
        let start = self.content.len() - next.content.len();
        self.images
            .extend(next.images.iter().map(|image| image.clone().at(start.saturating_add(image.offset))));
    }

    /// The result of a call.
    pub fn tool(call: &ToolCall, content: impl Into<String>) -> Self {
        Self { tool_name: call.name.clone(), tool_call_id: call.id.clone(), ..Self::new("tool", content) }
    }
}

/// A picture, as the bytes of a PNG, JPEG, WebP or GIF file. Clones share them.
#[derive(Clone, PartialEq, Eq)]
pub struct Image {
    pub(crate) digest: [u8; 32],
    pub(crate) name: String,
    pub(crate) offset: usize,
    /// What the model is told in its place if it cannot be decoded. With none, the request is refused.
    pub(crate) stand_in: Option<String>,
    bytes: Arc<Vec<u8>>,
}

impl Image {
    /// The most bytes that an image's file may have.
    pub const MAX_BYTES: usize = 64 << 20;

    /// The bytes are not checked until a request shows them to a model.
    pub fn new(bytes: impl Into<Vec<u8>>) -> Self {
        let bytes = Arc::new(bytes.into());
        Self { digest: Sha256::digest(&*bytes).into(), name: String::new(), offset: 0, stand_in: None, bytes }
    }

    /// What errors call it, such as its file's name. The model is not told.
    #[must_use]
    pub fn named(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Places it after this many bytes of its message's content, or at the end if there are fewer.
    #[must_use]
    pub fn at(self, offset: usize) -> Self {
        Self { offset, ..self }
    }

    /// The bytes of its file.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

impl std::fmt::Debug for Image {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "Image({:?}, {} bytes, at {})", self.name, self.bytes.len(), self.offset)
    }
}

/// Whether a model that can think before it answers does so.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Think {
    /// It answers at once.
    Off,
    /// It thinks.
    On,
    /// It thinks with this effort, such as `low` or `high`, if its template knows of efforts.
    Level(String),
}

impl Think {
    pub(crate) fn is_on(&self) -> bool {
        *self != Self::Off
    }

    pub(crate) fn level(&self) -> Option<&str> {
        match self {
            Self::Off => None,
            Self::On => Some("medium"),
            Self::Level(level) => Some(level),
        }
    }
}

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
