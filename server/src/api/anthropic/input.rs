//! Anthropic's turns and blocks as a conversation.

use keel_engine::Message;
use keel_engine::tools::MAX_TOOLS;
use serde::Deserialize;
use serde_json::Value;

use crate::api::error::ApiError;
use crate::api::media::{Said, Sender};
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
        let mut said = Said::default();
        for block in blocks {
            match block.kind.as_str() {
                "thinking" => message.thinking += &block.thinking,
                "tool_use" => message.tool_calls.push(wire::call(&block.id, &block.name, &block.input)?),
                "tool_result" => {
                    let mut result = Message::new("tool", if block.is_error { "Error: " } else { "" });
                    read(&block.content, Sender::Tool)?.add_to(&mut result);
                    result.tool_call_id = block.tool_use_id;
                    self.messages.push(result);
                }
                "tool_addition" | "tool_removal" => said.add_text(&self.change_tools(&block)?),
                // What only a provider can read, and the traces of its own tools.
                kind if kind == "redacted_thinking"
                    || kind.ends_with("_tool_use")
                    || kind.ends_with("_tool_result") =>
                {
                    scope::leave_out(kind);
                }
                _ => block.add_to(&mut said, sender)?,
            }
        }
        said.add_to(&mut message);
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
    fn add_to(self, said: &mut Said, sender: Sender) -> Result<(), ApiError> {
        let body = match (self.kind.as_str(), self.source["type"].as_str()) {
            ("text", _) => Said::from(self.text),
            ("tool_reference", _) => Said::from(format!("The tool {} can now be called.", self.tool_name)),
            ("image", _) => {
                return match self.source["data"].as_str().or(self.source["url"].as_str()) {
                    Some(given) => said.add_image(given, sender),
                    None => said.add_absent_image(sender),
                };
            }
            ("document", Some("text")) => read(&self.source["data"], sender)?,
            ("document", Some("content")) => read(&self.source["content"], sender)?,
            ("search_result", _) => read(&self.content, sender)?,
            (kind, _) => return said.add_other(kind, sender),
        };
        let parts = [&self.title, self.source.as_str().unwrap_or_default(), &self.context, &body.text];
        said.add_text(&parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n"));
        // A document's images follow its text.
        let end = said.text.len();
        said.images.extend(body.images.into_iter().map(|image| image.at(end)));
        Ok(())
    }
}

fn read(content: &Value, sender: Sender) -> Result<Said, ApiError> {
    let mut said = Said::default();
    let blocks = typed::<Option<Content>>(content, "content: ")?.unwrap_or_default().into_blocks();
    blocks.into_iter().try_for_each(|block| block.add_to(&mut said, sender)).map(|()| said)
}
