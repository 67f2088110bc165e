//! Ministral 3: a pair of tokens around each message but the assistant's, and calls as a name and then JSON.

use super::parts::instructions;
use super::sheet::Sheet;
use crate::chat::conversation::{Conversation, described};
use crate::conversation::Message;

pub(super) fn render(sheet: &mut Sheet<'_>, Conversation { messages, tools, .. }: Conversation<'_>) {
    let (system, messages) = instructions(messages);
    sheet.own("<s>");
    if let Some(system) = system {
        sheet.own("[SYSTEM_PROMPT]").given(system).own("[/SYSTEM_PROMPT]");
    }
    if !tools.is_empty() {
        sheet.own("[AVAILABLE_TOOLS]").json(&tools.iter().map(described).collect()).own("[/AVAILABLE_TOOLS]");
    }
    for message in messages {
        match message.role.as_str() {
            "user" => _ = sheet.own("[INST]").given(&message.content).own("[/INST]"),
            "tool" => _ = sheet.own("[TOOL_RESULTS]").given(&message.content).own("[/TOOL_RESULTS]"),
            "assistant" => answer(sheet, message),
            _ => {}
        }
    }
}

fn answer(sheet: &mut Sheet<'_>, Message { thinking, content, tool_calls, .. }: &Message) {
    if !thinking.is_empty() {
        sheet.own("[THINK]").given(thinking).own("[/THINK]");
    }
    sheet.given(content);
    for call in tool_calls {
        sheet.own("[TOOL_CALLS]").given(&call.name).own("[ARGS]").json(&call.arguments.clone().into());
    }
    sheet.own("</s>");
}
