//! What a Modelfile adds to a model's weights.

use keel_engine::Template;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::json::to_json;
use super::manifest::{Kind, Layer};
use super::shelf::Shelf;
use super::{Config, Name, StoreError};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Recipe {
    /// A Go template, or nothing.
    pub template: String,
    pub system: String,
    pub parameters: Map<String, Value>,
    pub messages: Vec<Turn>,
    pub licenses: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Turn {
    pub role: String,
    pub content: String,
}

impl Recipe {
    /// Each blob is hashed as it is read.
    pub(super) fn read<'a>(
        shelf: &Shelf,
        name: &Name,
        layers: impl IntoIterator<Item = &'a Layer>,
    ) -> Result<Self, StoreError> {
        let mut recipe = Self::default();
        for layer in layers {
            let blob = || shelf.layer(name, layer);
            match layer.kind() {
                Some(Kind::Template) => recipe.template = blob().text()?,
                Some(Kind::System) => recipe.system = blob().text()?,
                // A licence is only shown, so a wrong letter in it changes no answer.
                Some(Kind::License) => recipe.licenses.push(String::from_utf8_lossy(&blob().read()?).into()),
                Some(Kind::Parameters) => recipe.parameters = blob().json::<Option<_>>()?.unwrap_or_default(),
                Some(Kind::Messages) => recipe.messages = blob().json::<Option<_>>()?.unwrap_or_default(),
                _ => {}
            }
        }
        Ok(recipe)
    }

    /// The contents of the recipe's layers.
    pub(super) fn contents(&self) -> Vec<(Kind, Vec<u8>)> {
        let texts = [(Kind::Template, &self.template), (Kind::System, &self.system)].into_iter();
        let texts = texts.chain(self.licenses.iter().map(|license| (Kind::License, license)));
        let texts =
            texts.filter(|(_, text)| !text.is_empty()).map(|(kind, text)| (kind, text.clone().into_bytes()));
        let mut parameters = self.parameters.clone();
        parameters.sort_keys();
        let parameters = (!parameters.is_empty()).then(|| (Kind::Parameters, to_json(&parameters)));
        let messages = (!self.messages.is_empty()).then(|| (Kind::Messages, to_json(&self.messages)));
        texts.chain(parameters).chain(messages).collect()
    }

    /// What `newer` leaves empty is inherited, and new licences add up.
    pub(super) fn amend(&mut self, mut newer: Self) {
        for (own, newer) in [(&mut self.template, newer.template), (&mut self.system, newer.system)] {
            if !newer.is_empty() {
                *own = newer;
            }
        }
        if !newer.messages.is_empty() {
            self.messages = newer.messages;
        }
        self.parameters.extend(newer.parameters);
        newer.licenses.retain(|license| !self.licenses.contains(license));
        self.licenses.extend(newer.licenses);
    }

    /// Whether the Go template writes chats. Beside a renderer, it is only a placeholder.
    pub fn uses_template(&self, config: &Config) -> bool {
        !self.template.is_empty() && config.renderer.is_empty()
    }

    /// None where the model's own Jinja says all.
    pub fn chat_format(&self, config: &Config) -> Result<Option<Template>, keel_engine::Error> {
        let written = match renderer(config) {
            "" => self.uses_template(config).then(|| Template::go(&self.template)).transpose()?,
            name => Some(Template::renderer(name)?),
        };
        match (written, config.parser.as_str()) {
            (written, "") => Ok(written),
            (Some(written), parser) => written.with_parser(parser).map(Some),
            (None, parser) => Template::parser(parser).map(Some),
        }
    }
}

/// Gemma 4's first models name one renderer for two formats, which their size tells apart.
fn renderer(config: &Config) -> &str {
    /// The largest small model has 8 billion parameters, and the smallest large one 11.9.
    const LARGE_BILLIONS: f64 = 10.0;
    let billions = config.model_type.strip_suffix('B').and_then(|count| count.parse::<f64>().ok());
    let is_large = config.renderer == "gemma4" && billions.is_some_and(|count| count >= LARGE_BILLIONS);
    if is_large { "gemma4-large" } else { &config.renderer }
}
