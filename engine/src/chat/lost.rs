//! Makes sure that a template leaves no message out, as many do with roles that they do not know.

use std::collections::HashSet;

use super::marks::Marks;
use super::{Conversation, calls};
use crate::conversation::Message;
use crate::error::{Error, Result, quoted};

/// Digits, which no change of case and no escaping alters.
const MARK: &str = "90817263";
const INDEX_DIGITS: usize = 8;
/// What protocols and model families call a tool's result.
const RESULT_ROLES: [&str; 3] = ["tool", "function", "ipython"];

/// Instructions and results that `render` would leave out are put in the user's mouth, and calls are written
/// out after their `marker`. Any other loss is an error.
pub(super) fn write_all(
    conversation: Conversation<'_>,
    marker: &str,
    marks: &Marks<'_>,
    render: impl Fn(Conversation<'_>) -> Result<String>,
) -> Result<String> {
    let text = match render(conversation) {
        Ok(text) => text,
        Err(refusal) => {
            let Some(messages) = with_one_system(conversation.messages, marker, marks) else {
                return Err(refusal);
            };
            return write_all(Conversation { messages: &messages, ..conversation }, marker, marks, render);
        }
    };
    let lost = find(conversation, &render)?;
    if lost.is_empty() {
        return Ok(text);
    }
    let messages = folded(conversation.messages, &lost, marker, marks);
    let conversation = Conversation { messages: &messages, ..conversation };
    match find(conversation, &render)?.into_iter().min() {
        None => render(conversation),
        Some(at) => Err(Error::Template(format!(
            "it leaves out a message with the role {}; use another role, or another template",
            quoted(&messages[at].role)
        ))),
    }
}

/// Some templates refuse any instructions but one system message at the start. None if there are no others.
fn with_one_system(messages: &[Message], marker: &str, marks: &Marks<'_>) -> Option<Vec<Message>> {
    let (first, rest) = messages.split_at(messages.iter().take_while(|message| message.is_system()).count());
    let later: HashSet<_> = (0..rest.len()).filter(|index| rest[*index].is_system()).collect();
    if later.is_empty() && first.len() <= 1 && first.iter().all(|message| message.role == "system") {
        return None;
    }
    let texts: Vec<_> = first.iter().map(|message| message.content.as_str()).collect();
    let system = (!first.is_empty()).then(|| Message::system(texts.join("\n\n")));
    Some(system.into_iter().chain(folded(rest, &later, marker, marks)).collect())
}

pub(super) fn result_as_text(result: &Message, marks: &Marks<'_>) -> Message {
    Message::user(marks.on("<tool_response>\n") + &result.content + &marks.on("\n</tool_response>"))
}

pub(super) fn calls_as_text(message: &Message, marker: &str, marks: &Marks<'_>) -> Message {
    let calls = (!message.tool_calls.is_empty()).then(|| calls::written(&message.tool_calls, marker, marks));
    let said = Some(message.content.clone()).filter(|content| !content.is_empty());
    Message::new(&message.role, said.into_iter().chain(calls).collect::<Vec<_>>().join("\n"))
}

/// Renders the conversation with a mark for each text, and gives the indices of those that are missing.
fn find(
    conversation: Conversation<'_>,
    render: impl Fn(Conversation<'_>) -> Result<String>,
) -> Result<HashSet<usize>> {
    let mut marked = conversation.messages.to_vec();
    let mut lost = HashSet::new();
    for (index, message) in marked.iter_mut().enumerate() {
        // Some families' own format has a turn's calls in place of its words, so it is the calls that are looked for.
        let text = message.tool_calls.last_mut().map_or(&mut message.content, |call| &mut call.name);
        if !text.trim().is_empty() {
            *text = format!("({MARK}{index:0INDEX_DIGITS$})");
            lost.insert(index);
        }
    }
    let text = render(Conversation { messages: &marked, ..conversation })?;
    for index in text.split(MARK).skip(1).filter_map(|rest| rest.get(..INDEX_DIGITS)?.parse().ok()) {
        lost.remove(&index);
    }
    Ok(lost)
}

fn folded(messages: &[Message], lost: &HashSet<usize>, marker: &str, marks: &Marks<'_>) -> Vec<Message> {
    let mut folded: Vec<Message> = Vec::new();
    for (index, message) in messages.iter().enumerate() {
        let next = match message.role.as_str() {
            _ if !lost.contains(&index) => message.clone(),
            _ if message.is_system() => Message::user(&message.content),
            role if RESULT_ROLES.contains(&role) => result_as_text(message, marks),
            _ => calls_as_text(message, marker, marks),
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
