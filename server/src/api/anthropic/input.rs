//! Anthropic's turns and blocks as a conversation.

use keel_engine::Message;
use keel_engine::tools::MAX_TOOLS;
use serde::Deserialize;
use serde_json::Value;

use crate::api::error::ApiError;
use crate::api::media::Sender;
use crate::api::toolbox::ToolFields;
use crate::api::typed::typed;
use crate::api::{scope, wire};

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string or a list of blocks")]
pub(super) enum Content {
    Text(String),
    Blocks(Vec<Block>),
}

impl Default for Content {
    fn default() -> Self {
        Self::Blocks(Vec::new())
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Block {
    #[serde(rename = "type")]
    kind: String,
    text: String,
    thinking: String,
    id: String,
    name: String,
    input: Value,
    tool_use_id: String,
    is_error: bool,
    /// Only some types hold blocks in these two.
    content: Value,
    source: Value,
    title: String,
    context: String,
    tool_name: String,
    tool: Value,
}

impl Content {
    fn into_blocks(self) -> Vec<Block> {
        match self {
            Self::Text(text) => vec![Block { kind: "text".into(), text, ..Block::default() }],
            Self::Blocks(blocks) => blocks,
        }
    }
}

/// A conversation may change its tools as it goes.
pub(super) struct Conversation {
    pub messages: Vec<Message>,
    pub tools: Vec<ToolFields>,
}

impl Conversation {
    /// Adds a turn's results of tools, and then the turn itself, unless it held nothing else.
    pub(super) fn add(&mut self, role: &str, content: Content) -> Result<(), ApiError> {
        let blocks = content.into_blocks();
        let has_results = blocks.iter().any(|block| block.kind == "tool_result");
        let earlier_role = self.messages.last().map(|last| last.role.as_str());
        let sender = if has_results { Sender::Tool } else { Sender::of(role, earlier_role) };
        let mut message = Message::new(role, "");
        let mut texts = Vec::new();
        for block in blocks {
            match block.kind.as_str() {
                "thinking" => message.thinking += &block.thinking,
                "tool_use" => message.tool_calls.push(wire::call(&block.id, &block.name, &block.input)?),
                "tool_result" => {
                    let text = text_of(&block.content, Sender::Tool)?;
                    let mut result =
                        Message::new("tool", if block.is_error { format!("Error: {text}") } else { text });
                    result.tool_call_id = block.tool_use_id;
                    self.messages.push(result);
                }
                "tool_addition" | "tool_removal" => texts.push(self.change_tools(&block)?),
                // What only a provider can read, and the traces of its own tools.
                kind if kind == "redacted_thinking"
                    || kind.ends_with("_tool_use")
                    || kind.ends_with("_tool_result") =>
                {
                    scope::leave_out(kind);
                }
                _ => texts.push(block.into_text(sender)?),
            }
        }
        message.content = texts.join("\n\n");
        if message != Message::new(role, "") || (role != "system" && !has_results) {
            self.messages.push(message);
        }
        Ok(())
    }

    /// Gives the words that tell the model of the change.
    fn change_tools(&mut self, Block { kind, tool, .. }: &Block) -> Result<String, ApiError> {
        let definition: Option<ToolFields> = typed(&tool["definition"], "tool.definition")?;
        let name = definition
            .as_ref()
            .map_or(tool["name"].as_str().unwrap_or_default(), |tool| &tool.name)
            .to_string();
        let is_removal = kind == "tool_removal";
        if is_removal || definition.is_some() {
            ApiError::refuse_if(self.tools.len() > MAX_TOOLS, &format!("over {MAX_TOOLS} tools"))?;
            self.tools.retain(|tool| tool.name != name);
            self.tools.extend(definition);
        }
        Ok(format!("The tool {name} can {} be called.", if is_removal { "no longer" } else { "now" }))
    }
}

impl Block {
    fn into_text(self, sender: Sender) -> Result<String, ApiError> {
        let body = match (self.kind.as_str(), self.source["type"].as_str()) {
            ("text", _) => return Ok(self.text),
            ("tool_reference", _) => return Ok(format!("The tool {} can now be called.", self.tool_name)),
            ("document", Some("text")) => text_of(&self.source["data"], sender)?,
            ("document", Some("content")) => text_of(&self.source["content"], sender)?,
            ("search_result", _) => text_of(&self.content, sender)?,
            (kind, _) => return sender.stand_in(kind),
        };
        let parts = [&self.title, self.source.as_str().unwrap_or_default(), &self.context, &body];
        Ok(parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n"))
    }
}

fn text_of(content: &Value, sender: Sender) -> Result<String, ApiError> {
    let blocks = typed::<Option<Content>>(content, "content: ")?.unwrap_or_default().into_blocks();
    Ok(blocks.into_iter().map(|block| block.into_text(sender)).collect::<Result<Vec<_>, _>>()?.join("\n\n"))
}
