//! Gives a conversation the shape that a family's format has room for.

use std::collections::HashMap;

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

/// Neighbours of one role are joined, and the user speaks first.
pub(super) fn alternating(messages: &[Message]) -> Vec<Message> {
    let mut joined: Vec<Message> = Vec::new();
    for message in messages {
        match joined.last_mut() {
            Some(last)
                if last.role == message.role && ["user", "assistant"].contains(&last.role.as_str()) =>
            {
                for (text, more) in
                    [(&mut last.content, &message.content), (&mut last.thinking, &message.thinking)]
                {
                    let gap = if text.is_empty() || more.is_empty() { "" } else { "\n\n" };
                    text.extend([gap, more]);
                }
                last.tool_calls.extend_from_slice(&message.tool_calls);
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
