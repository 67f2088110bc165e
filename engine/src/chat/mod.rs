//! Chat formats: templates write a conversation as text, and the reader sorts an answer into thinking, words and calls.

mod calls;
mod conversation;
mod dialect;
mod ends;
mod exact;
#[cfg(feature = "templates")]
mod go;
mod harmony;
mod image_tags;
#[cfg(feature = "templates")]
mod jinja;
mod lost;
mod marks;
mod python;
mod reader;
mod renderers;
mod reshape;
mod simplify;
mod sorted;
mod spelled;
mod stream;
mod template;
#[cfg(not(feature = "templates"))]
mod unbuilt;
mod unfinished;
mod writer;
mod written;

pub(crate) use calls::{Ending, Punctuation};
pub(crate) use conversation::Conversation;
pub(crate) use dialect::Dialect;
pub(crate) use ends::AnswerEnds;
pub(crate) use exact::repeats_a_field;
#[cfg(feature = "templates")]
use go::GoTemplate;
pub(crate) use image_tags::ImageTags;
#[cfg(feature = "templates")]
pub(crate) use jinja::ChatTemplate;
pub(crate) use marks::Marks;
pub(crate) use reader::Reader;
pub(crate) use sorted::Sorted;
pub(crate) use stream::TextStream;
pub use template::Template;
#[cfg(not(feature = "templates"))]
pub(crate) use unbuilt::{ChatTemplate, GoTemplate};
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
