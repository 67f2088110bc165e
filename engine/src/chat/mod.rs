//! Chat formats: templates write a conversation as text, and the reader sorts an answer into thinking, words and calls.

mod calls;
mod conversation;
mod dialect;
mod ends;
mod exact;
mod go;
mod harmony;
mod image_tags;
mod jinja;
mod lost;
mod marks;
mod reader;
mod renderers;
mod reshape;
mod simplify;
mod sorted;
mod spelled;
mod stream;
mod template;
mod unfinished;
mod writer;
mod written;

pub(crate) use calls::{Ending, Punctuation};
pub(crate) use conversation::Conversation;
pub(crate) use dialect::Dialect;
pub(crate) use ends::AnswerEnds;
pub(crate) use exact::repeats_a_field;
use go::GoTemplate;
pub(crate) use image_tags::ImageTags;
pub(crate) use jinja::ChatTemplate;
pub(crate) use marks::Marks;
pub(crate) use reader::Reader;
pub(crate) use sorted::Sorted;
pub(crate) use stream::TextStream;
pub use template::Template;
pub(crate) use writer::Writer;
pub(crate) use written::{Written, harmless, harmless_value};

#[cfg(test)]
mod tests {
    mod authorship;
    mod families;
    mod go_templates;
    mod notations;
    mod previews;
    mod reading;
    mod round_trips;
    mod templates;
}
