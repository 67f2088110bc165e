//! Finds the messages and tools that a template leaves out, as many do with roles that they do not know.

use std::collections::{HashMap, HashSet};

use super::Conversation;
use crate::error::Result;

/// Digits, which no change of case and no escaping alters.
const MARK: &str = "90817263";
const INDEX_DIGITS: usize = 8;

#[derive(Default)]
pub(super) struct Lost {
    pub messages: HashSet<usize>,
    pub tools: bool,
}

/// Renders the conversation with a mark for each text and each tool, and looks for those. If it `keeps_order`,
/// instructions that are moved up count as lost.
pub(super) fn find(
    conversation: Conversation<'_>,
    keeps_order: bool,
    render: impl Fn(Conversation<'_>) -> Result<String>,
) -> Result<Lost> {
    let mark = |index: usize| format!("({MARK}{index:0INDEX_DIGITS$})");
    let (mut messages, mut tools) = (conversation.messages.to_vec(), conversation.tools.to_vec());
    let mut marked = Vec::new();
    for (index, message) in messages.iter_mut().enumerate() {
        // Some families' own format has a turn's calls in place of its words, so it is the calls that are looked for.
        let text = message.tool_calls.last_mut().map_or(&mut message.content, |call| &mut call.name);
        if !text.trim().is_empty() {
            *text = mark(index);
            marked.push(index);
        }
    }
    let of_tools = messages.len()..messages.len() + tools.len();
    of_tools.clone().zip(&mut tools).for_each(|(index, tool)| tool.name = mark(index));
    let text = render(Conversation { messages: &messages, tools: &tools, ..conversation })?;
    let mut places = HashMap::new();
    let shown = text.split(MARK).skip(1).filter_map(|rest| rest.get(..INDEX_DIGITS)?.parse::<usize>().ok());
    shown.enumerate().for_each(|(place, index)| _ = places.entry(index).or_insert(place));

    let mut lost =
        Lost { tools: of_tools.into_iter().any(|index| !places.contains_key(&index)), ..Lost::default() };
    let mut latest_turn = 0;
    for index in marked {
        match places.get(&index) {
            Some(place) if !messages[index].is_system() => latest_turn = *place,
            Some(place) if *place >= latest_turn || !keeps_order => {}
            _ => _ = lost.messages.insert(index),
        }
    }
    Ok(lost)
}
