//! Text to tokens and back: tokenizers, chat templates, and the stream of an answer.

mod byte_alphabet;
mod calls;
mod chat;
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

pub use chat::Template;
pub(crate) use chat::{Conversation, Dialect, PLAIN_MARKER, Writer};
use go::GoTemplate;
pub(crate) use jinja::ChatTemplate;
pub(crate) use reader::{Ending, Reader};
pub(crate) use stream::TextStream;
pub(crate) use tokenizer::Tokenizer;
pub(crate) use vocabulary::Vocabulary;
