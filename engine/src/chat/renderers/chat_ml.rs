//! ChatML's turns, as Qwen and Nemotron have them: a run of results is one turn of the user's.

use super::parts::role;
use super::sheet::Sheet;
use crate::chat::conversation::newest_answer;
use crate::conversation::Message;

pub(super) struct Turns {
    /// Whether the white space around a message is dropped.
    pub trims: bool,
    pub after_results: &'static str,
    /// It writes what is inside an assistant's turn, and is told whether the user has spoken since.
    pub answer: fn(&mut Sheet<'_>, &Message, bool),
}

impl Turns {
    /// Writes the messages, and opens the assistant's turn.
    pub(super) fn write(&self, sheet: &mut Sheet<'_>, messages: &[Message]) {
        let newest = newest_answer(messages);
        let is_result =
            |at: Option<usize>| at.and_then(|at| messages.get(at)).is_some_and(|it| it.role == "tool");
        for (index, message) in messages.iter().enumerate() {
            let content = if self.trims { message.content.trim() } else { &message.content };
            match role(message) {
                "tool" => {
                    sheet.own_if(!is_result(index.checked_sub(1)), "<|im_start|>user");
                    sheet.own("\n<tool_response>\n").given(content).own("\n</tool_response>");
                    if is_result(Some(index + 1)) {
                        continue;
                    }
                    sheet.own(self.after_results);
                }
                "assistant" => (self.answer)(sheet.own("<|im_start|>assistant\n"), message, index < newest),
                role => _ = sheet.own("<|im_start|>").given(role).own("\n").given(content),
            }
            sheet.own("<|im_end|>\n");
        }
        sheet.own("<|im_start|>assistant\n");
    }
}
