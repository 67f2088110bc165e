//! Makes sure that a template takes a conversation, and leaves out no message and no tool.

use std::collections::{HashMap, HashSet};

use super::spelled::{Speller, is_result};
use super::{Conversation, reshape};
use crate::conversation::Message;
use crate::error::{Error, Result, quoted};

/// Digits, which no change of case and no escaping alters.
const MARK: &str = "90817263";
const INDEX_DIGITS: usize = 8;

/// Makes a conversation plainer.
type Step<'a> = &'a dyn Fn(&[Message]) -> Vec<Message>;

/// What a rendering does not show where it belongs.
#[derive(Default)]
struct Lost {
    messages: HashSet<usize>,
    tools: bool,
}

pub(super) struct Guarded<'a, Render> {
    pub render: Render,
    pub speller: Speller<'a>,
    /// An agent adds instructions as it goes. Moved to the top, each would lose its meaning and the cached prefix.
    pub keeps_order: bool,
}

impl<Render: Fn(Conversation<'_>) -> Result<String>> Guarded<'_, Render> {
    /// A conversation that the template refuses is made plainer, a step at a time, until it is taken.
    pub(super) fn write(&self, conversation: Conversation<'_>) -> Result<String> {
        let speller = self.speller;
        let refusal = match self.write_whole(conversation) {
            Ok(text) => return Ok(text),
            Err(refusal) => refusal,
        };
        let steps: [Step<'_>; 6] = [
            &|messages| with_one_system(messages, speller),
            &reshape::alternating,
            &reshape::one_call_each,
            &|messages| folded(messages, |index| messages[index].is_system(), speller),
            &|messages| reshape::alternating(&speller.all_calls(messages)),
            &|messages| speller.with_tools(messages.to_vec(), conversation.tools),
        ];
        let mut messages = conversation.messages.to_vec();
        for (index, step) in steps.iter().enumerate() {
            let plainer = step(&messages);
            if plainer != messages {
                messages = plainer;
                let tools = if index + 1 < steps.len() { conversation.tools } else { &[] };
                if let Ok(text) =
                    self.write_whole(Conversation { messages: &messages, tools, ..conversation })
                {
                    return Ok(text);
                }
            }
        }
        Err(refusal)
    }

    /// Instructions and results that would be left out are put in the user's mouth, and calls and tools are spelled
    /// out. Any other loss is an error.
    fn write_whole(&self, conversation: Conversation<'_>) -> Result<String> {
        let text = (self.render)(conversation)?;
        let mut lost = self.find(conversation)?;
        if lost.messages.is_empty() && !lost.tools {
            return Ok(text);
        }
        let mut messages = conversation.messages.to_vec();
        if !lost.messages.is_empty() {
            messages = folded(&messages, |index| lost.messages.contains(&index), self.speller);
            lost = self.find(Conversation { messages: &messages, ..conversation })?;
        }
        if let Some(at) = lost.messages.into_iter().min() {
            return Err(Error::Template(format!(
                "it leaves out a message with the role {}; use another role, or another template",
                quoted(&messages[at].role)
            )));
        }
        if lost.tools {
            messages = self.speller.with_tools(messages, conversation.tools);
        }
        (self.render)(Conversation { messages: &messages, ..conversation })
    }

    /// Renders the conversation with a mark for each text and each tool, and looks for those.
    fn find(&self, conversation: Conversation<'_>) -> Result<Lost> {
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
        let text = (self.render)(Conversation { messages: &messages, tools: &tools, ..conversation })?;
        let mut places = HashMap::new();
        let shown =
            text.split(MARK).skip(1).filter_map(|rest| rest.get(..INDEX_DIGITS)?.parse::<usize>().ok());
        shown.enumerate().for_each(|(place, index)| _ = places.entry(index).or_insert(place));

        let mut lost =
            Lost { tools: of_tools.into_iter().any(|index| !places.contains_key(&index)), ..Lost::default() };
        let mut latest_turn = 0;
        for index in marked {
            match places.get(&index) {
                Some(place) if !messages[index].is_system() => latest_turn = *place,
                Some(place) if *place >= latest_turn || !self.keeps_order => {}
                _ => _ = lost.messages.insert(index),
            }
        }
        Ok(lost)
    }
}

/// Some templates refuse any instructions but one system message at the start.
fn with_one_system(messages: &[Message], speller: Speller<'_>) -> Vec<Message> {
    let (first, rest) = messages.split_at(messages.iter().take_while(|message| message.is_system()).count());
    let texts: Vec<_> = first.iter().map(|message| message.content.as_str()).collect();
    let system = (!first.is_empty()).then(|| Message::system(texts.join("\n\n")));
    system.into_iter().chain(folded(rest, |index| rest[index].is_system(), speller)).collect()
}

fn folded(messages: &[Message], is_lost: impl Fn(usize) -> bool, speller: Speller<'_>) -> Vec<Message> {
    let mut folded: Vec<Message> = Vec::new();
    for (index, message) in messages.iter().enumerate() {
        let is_instruction = is_lost(index) && message.is_system();
        let next = match is_lost(index) {
            _ if is_instruction => Message::user(&message.content),
            true => speller.message(message),
            false => message.clone(),
        };
        // A user's message after a result would end the assistant's turn, and templates then drop its thinking.
        match folded.last_mut() {
            Some(last)
                if next.role == "user" && (last.role == "user" || (is_instruction && is_result(last))) =>
            {
                last.content.extend(["\n\n", &next.content])
            }
            _ => folded.push(next),
        }
    }
    folded
}
