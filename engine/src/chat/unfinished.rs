//! What is certain of a call that is still being written.
//!
//! There is no second parser. A call that stands in a string is given a cursor and an ending, and is read like any other.
//! All that comes before the cursor is then a start of the real call's arguments, if that turns out to be one.

use serde_json::json;

use super::calls::{CallSyntax, Ending, Found, Notation, is_text, whole_call};
use super::sorted::until;
use crate::conversation::{Tool, ToolCall};

const CURSOR: char = '\u{10fffd}';

/// How a call in one notation is ended from inside a string.
struct Closing {
    endings: Vec<String>,
    /// What ends a string. The model may be in the middle of it.
    mark: Option<&'static str>,
    /// How many bytes of JSON before that may still turn out to be a line break or an escape that belongs to the notation.
    unsure_bytes: usize,
    /// Whether only the schema tells a string from any other value.
    is_untyped: bool,
}

impl Closing {
    fn of(notation: Notation, text: &str) -> Self {
        let (endings, mark, unsure_bytes): (&[&str], _, _) = match notation {
            Notation::Json | Notation::Named => return Self::json(text),
            Notation::Tagged => {
                (&["\n</parameter>\n</function>", "</parameter></function>"], Some("</parameter>"), 2)
            }
            Notation::Keyed => (&["</arg_value></tool_call>"], Some("</arg_value>"), 0),
            Notation::Gemma => (&["<|\"|>}"], Some(r#"<|\"|>"#), 0),
            Notation::Python => (&["')]", "\")]", "''')]", "\"\"\")]"], None, 6),
        };
        let is_untyped = matches!(notation, Notation::Tagged | Notation::Keyed);
        Self {
            endings: endings.iter().map(|ending| ending.to_string()).collect(),
            mark,
            unsure_bytes,
            is_untyped,
        }
    }

    fn json(text: &str) -> Self {
        let mut closers = Vec::new();
        let mut is_quoted = false;
        let mut bytes = text.bytes().skip_while(|byte| *byte != b'{');
        while let Some(byte) = bytes.next() {
            match byte {
                b'\\' => _ = bytes.next(),
                b'"' => is_quoted = !is_quoted,
                b'{' | b'[' if !is_quoted => closers.push(if byte == b'{' { '}' } else { ']' }),
                b'}' | b']' if !is_quoted => _ = closers.pop(),
                _ => {}
            }
        }
        let ending = is_quoted.then(|| ['"'].into_iter().chain(closers.into_iter().rev()).collect());
        Self { endings: Vec::from_iter(ending), mark: None, unsure_bytes: 0, is_untyped: false }
    }

    fn try_on(&self, text: &str, read: impl Fn(&str) -> Option<ToolCall>) -> Option<(ToolCall, String)> {
        let mut call = self.endings.iter().find_map(|ending| read(&format!("{text}{CURSOR}{ending}")))?;
        let mut arguments = json!(call.arguments).to_string();
        let rest = arguments.split_off(arguments.rfind(CURSOR)?);
        call.arguments = serde_json::from_str(&[&arguments, &rest[CURSOR.len_utf8()..]].concat()).ok()?;
        let length = self.mark.map_or(arguments.len(), |mark| until(&arguments, mark, false).0);
        arguments.truncate(arguments.floor_char_boundary(length.saturating_sub(self.unsure_bytes)));
        (!arguments.is_empty()).then_some((call, arguments))
    }
}

/// `text` starts with the marker, or else where a call ended.
pub(super) fn marked(syntax: &CallSyntax, text: &str) -> Option<(ToolCall, String)> {
    let closing = Closing::of(syntax.notation(text)?, text);
    closing.try_on(text, |closed| {
        let Found::Calls(_, calls) = syntax.next(closed, Ending::Whole) else { return None };
        let [call] = <[ToolCall; 1]>::try_from(calls).ok()?;
        let tool = syntax.tools.iter().find(|tool| tool.name == call.name)?;
        (!closing.is_untyped || is_text(call.arguments.keys().next_back()?, tool)).then_some(call)
    })
}

/// A call that has named `tool` apart from its `arguments`, which are JSON.
pub(super) fn named(tool: &Tool, arguments: &str) -> Option<(ToolCall, String)> {
    Closing::json(arguments).try_on(arguments, |closed| whole_call(&tool.name, closed))
}
