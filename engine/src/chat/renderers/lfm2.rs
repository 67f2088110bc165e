//! LFM2: ChatML with a turn for each result, and calls in Python.

use serde_json::Value;

use super::parts::{instructions, role, thought_and_words};
use super::sheet::Sheet;
use crate::chat::conversation::{Conversation, described};
use crate::chat::dialect::THINK_TAGS;
use crate::conversation::Message;

pub(super) fn render(sheet: &mut Sheet<'_>, Conversation { messages, tools, .. }: Conversation<'_>) {
    let (system, messages) = instructions(messages);
    let system = system.unwrap_or_default();
    sheet.own("<|startoftext|>");
    if !system.is_empty() || !tools.is_empty() {
        sheet.own("<|im_start|>system\n").given(system);
        if !tools.is_empty() {
            sheet.own_if(!system.is_empty(), "\n").own("List of tools: [");
            sheet.each(tools, ", ", |sheet, tool| sheet.json(&described(tool))).own("]");
        }
        sheet.own("<|im_end|>\n");
    }
    let last_answer = messages.iter().rposition(|message| message.role == "assistant");
    for (index, message) in messages.iter().enumerate() {
        sheet.own("<|im_start|>").given(role(message)).own("\n");
        if message.role == "assistant" {
            answer(sheet, message, Some(index) == last_answer);
        } else {
            sheet.given(&message.content);
        }
        sheet.own("<|im_end|>\n");
    }
    sheet.own("<|im_start|>assistant\n");
}

fn answer(sheet: &mut Sheet<'_>, message: &Message, is_last: bool) {
    let (thought, words) = thought_and_words(message, THINK_TAGS);
    if is_last && !thought.is_empty() {
        sheet.own("<think>").given(thought).own("</think>");
    }
    sheet.given(words);
    if !message.tool_calls.is_empty() {
        sheet.own("<|tool_call_start|>[").each(&message.tool_calls, ", ", |sheet, call| {
            sheet.given(&call.name).own("(");
            sheet
                .each(&call.arguments, ", ", |sheet, (key, value)| literal(sheet.given(key).own("="), value))
                .own(")")
        });
        sheet.own("]<|tool_call_end|>");
    }
}

fn literal<'s, 'm>(sheet: &'s mut Sheet<'m>, value: &Value) -> &'s mut Sheet<'m> {
    let Some(text) = value.as_str() else { return sheet.pythonic(value) };
    let escaped = text.replace('\\', r"\\").replace('\'', r"\'").replace('\n', r"\n").replace('\r', r"\r");
    sheet.own("'").given(&escaped).own("'")
}
