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

    /// None where the model's own Jinja is to be used. A `renderer` names code inside Ollama, and leaves
    /// only a placeholder for a template.
    pub fn go_template(&self, config: &Config) -> Result<Option<Template>, keel_engine::Error> {
        let is_placeholder = !config.renderer.is_empty() && !self.template.contains(".Messages");
        (!self.template.is_empty() && !is_placeholder).then(|| Template::go(&self.template)).transpose()
    }
}
