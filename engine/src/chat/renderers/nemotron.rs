//! Nemotron 3: tools and calls in tags, and a block of thinking in every answer, even if it is empty.

use super::chat_ml::Turns;
use super::parts::{instructions, thought_and_words};
use super::sheet::Sheet;
use super::tagged;
use crate::chat::conversation::Conversation;
use crate::chat::dialect::THINK_TAGS;
use crate::conversation::{Message, Think};

pub(super) fn render(sheet: &mut Sheet<'_>, Conversation { messages, tools, think }: Conversation<'_>) {
    let (system, messages) = instructions(messages);
    let system = system.unwrap_or_default();
    sheet.own("<|im_start|>system\n").given(system);
    if !tools.is_empty() {
        sheet.own_if(!system.is_empty(), "\n\n").own(tagged::FUNCTIONS);
        tagged::declare(sheet, tools, &["enum"], &["required"]);
        sheet.own(tagged::HOW_TO_CALL);
    }
    sheet.own("<|im_end|>\n");
    Turns { trims: false, after_results: "\n", answer }.write(sheet, messages);
    sheet.own(if think == Some(&Think::Off) { "<think></think>" } else { "<think>\n" });
}

fn answer(sheet: &mut Sheet<'_>, message: &Message, is_past: bool) {
    let (thought, words) = thought_and_words(message, THINK_TAGS);
    let (has_thought, has_calls) = (!thought.trim().is_empty(), !message.tool_calls.is_empty());
    sheet.own("<think>");
    if has_thought && !is_past {
        sheet.own("\n").given(thought).own("\n");
    }
    sheet.own("</think>");
    if is_past && has_calls {
        sheet.given(words.trim());
    } else {
        sheet.own_if(has_thought && !words.trim().is_empty(), "\n").given(words.trim_end());
    }
    sheet.own_if(has_calls, "\n");
    sheet.each(&message.tool_calls, "", |sheet, call| tagged::call(sheet, call, Sheet::pythonic).own("\n"));
}
