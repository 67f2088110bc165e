//! A message's content, as both of OpenAI's chat protocols give it.

use keel_engine::Message;
use serde::Deserialize;
use serde_json::Value;

use crate::api::error::ApiError;
use crate::api::media::{Said, Sender};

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
    /// A chat has it under `url`, and a response as it is.
    #[serde(default)]
    image_url: Value,
}

impl Content {
    pub(super) fn read(self, sender: Sender) -> Result<Said, ApiError> {
        let mut said = Said::default();
        let parts = match self {
            Self::Text(text) => {
                vec![ContentPart { kind: String::new(), text: Some(text), image_url: Value::Null }]
            }
            Self::Parts(parts) => parts,
        };
        for ContentPart { kind, text, image_url } in parts {
            let is_text = kind.is_empty() || kind.ends_with("text") || kind == "refusal";
            match (text.filter(|_| is_text), image_url.as_str().or(image_url["url"].as_str())) {
                (Some(text), _) => said.add_text(&text),
                (None, Some(url)) => said.add_image(url, sender)?,
                (None, None) if kind.contains("image") => said.add_absent_image(sender)?,
                (None, None) => said.add_other(&kind, sender)?,
            }
        }
        Ok(said)
    }
}

pub(super) fn message(role: &str, content: String) -> Message {
    match role.to_lowercase() {
        role if role == "developer" => Message::system(content),
        role => Message::new(role, content),
    }
}
