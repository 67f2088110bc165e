//! Gives a conversation the shape that a family's format has room for.

use std::collections::HashMap;

use super::spelled::{Speller, is_result};
use crate::conversation::Message;

/// From the message `start` on, the words that come with calls join the thinking before them.
pub(super) fn words_as_thinking(messages: &[Message], start: usize) -> Vec<Message> {
    let mut messages = messages.to_vec();
    for message in messages[start..].iter_mut().filter(|message| !message.tool_calls.is_empty()) {
        let words = std::mem::take(&mut message.content);
        let gap = if words.is_empty() || message.thinking.is_empty() { "" } else { "\n\n" };
        message.thinking.extend([gap, &words]);
    }
    messages
}

/// Some templates refuse any instructions but one system message at the start.
pub(super) fn with_one_system(messages: &[Message], speller: Speller<'_>) -> Vec<Message> {
    let (first, rest) = messages.split_at(messages.iter().take_while(|message| message.is_system()).count());
    let texts: Vec<_> = first.iter().map(|message| message.content.as_str()).collect();
    let system = (!first.is_empty()).then(|| Message::system(texts.join("\n\n")));
    system.into_iter().chain(folded(rest, |index| rest[index].is_system(), speller)).collect()
}

/// Each message that `is_lost` is said in a role that any template shows.
pub(super) fn folded(
    messages: &[Message],
    is_lost: impl Fn(usize) -> bool,
    speller: Speller<'_>,
) -> Vec<Message> {
    let mut folded: Vec<Message> = Vec::new();
    for (index, message) in messages.iter().enumerate() {
        let is_instruction = is_lost(index) && message.is_system();
        let next = match is_lost(index) {
            _ if is_instruction => Message::user(&message.content),
            true => speller.message(message),
            false => message.clone(),
        };
        // A user's message after a result would end the assistant's turn, and templates then drop its thinking.
        let joins = |last: &Message| {
            next.role == "user" && (last.role == "user" || (is_instruction && is_result(last)))
        };
        match folded.last_mut().filter(|last| joins(last)) {
            Some(last) => last.absorb(&next),
            None => folded.push(next),
        }
    }
    folded
}

/// What the user says straight after a result joins that. Mistral's templates want an answer between them.
pub(super) fn words_in_results(messages: &[Message]) -> Vec<Message> {
    let mut joined: Vec<Message> = Vec::new();
    for message in messages {
        match joined.last_mut().filter(|last| is_result(last) && message.role == "user") {
            Some(result) => result.absorb(&Message::user(format!("The user says: {}", message.content))),
            None => joined.push(message.clone()),
        }
    }
    joined
}

/// Neighbours of one role are joined, and the user speaks first.
pub(super) fn alternating(messages: &[Message]) -> Vec<Message> {
    let mut joined: Vec<Message> = Vec::new();
    for message in messages {
        match joined.last_mut() {
            Some(last)
                if last.role == message.role && ["user", "assistant"].contains(&last.role.as_str()) =>
            {
                last.absorb(message);
            }
            _ => joined.push(message.clone()),
        }
    }
    if let Some(first) = joined.iter().position(|message| !message.is_system())
        && joined[first].role == "assistant"
    {
        joined.insert(first, Message::user(""));
    }
    joined
}

/// Each call becomes a message of its own, which its result follows.
pub(super) fn one_call_each(messages: &[Message]) -> Vec<Message> {
    let mut reshaped = Vec::new();
    for run in messages.chunk_by(|_, next| next.role == "tool") {
        let (calls, results) = (&run[0].tool_calls, &run[1..]);
        if calls.len() < 2 {
            reshaped.extend_from_slice(run);
            continue;
        }
        let places: HashMap<_, _> = calls.iter().enumerate().map(|(place, call)| (&call.id, place)).collect();
        let alone = |call| Message { tool_calls: vec![call], ..Message::new(&run[0].role, "") };
        let mut pairs: Vec<_> = calls.iter().map(|call| vec![alone(call.clone())]).collect();
        (pairs[0][0].thinking, pairs[0][0].content) = (run[0].thinking.clone(), run[0].content.clone());
        for (index, result) in results.iter().enumerate() {
            // Where ids do not tell the calls apart, the order does.
            let named = places.get(&result.tool_call_id).filter(|_| places.len() == calls.len());
            pairs[named.copied().unwrap_or(index.min(calls.len() - 1))].push(result.clone());
        }
        reshaped.extend(pairs.into_iter().flatten());
    }
    reshaped
}
