//! Sends a call's arguments as they are written, and holds the finished call to what was sent.

use serde_json::json;

use super::CallPiece;
use crate::chat::{Ending, Reader, Sorted};
use crate::conversation::ToolCall;
use crate::error::{Error, Result, quoted};

/// Each look reads the whole call, so the next waits until that has grown by one part in this many.
const GROWTH: usize = 128;

#[derive(Default)]
pub(super) struct Preview {
    /// The call in progress, with all that has been sent of it.
    open: Option<CallPiece>,
    next_look: usize,
}

impl Preview {
    pub(super) fn next_piece(&mut self, reader: &Reader) -> Option<CallPiece> {
        let length = reader.call_length().filter(|length| *length >= self.next_look)?;
        self.next_look = length + length / GROWTH + 1;
        let (ToolCall { id, name, .. }, certain) = reader.unfinished_call()?;
        let open = self.open.get_or_insert(CallPiece { id, name, arguments: String::new() });
        let more = certain.strip_prefix(&open.arguments).filter(|more| !more.is_empty())?;
        open.arguments += more;
        Some(CallPiece { id: open.id.clone(), name: open.name.clone(), arguments: more.into() })
    }

    /// Takes the call in progress out of `sorted`, if that finishes it. One that was cut off is not sent again as text.
    pub(super) fn settle(
        &mut self,
        sorted: &mut Sorted,
        reader: &Reader,
        ending: Ending,
    ) -> Result<Option<ToolCall>> {
        if sorted.calls.is_empty() && reader.call_length().is_some() {
            return Ok(None);
        }
        let Some(CallPiece { id, name, arguments }) = std::mem::take(self).open else { return Ok(None) };
        match sorted.calls.first() {
            Some(call) if call.name == name && json!(call.arguments).to_string().starts_with(&arguments) => {
                Ok(Some(ToolCall { id, ..sorted.calls.remove(0) }))
            }
            None if ending == Ending::Cut => {
                sorted.content.clear();
                Ok(None)
            }
            _ => Err(Error::Violation(format!(
                "its call of the tool {} is malformed; ask again",
                quoted(&name)
            ))),
        }
    }
}
