//! Makes sure that a template leaves no message out, as many do with roles that they do not know.

use std::collections::HashSet;

use super::Conversation;
use crate::error::{Error, Result, quoted};
use crate::generate::Message;

/// Digits, which no change of case and no escaping alters.
const MARK: &str = "90817263";
const INDEX_DIGITS: usize = 8;
/// What protocols and model families call a tool's result.
const RESULT_ROLES: [&str; 3] = ["tool", "function", "ipython"];

/// Instructions and results that `render` would leave out are put in the user's mouth. Any other loss is an error.
pub(super) fn write_all(
    conversation: Conversation<'_>,
    render: impl Fn(Conversation<'_>) -> Result<String>,
) -> Result<String> {
    let text = render(conversation)?;
    let lost = find(conversation, &render)?;
    if lost.is_empty() {
        return Ok(text);
    }
    let messages = folded(conversation.messages, &lost);
    let conversation = Conversation { messages: &messages, ..conversation };
    match find(conversation, &render)?.into_iter().min() {
        None => render(conversation),
        Some(at) => Err(Error::Template(format!(
            "it leaves out a message with the role {}; use another role, or another template",
            quoted(&messages[at].role)
        ))),
    }
}

pub(super) fn result_as_text(result: &Message) -> Message {
    Message::user(format!("<tool_response>\n{}\n</tool_response>", result.content))
}

/// Renders the conversation with a mark for each text, and gives the indices of those that are missing.
fn find(
    conversation: Conversation<'_>,
    render: impl Fn(Conversation<'_>) -> Result<String>,
) -> Result<HashSet<usize>> {
    let (mut marked, mut lost) = (conversation.messages.to_vec(), HashSet::new());
    // Some families write a turn's calls in place of its words.
    let speaks = |message: &Message| !message.content.trim().is_empty() && message.tool_calls.is_empty();
    for (index, message) in marked.iter_mut().enumerate().filter(|(_, message)| speaks(message)) {
        message.content = format!("({MARK}{index:0INDEX_DIGITS$})");
        lost.insert(index);
    }
    let text = render(Conversation { messages: &marked, ..conversation })?;
    for index in text.split(MARK).skip(1).filter_map(|rest| rest.get(..INDEX_DIGITS)?.parse().ok()) {
        lost.remove(&index);
    }
    Ok(lost)
}

fn folded(messages: &[Message], lost: &HashSet<usize>) -> Vec<Message> {
    let mut folded: Vec<Message> = Vec::new();
    for (index, message) in messages.iter().enumerate() {
        let next = match message.role.as_str() {
            "system" | "developer" if lost.contains(&index) => Message::user(&message.content),
            role if RESULT_ROLES.contains(&role) && lost.contains(&index) => result_as_text(message),
            _ => message.clone(),
        };
        match folded.last_mut() {
            Some(last) if last.role == "user" && next.role == "user" => {
                last.content.extend(["\n\n", &next.content])
            }
            _ => folded.push(next),
        }
    }
    folded
}
