//! Qwen3 and Qwen3-VL: tools and calls in JSON. A model of theirs either always thinks, or never does.

use super::chat_ml::Turns;
use super::parts::{instructions, thought_and_words};
use super::sheet::Sheet;
use crate::chat::conversation::{Conversation, described};
use crate::chat::dialect::THINK_TAGS;
use crate::conversation::{Message, Tool, ToolCall};

/// GLM introduces its tools with the same words.
pub(super) fn list_tools(sheet: &mut Sheet<'_>, tools: &[Tool]) {
    sheet.own(
        "# Tools\n\nYou may call one or more functions to assist with the user query.\n\n\
         You are provided with function signatures within <tools></tools> XML tags:\n<tools>\n",
    );
    sheet.each(tools, "\n", |sheet, tool| sheet.json(&described(tool))).own("\n</tools>\n\n");
}

pub(super) fn instruct(sheet: &mut Sheet<'_>, conversation: Conversation<'_>) {
    render(sheet, conversation, |sheet, message, _| say(sheet, &message.content, &message.tool_calls));
}

pub(super) fn thinking(sheet: &mut Sheet<'_>, conversation: Conversation<'_>) {
    render(sheet, conversation, |sheet, message, is_past| {
        let (thought, mut words) = thought_and_words(message, THINK_TAGS);
        if !is_past && !thought.is_empty() {
            sheet.own("<think>\n").given(thought.trim_matches('\n')).own("\n</think>\n\n");
            words = words.trim_start_matches('\n');
        }
        say(sheet, words, &message.tool_calls);
    });
    sheet.own("<think>\n");
}

fn render(
    sheet: &mut Sheet<'_>,
    Conversation { mut messages, tools, .. }: Conversation<'_>,
    answer: fn(&mut Sheet<'_>, &Message, bool),
) {
    if !tools.is_empty() {
        let system;
        (system, messages) = instructions(messages);
        sheet.own("<|im_start|>system\n").given(system.unwrap_or_default()).own_if(system.is_some(), "\n\n");
        list_tools(sheet, tools);
        sheet.own(
            "For each function call, return a json object with function name and arguments within \
             <tool_call></tool_call> XML tags:\n<tool_call>\n\
             {\"name\": <function-name>, \"arguments\": <args-json-object>}\n</tool_call><|im_end|>\n",
        );
    }
    Turns { trims: false, after_results: "", answer }.write(sheet, messages);
}

fn say(sheet: &mut Sheet<'_>, words: &str, calls: &[ToolCall]) {
    sheet.given(words).own_if(!words.is_empty() && !calls.is_empty(), "\n");
    sheet.each(calls, "\n", |sheet, ToolCall { name, arguments, .. }| {
        let call = serde_json::json!({ "name": name, "arguments": arguments });
        sheet.own("<tool_call>\n").json(&call).own("\n</tool_call>")
    });
}
