//! gpt-oss's harmony: each part of a turn is a message on a channel, and tools are TypeScript's types.

use std::collections::HashSet;

use serde_json::Value;

use super::parts::{fields, instructions, items};
use super::sheet::Sheet;
use crate::chat::conversation::Conversation;
use crate::conversation::{Message, Think, Tool};

pub(super) fn render(sheet: &mut Sheet<'_>, Conversation { messages, tools, think }: Conversation<'_>) {
    let (system, messages) = instructions(messages);
    let system = system.unwrap_or_default();
    sheet.own("<|start|>system<|message|>You are ChatGPT, a large language model trained by OpenAI.\n");
    sheet.own("Knowledge cutoff: 2024-06\nCurrent date: ").given(&jiff::Zoned::now().date().to_string());
    sheet.own("\n\nReasoning: ").given(think.and_then(Think::level).unwrap_or("medium"));
    sheet.own(
        "\n\n# Valid channels: analysis, commentary, final. Channel must be included for every message.",
    );
    sheet.own_if(!tools.is_empty(), "\nCalls to these tools must go to the commentary channel: 'functions'.");
    sheet.own("<|end|>");
    if !system.is_empty() || !tools.is_empty() {
        sheet.own("<|start|>developer<|message|>");
        if !system.is_empty() {
            sheet.own("# Instructions\n\n").given(system).own("\n\n");
        }
        if !tools.is_empty() {
            sheet.own("# Tools\n\n## functions\n\nnamespace functions {\n\n");
            sheet.each(tools, "", declare).own("} // namespace functions");
        }
        sheet.own("<|end|>");
    }
    let last_answer = messages.iter().rposition(|it| it.role == "assistant" && it.tool_calls.is_empty());
    for (index, message) in messages.iter().enumerate() {
        match message.role.as_str() {
            "user" => _ = sheet.own("<|start|>user<|message|>").given(&message.content).own("<|end|>"),
            "assistant" => answer(sheet, message, Some(index) <= last_answer),
            "tool" => {
                sheet.own("<|start|>functions.").given(&message.tool_name);
                sheet
                    .own(" to=assistant<|channel|>commentary<|message|>")
                    .given(&message.content)
                    .own("<|end|>");
            }
            _ => {}
        }
    }
    sheet.own("<|start|>assistant");
}

fn answer(sheet: &mut Sheet<'_>, Message { thinking, content, tool_calls, .. }: &Message, is_past: bool) {
    if !is_past && !thinking.is_empty() {
        sheet.own("<|start|>assistant<|channel|>analysis<|message|>").given(thinking).own("<|end|>");
    }
    if tool_calls.is_empty() {
        sheet.own("<|start|>assistant<|channel|>final<|message|>").given(content).own("<|end|>");
    }
    for call in tool_calls {
        sheet.own("<|start|>assistant to=functions.").given(&call.name);
        sheet
            .own("<|channel|>commentary json<|message|>")
            .json(&call.arguments.clone().into())
            .own("<|call|>");
    }
}

fn declare<'s, 'm>(sheet: &'s mut Sheet<'m>, tool: &Tool) -> &'s mut Sheet<'m> {
    sheet.own("// ").given(&tool.description).own("\ntype ").given(&tool.name).own(" = (");
    if fields(&tool.parameters["properties"]).next().is_some() {
        object(sheet.own("_: "), &tool.parameters);
    }
    sheet.own(") => any;\n\n")
}

fn object<'s, 'm>(sheet: &'s mut Sheet<'m>, schema: &Value) -> &'s mut Sheet<'m> {
    let required: HashSet<_> = items(&schema["required"]).iter().filter_map(Value::as_str).collect();
    sheet.own("{\n");
    for (name, property) in fields(&schema["properties"]) {
        if let Some(description) = property["description"].as_str().filter(|text| !text.is_empty()) {
            sheet.own("// ").given(description).own("\n");
        }
        kind(sheet.given(name).own_if(!required.contains(name.as_str()), "?").own(": "), property);
        if let Some(default) = property.get("default") {
            let write = if property["enum"].is_array() { Sheet::bare } else { Sheet::json };
            write(sheet.own(", // default: "), default);
        }
        sheet.own(",\n");
    }
    sheet.own("}")
}

fn kind<'s, 'm>(sheet: &'s mut Sheet<'m>, schema: &Value) -> &'s mut Sheet<'m> {
    let branches = ["oneOf", "anyOf"].into_iter().map(|key| items(&schema[key])).find(|all| !all.is_empty());
    match (schema["type"].as_str(), branches) {
        _ if schema["type"].is_array() => sheet.each(items(&schema["type"]), " | ", Sheet::bare),
        (Some("array"), _) => kind(sheet, &schema["items"]).own("[]"),
        (_, Some(branches)) => sheet.each(branches, " | ", kind),
        (Some("string"), _) if !items(&schema["enum"]).is_empty() => {
            sheet.each(items(&schema["enum"]), " | ", Sheet::json)
        }
        (Some("object"), _) if fields(&schema["properties"]).next().is_some() => object(sheet, schema),
        (Some("integer"), _) => sheet.own("number"),
        (Some(name @ ("string" | "number" | "boolean" | "object" | "null")), _) => sheet.given(name),
        _ => sheet.own("any"),
    }
    .own_if(schema["nullable"] == true, " | null")
}
