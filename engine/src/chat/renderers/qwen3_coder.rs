//! Qwen3-Coder: tools and calls in tags, and no thinking.

use super::chat_ml::Turns;
use super::parts::instructions;
use super::sheet::Sheet;
use super::tagged;
use crate::chat::conversation::Conversation;
use crate::conversation::Message;

const IDENTITY: &str =
    "You are Qwen, a helpful AI assistant that can interact with a computer to solve tasks.";

pub(super) fn render(sheet: &mut Sheet<'_>, Conversation { mut messages, tools, .. }: Conversation<'_>) {
    if !tools.is_empty() {
        let system;
        (system, messages) = instructions(messages);
        sheet.own("<|im_start|>system\n").given(system.unwrap_or(IDENTITY));
        sheet.own("\n\n").own(tagged::FUNCTIONS);
        tagged::declare(sheet, tools, &[], &[]);
        sheet.own(tagged::HOW_TO_CALL).own("<|im_end|>\n");
    }
    Turns { trims: false, after_results: "\n", answer }.write(sheet, messages);
}

fn answer(sheet: &mut Sheet<'_>, Message { content, tool_calls, .. }: &Message, _: bool) {
    if tool_calls.is_empty() {
        sheet.given(content);
    } else {
        sheet.given(content.trim()).own_if(!content.trim().is_empty(), "\n\n");
        sheet.each(tool_calls, "\n", |sheet, call| tagged::call(sheet, call, Sheet::pythonic));
    }
}
