//! The chat formats that Ollama's models name instead of carrying a template.
//!
//! Each writes what its family's published template does, to the letter: the model was trained on those words.

mod chat_ml;
mod gemma4;
mod glm;
mod harmony;
mod lfm2;
mod ministral;
mod nemotron;
mod parts;
mod qwen35;
mod qwen3_coder;
mod qwen3_vl;
mod sheet;
mod tagged;

use sheet::Sheet;

use super::Conversation;
use super::dialect::{
    Dialect, GEMMA_MARKER, GEMMA_TAGS, HARMONY_MARKER, HARMONY_TAGS, LFM_MARKER, MISTRAL_MARKER,
    MISTRAL_TAGS, PLAIN_MARKER, THINK_TAGS,
};
use super::marks::Marks;
use crate::error::{Error, Result, quoted};

type Render = fn(&mut Sheet<'_>, Conversation<'_>);

#[derive(Debug)]
pub(super) struct Family {
    pub name: &'static str,
    render: Render,
    tags: Option<[&'static str; 2]>,
    marker: &'static str,
}

pub(super) static FAMILIES: [Family; 16] = [
    Family::new("gemma4", gemma4::small, Some(GEMMA_TAGS), GEMMA_MARKER),
    Family::new("gemma4-large", gemma4::large, Some(GEMMA_TAGS), GEMMA_MARKER),
    Family::new("gemma4-no-thinking", gemma4::small, None, GEMMA_MARKER),
    Family::new("gemma4-small", gemma4::small, Some(GEMMA_TAGS), GEMMA_MARKER),
    Family::new("glm-4.7", glm::render, Some(THINK_TAGS), PLAIN_MARKER),
    Family::new("harmony", harmony::render, Some(HARMONY_TAGS), HARMONY_MARKER),
    Family::new("lfm2", lfm2::render, None, LFM_MARKER),
    Family::new("lfm2-thinking", lfm2::render, Some(THINK_TAGS), LFM_MARKER),
    Family::new("ministral", ministral::render, Some(MISTRAL_TAGS), MISTRAL_MARKER),
    Family::new("nemotron-3-nano", nemotron::render, Some(THINK_TAGS), PLAIN_MARKER),
    Family::new("qwen3", qwen3_vl::instruct, None, PLAIN_MARKER),
    Family::new("qwen3-coder", qwen3_coder::render, None, PLAIN_MARKER),
    Family::new("qwen3-thinking", qwen3_vl::thinking, Some(THINK_TAGS), PLAIN_MARKER),
    Family::new("qwen3-vl-instruct", qwen3_vl::instruct, None, PLAIN_MARKER),
    Family::new("qwen3-vl-thinking", qwen3_vl::thinking, Some(THINK_TAGS), PLAIN_MARKER),
    Family::new("qwen3.5", qwen35::render, Some(THINK_TAGS), PLAIN_MARKER),
];

impl Family {
    const fn new(
        name: &'static str,
        render: Render,
        tags: Option<[&'static str; 2]>,
        marker: &'static str,
    ) -> Self {
        Self { name, render, tags, marker }
    }

    /// `instruction` is the Modelfile's line that gave the name.
    pub(super) fn named(name: &str, instruction: &str) -> Result<&'static Self> {
        FAMILIES.iter().find(|family| family.name == name).ok_or_else(|| {
            Error::Invalid(format!(
                "the {instruction} {} is not one that Keel has; create the model from a Modelfile that leaves it \
                 out, to use a template instead, or that names one of {}",
                quoted(name),
                FAMILIES.each_ref().map(|family| family.name).join(", ")
            ))
        })
    }

    pub(super) fn dialect(&self) -> Dialect {
        // Ministral's one name serves its models that reason, and those that do not.
        Dialect { may_not_think: self.marker == MISTRAL_MARKER, ..Dialect::new(self.tags, self.marker) }
    }

    /// The conversation as the model's text, ending where the assistant's next turn starts.
    pub(super) fn render(&self, conversation: Conversation<'_>, marks: &Marks<'_>) -> String {
        let mut sheet = Sheet::new(marks);
        (self.render)(&mut sheet, conversation);
        sheet.text
    }
}
