//! Qwen 3.5 and 3.6: tools in JSON, calls in tags, and a prompt that opens the thinking.

use super::chat_ml::Turns;
use super::parts::{instructions, thought_and_words};
use super::sheet::Sheet;
use super::tagged;
use crate::chat::conversation::{Conversation, described};
use crate::chat::dialect::THINK_TAGS;
use crate::conversation::{Message, Think};

pub(super) fn render(sheet: &mut Sheet<'_>, Conversation { mut messages, tools, think }: Conversation<'_>) {
    if !tools.is_empty() {
        let system;
        (system, messages) = instructions(messages);
        let system = system.unwrap_or_default().trim();
        sheet.own("<|im_start|>system\n").own(tagged::FUNCTIONS).own("<tools>\n");
        sheet.each(tools, "\n", |sheet, tool| sheet.json(&described(tool))).own("\n</tools>");
        sheet.own(tagged::HOW_TO_CALL);
        sheet.own_if(!system.is_empty(), "\n\n").given(system).own("<|im_end|>\n");
    }
    Turns { trims: true, after_results: "", answer }.write(sheet, messages);
    sheet.own("<think>\n").own_if(think == Some(&Think::Off), "\n</think>\n\n");
}

fn answer(sheet: &mut Sheet<'_>, message: &Message, is_past: bool) {
    let (thought, words) = thought_and_words(message, THINK_TAGS);
    if !is_past {
        sheet.own("<think>\n").given(thought.trim()).own("\n</think>\n\n");
    }
    sheet.given(words.trim()).own_if(!words.trim().is_empty() && !message.tool_calls.is_empty(), "\n\n");
    sheet.each(&message.tool_calls, "\n", |sheet, call| tagged::call(sheet, call, Sheet::bare));
}
