//! Chat formats: templates write a conversation as text, and the reader sorts an answer into thinking, words and calls.

mod calls;
mod conversation;
mod dialect;
mod exact;
mod go;
mod jinja;
mod lost;
mod marks;
mod reader;
mod stream;
mod writer;
mod written;

pub(crate) use calls::{Ending, argument_key, punctuation};
pub(crate) use conversation::Conversation;
pub(crate) use dialect::{Dialect, PLAIN_MARKER};
pub(crate) use exact::repeats_a_field;
use go::GoTemplate;
pub(crate) use jinja::ChatTemplate;
pub(crate) use marks::Marks;
pub(crate) use reader::{Reader, Sorted};
pub(crate) use stream::TextStream;
pub use writer::Template;
pub(crate) use writer::Writer;
pub(crate) use written::{Written, harmless};

#[cfg(test)]
mod tests {
    mod authorship;
    mod go_templates;
    mod reading;
    mod templates;
}
