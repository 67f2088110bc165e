//! The input of a template.

use crate::conversation::{Message, Think, Tool};

#[derive(Clone, Copy)]
pub(crate) struct Conversation<'a> {
    pub messages: &'a [Message],
    pub tools: &'a [Tool],
    pub think: Option<&'a Think>,
}
