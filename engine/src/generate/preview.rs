//! Sends a call's arguments as they are written, and holds the finished call to what was sent.

use serde_json::{Map, Value, json};

use super::CallPiece;
use crate::chat::{Ending, Reader, Sorted};
use crate::conversation::ToolCall;

/// Each look reads the whole call, so the next waits until that has grown by one part in this many.
const GROWTH: usize = 128;

#[derive(Default)]
pub(super) struct Preview {
    /// The call in progress as it would be if it ended here, and the start of its arguments that has been sent.
    open: Option<(ToolCall, String)>,
    next_look: usize,
}

/// How a call ends that has been sent in part.
pub(super) enum Settled {
    Whole(ToolCall),
    Retracted(CallPiece),
}

impl Preview {
    pub(super) fn next_piece(&mut self, reader: &Reader) -> Option<CallPiece> {
        let length = reader.call_length().filter(|length| *length >= self.next_look)?;
        self.next_look = length + length / GROWTH + 1;
        let (mut call, certain) = reader.unfinished_call()?;
        let sent = self.open.as_ref().map_or("", |(_, sent)| sent);
        let arguments = certain.strip_prefix(sent).filter(|more| !more.is_empty())?.into();
        if let Some((earlier, _)) = self.open.take() {
            call.id = earlier.id;
        }
        let piece = CallPiece { id: call.id.clone(), name: call.name.clone(), arguments, retracts: false };
        self.open = Some((call, certain));
        Some(piece)
    }

    /// Takes the call in progress out of `sorted`, if that ends it. One that fails is not sent again as text.
    pub(super) fn settle(&mut self, sorted: &mut Sorted, reader: &Reader, ending: Ending) -> Option<Settled> {
        if sorted.calls.is_empty() && reader.call_length().is_some() {
            return None;
        }
        let (ToolCall { id, name, arguments }, sent) = std::mem::take(self).open?;
        let is_same =
            |call: &ToolCall| call.name == name && json!(call.arguments).to_string().starts_with(&sent);
        if sorted.calls.first().is_some_and(is_same) {
            return Some(Settled::Whole(ToolCall { id, ..sorted.calls.remove(0) }));
        }
        *sorted = Sorted::default();
        let cause = if ending == Ending::Cut { "ran out of tokens" } else { "was malformed" };
        Some(Settled::Retracted(CallPiece {
            id,
            name,
            arguments: retraction(&arguments, sent.len(), cause),
            retracts: true,
        }))
    }
}

/// Some agents close a call that was cut off and run it, so that half a command would run. Of two fields with one name
/// they take the last.
fn retraction(arguments: &Map<String, Value>, sent: usize, cause: &str) -> String {
    let error = json!({ "error": format!("The call {cause}, and must not be run.") });
    let errors: Value = arguments.keys().map(|key| (key.clone(), error.clone())).collect();
    let [first, second] = [json!(arguments), errors].map(|fields| fields.to_string());
    format!("{},{}", first.get(sent..first.len() - 1).unwrap_or_default(), &second[1..second.len() - 1])
}
