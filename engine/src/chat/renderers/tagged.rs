//! Tools and calls in the tags that Qwen3-Coder brought in, and Qwen 3.5 and Nemotron 3 took up.

use serde_json::Value;

use super::parts::{fields, type_name};
use super::sheet::Sheet;
use crate::conversation::{Tool, ToolCall};

pub(super) const FUNCTIONS: &str = "# Tools\n\nYou have access to the following functions:\n\n";
pub(super) const HOW_TO_CALL: &str = "\n\nIf you choose to call a function ONLY reply in the following format with NO suffix:\n\n\
    <tool_call>\n<function=example_function_name>\n<parameter=example_parameter_1>\nvalue_1\n</parameter>\n\
    <parameter=example_parameter_2>\nThis is the value for the second parameter\nthat can span\nmultiple lines\n\
    </parameter>\n</function>\n</tool_call>\n\n<IMPORTANT>\nReminder:\n\
    - Function calls MUST follow the specified format: an inner <function=...></function> block must be nested \
    within <tool_call></tool_call> XML tags\n\
    - Required parameters MUST be specified\n\
    - You may provide optional reasoning for your function call in natural language BEFORE the function call, but \
    NOT after\n\
    - If there is no function call available, answer the question like normal with your current knowledge and do \
    not tell the user about function calls\n</IMPORTANT>";

pub(super) fn call<'s, 'm>(
    sheet: &'s mut Sheet<'m>,
    call: &ToolCall,
    write: for<'a> fn(&'a mut Sheet<'m>, &Value) -> &'a mut Sheet<'m>,
) -> &'s mut Sheet<'m> {
    sheet.own("<tool_call>\n<function=").given(&call.name).own(">\n");
    for (key, value) in &call.arguments {
        write(sheet.own("<parameter=").given(key).own(">\n"), value).own("\n</parameter>\n");
    }
    sheet.own("</function>\n</tool_call>")
}

/// Each keyword of a schema is an element. A parameter has those in `first` before its others, and a function has
/// those in `last` after its others.
pub(super) fn declare(sheet: &mut Sheet<'_>, tools: &[Tool], first: &[&str], last: &[&str]) {
    sheet.own("<tools>");
    for Tool { name, description, parameters, .. } in tools {
        sheet.own("\n<function>\n<name>").given(name).own("</name>");
        sheet.own("\n<description>").given(description.trim()).own("</description>\n<parameters>");
        for (name, schema) in fields(&parameters["properties"]) {
            sheet.own("\n<parameter>\n<name>").given(name).own("</name>");
            if let Some(kind) = schema.get("type") {
                sheet.own("\n<type>").given(&type_name(kind)).own("</type>");
            }
            if let Some(description) = schema["description"].as_str() {
                sheet.own("\n<description>").given(description.trim()).own("</description>");
            }
            elements(sheet, schema, |key| first.contains(&key));
            elements(sheet, schema, |key| {
                !first.contains(&key) && !["name", "type", "description"].contains(&key)
            });
            sheet.own("\n</parameter>");
        }
        elements(sheet, parameters, |key| !last.contains(&key) && !["type", "properties"].contains(&key));
        elements(sheet, parameters, |key| last.contains(&key));
        sheet.own("\n</parameters>\n</function>");
    }
    sheet.own("\n</tools>");
}

fn elements(sheet: &mut Sheet<'_>, schema: &Value, is_wanted: impl Fn(&str) -> bool) {
    for (key, value) in fields(schema).filter(|(key, _)| is_wanted(key)) {
        sheet.given(&format!("\n<{key}>")).pythonic(value).given(&format!("</{key}>"));
    }
}
