//! A prompt's text, and which of the control tokens that it spells are to be tokens.

use std::collections::HashSet;
use std::ops::Range;

use serde_json::{Map, Value};

use super::marks::{Marks, Unmarked};
use crate::conversation::{Message, Tool, ToolCall};
use crate::error::Result;
use crate::tokenizer::Tokenizer;

/// What stands for a request's text when only the template is of interest.
const HARMLESS: &str = "x";

pub(crate) struct Written {
    pub text: String,
    /// In order. None if no template is around the text, so that all are tokens.
    pub controls: Option<Vec<Range<usize>>>,
}

impl Written {
    pub(crate) fn raw(text: String) -> Self {
        Self { text, controls: None }
    }

    /// `text` is what `render` gives with no marks. `render_harmless` has the same template write [`harmless`] input.
    pub(crate) fn by_template(
        text: String,
        tokenizer: &Tokenizer,
        render: impl FnOnce(&Marks<'_>) -> Result<String>,
        render_harmless: impl FnOnce(&Marks<'_>) -> Result<String>,
    ) -> Result<Self> {
        let marks = Marks::new(tokenizer);
        let marked = marks.take_out(&render(&marks)?);
        let mut own = built(&marked, tokenizer);
        // What finished such a token may have been the request's text, so the template must build it without that too.
        if !own.is_empty() {
            let harmless = marks.take_out(&render_harmless(&marks)?);
            let usual: HashSet<_> =
                built(&harmless, tokenizer).into_iter().map(|span| &harmless.text[span]).collect();
            own.retain(|span| usual.contains(&marked.text[span.clone()]));
        }
        own.extend(marked.wholes);
        own.sort_by_key(|span| span.start);
        own.dedup_by(|later, earlier| later.start < earlier.end);

        // A template that measures or cuts its own text writes another with marks. Its tokens are still the same ones.
        if marked.text != text {
            let all = tokenizer.control_spans(&text);
            if all
                .iter()
                .map(|span| &text[span.clone()])
                .eq(own.iter().map(|span| &marked.text[span.clone()]))
            {
                return Ok(Self { text, controls: Some(all) });
            }
        }
        Ok(Self { text: marked.text, controls: Some(own) })
    }

    /// The part at this `range` of its text.
    pub(crate) fn part(&self, range: Range<usize>) -> Self {
        let within = |controls: &Vec<Range<usize>>| {
            let later = &controls[controls.partition_point(|span| span.start < range.start)..];
            let inside = later.iter().take_while(|span| span.end <= range.end);
            inside.map(|span| span.start - range.start..span.end - range.start).collect()
        };
        Self { text: self.text[range.clone()].into(), controls: self.controls.as_ref().map(within) }
    }

    /// Text that no request supplied, whose control tokens all count.
    pub(crate) fn own(text: String, tokenizer: &Tokenizer) -> Self {
        Self { controls: Some(tokenizer.control_spans(&text)), text }
    }

    pub(crate) fn append(&mut self, more: &Self) {
        let start = self.text.len();
        self.text += &more.text;
        if let Some(controls) = &mut self.controls {
            controls.extend(more.controls.iter().flatten().map(|span| start + span.start..start + span.end));
        }
    }

    pub(crate) fn tokens(&self, tokenizer: &Tokenizer) -> Vec<u32> {
        match &self.controls {
            Some(controls) => tokenizer.encode_with_controls(&self.text, controls),
            None => tokenizer.encode(&self.text, true),
        }
    }
}

/// The control tokens that the template began, and something else finished.
fn built(Unmarked { text, seams, .. }: &Unmarked, tokenizer: &Tokenizer) -> Vec<Range<usize>> {
    let has_seam = |span: &Range<usize>| {
        seams.get(seams.partition_point(|seam| *seam <= span.start)).is_some_and(|seam| *seam < span.end)
    };
    if seams.is_empty() {
        Vec::new()
    } else {
        tokenizer.control_spans(text).into_iter().filter(has_seam).collect()
    }
}

/// A template's variable of the same shape, with none of its text.
pub(crate) fn harmless_value(value: &Value) -> Value {
    match value {
        Value::String(text) if !text.is_empty() => HARMLESS.into(),
        Value::Array(items) => items.iter().map(harmless_value).collect(),
        Value::Object(fields) => {
            fields.iter().map(|(name, field)| (name.clone(), harmless_value(field))).collect()
        }
        _ => value.clone(),
    }
}

/// A conversation of the same shape with none of its text. Roles stay, since templates build tokens from them.
pub(crate) fn harmless(
    messages: &[Message],
    tools: &[Tool],
    tokenizer: &Tokenizer,
) -> (Vec<Message>, Vec<Tool>) {
    let text = |text: &str| if text.is_empty() { String::new() } else { HARMLESS.into() };
    let message = |message: &Message| {
        let is_word = message.role.chars().all(|letter| letter.is_alphanumeric() || letter == '_');
        let is_role = is_word && !tokenizer.names_an_end(&message.role);
        Message {
            role: if is_role { message.role.clone() } else { HARMLESS.into() },
            content: text(&message.content),
            images: Vec::new(),
            thinking: text(&message.thinking),
            tool_calls: vec![ToolCall::new(HARMLESS, HARMLESS, Map::new()); message.tool_calls.len()],
            tool_name: text(&message.tool_name),
            tool_call_id: text(&message.tool_call_id),
        }
    };
    (messages.iter().map(message).collect(), vec![Tool::new(HARMLESS, HARMLESS, Value::Null); tools.len()])
}
