//! Text to tokens and back: tokenizers, chat templates, and the stream of an answer.

mod byte_alphabet;
mod calls;
mod chat;
mod exact;
mod families;
mod from_folder;
mod from_gguf;
mod from_json;
mod from_sentence_piece;
mod go;
mod jinja;
mod literals;
mod lost;
mod merge;
mod reader;
mod rebuild;
mod split;
mod stream;
mod to_gguf;
mod tokenizer;
mod vocabulary;
mod word_piece;

#[cfg(test)]
mod tests;

pub(crate) use calls::{argument_key, punctuation};
pub use chat::Template;
pub(crate) use chat::{Conversation, Dialect, PLAIN_MARKER, Writer};
pub(crate) use exact::repeats_a_field;
use go::GoTemplate;
pub(crate) use jinja::ChatTemplate;
pub(crate) use reader::{Ending, Reader};
pub(crate) use stream::TextStream;
pub(crate) use tokenizer::Tokenizer;
pub(crate) use vocabulary::Vocabulary;
