//! Makes a conversation as plain as its template needs, and no plainer.

use super::spelled::Speller;
use super::{Conversation, lost, reshape};
use crate::conversation::Message;
use crate::error::{Error, Result, quoted};

/// The ways to do so, mildest first.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    OneSystem,
    Alternating,
    WordsInResults,
    OneCallEach,
    NoSystem,
    CallsAsText,
    ToolsAsText,
}

const STEPS: [Step; 7] = [
    Step::OneSystem,
    Step::Alternating,
    Step::WordsInResults,
    Step::OneCallEach,
    Step::NoSystem,
    Step::CallsAsText,
    Step::ToolsAsText,
];

pub(super) struct Simplifier<'a, Render> {
    pub render: Render,
    pub speller: Speller<'a>,
    /// An agent adds instructions as it goes. Moved to the top, each would lose its meaning and the cached prefix.
    pub keeps_order: bool,
}

impl<Render: Fn(Conversation<'_>) -> Result<String>> Simplifier<'_, Render> {
    /// Adds steps until the template takes the conversation, and then drops each one that it can do without.
    pub(super) fn write(&self, conversation: Conversation<'_>) -> Result<String> {
        let refusal = match self.write_whole(conversation) {
            Ok(text) => return Ok(text),
            Err(refusal) => refusal,
        };
        let (mut taken, mut messages) = (Vec::new(), conversation.messages.to_vec());
        for step in STEPS {
            let plainer = self.apply(step, &messages, conversation);
            if plainer == messages {
                continue;
            }
            messages = plainer;
            taken.push(step);
            let Ok(mut text) = self.write_after(&taken, conversation) else { continue };
            for at in (0..taken.len() - 1).rev() {
                let fewer = [&taken[..at], &taken[at + 1..]].concat();
                if let Ok(milder) = self.write_after(&fewer, conversation) {
                    (taken, text) = (fewer, milder);
                }
            }
            return Ok(text);
        }
        Err(refusal)
    }

    fn apply(&self, step: Step, messages: &[Message], conversation: Conversation<'_>) -> Vec<Message> {
        match step {
            Step::OneSystem => reshape::with_one_system(messages, self.speller),
            Step::Alternating => reshape::alternating(messages),
            Step::WordsInResults => reshape::words_in_results(messages),
            Step::OneCallEach => reshape::one_call_each(messages),
            Step::NoSystem => reshape::folded(messages, |index| messages[index].is_system(), self.speller),
            Step::CallsAsText => reshape::alternating(&self.speller.all_calls(messages)),
            Step::ToolsAsText => self.speller.with_tools(messages.to_vec(), conversation.tools),
        }
    }

    fn write_after(&self, steps: &[Step], conversation: Conversation<'_>) -> Result<String> {
        let apply = |messages: Vec<Message>, step: &Step| self.apply(*step, &messages, conversation);
        let messages = steps.iter().fold(conversation.messages.to_vec(), apply);
        let tools = if steps.contains(&Step::ToolsAsText) { &[] } else { conversation.tools };
        self.write_whole(Conversation { messages: &messages, tools, ..conversation })
    }

    /// Instructions and results that would be left out are put in the user's mouth, and calls and tools are spelled
    /// out. Any other loss is an error.
    fn write_whole(&self, conversation: Conversation<'_>) -> Result<String> {
        let text = (self.render)(conversation)?;
        let mut lost = lost::find(conversation, self.keeps_order, &self.render)?;
        if lost.messages.is_empty() && !lost.tools {
            return Ok(text);
        }
        let mut messages = conversation.messages.to_vec();
        if !lost.messages.is_empty() {
            messages = reshape::folded(&messages, |index| lost.messages.contains(&index), self.speller);
            lost = lost::find(
                Conversation { messages: &messages, ..conversation },
                self.keeps_order,
                &self.render,
            )?;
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
}
