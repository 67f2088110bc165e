//! A message's content, as both of OpenAI's chat protocols give it.

use keel_engine::Message;
use serde::Deserialize;

use crate::api::error::ApiError;
use crate::api::media::Sender;

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string or a list of parts")]
pub(super) enum Content {
    Text(String),
    Parts(Vec<ContentPart>),
}

#[derive(Deserialize)]
pub(super) struct ContentPart {
    #[serde(rename = "type", default)]
    kind: String,
    #[serde(alias = "refusal")]
    text: Option<String>,
}

impl Content {
    pub(super) fn into_text(self, sender: Sender) -> Result<String, ApiError> {
        match self {
            Self::Text(text) => Ok(text),
            Self::Parts(parts) => {
                let texts = parts.into_iter().map(|ContentPart { kind, text }| {
                    let is_text = kind.is_empty() || kind.ends_with("text") || kind == "refusal";
                    text.filter(|_| is_text).map_or_else(|| sender.stand_in(&kind), Ok)
                });
                Ok(texts.collect::<Result<Vec<_>, _>>()?.join("\n\n"))
            }
        }
    }
}

pub(super) fn message(role: &str, content: String) -> Message {
    match role.to_lowercase() {
        role if role == "developer" => Message::system(content),
        role => Message::new(role, content),
    }
}
