//! GLM-4.7: a role's tag opens a turn and nothing closes it. Arguments are pairs of tags.

use super::parts::{role, thought_and_words};
use super::qwen3_vl::list_tools;
use super::sheet::Sheet;
use crate::chat::conversation::{Conversation, newest_answer};
use crate::chat::dialect::THINK_TAGS;
use crate::conversation::{Message, Think};

const HOW_TO_CALL: &str = "For each function call, output the function name and arguments within the following XML \
    format:\n<tool_call>{function-name}<arg_key>{arg-key-1}</arg_key><arg_value>{arg-value-1}</arg_value>\
    <arg_key>{arg-key-2}</arg_key><arg_value>{arg-value-2}</arg_value>...</tool_call>";

pub(super) fn render(sheet: &mut Sheet<'_>, Conversation { messages, tools, think }: Conversation<'_>) {
    sheet.own("[gMASK]<sop>");
    if !tools.is_empty() {
        list_tools(sheet.own("<|system|>\n"), tools);
        sheet.own(HOW_TO_CALL);
    }
    let newest = newest_answer(messages);
    for (index, message) in messages.iter().enumerate() {
        match role(message) {
            "system" => _ = sheet.own("<|system|>").given(&message.content),
            "user" => _ = sheet.own("<|user|>").given(&message.content),
            "assistant" => answer(sheet, message, index < newest),
            "tool" => {
                sheet.own_if(index == 0 || messages[index - 1].role != "tool", "<|observation|>");
                sheet.own("<tool_response>").given(&message.content).own("</tool_response>");
            }
            _ => {}
        }
    }
    sheet.own("<|assistant|>").own(if think == Some(&Think::Off) { "</think>" } else { "<think>" });
}

fn answer(sheet: &mut Sheet<'_>, message: &Message, is_past: bool) {
    let (thought, words) = thought_and_words(message, THINK_TAGS);
    sheet.own("<|assistant|>");
    if !is_past && !thought.is_empty() {
        sheet.own("<think>").given(thought.trim());
    }
    sheet.own("</think>").given(words.trim());
    for call in &message.tool_calls {
        sheet.own("<tool_call>").given(&call.name);
        for (key, value) in &call.arguments {
            sheet.own("<arg_key>").given(key).own("</arg_key><arg_value>").bare(value).own("</arg_value>");
        }
        sheet.own("</tool_call>");
    }
}
