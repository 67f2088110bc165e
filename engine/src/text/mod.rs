//! Text to tokens and back: tokenizers, chat templates, and the stream of an answer.

mod byte_alphabet;
mod calls;
mod capped;
mod chat;
mod families;
mod from_folder;
mod from_gguf;
mod from_json;
mod from_sentence_piece;
mod go;
mod literals;
mod merge;
mod reader;
mod rebuild;
mod split;
mod stream;
mod template;
mod to_gguf;
mod tokenizer;
mod vocabulary;
mod word_piece;

#[cfg(test)]
mod tests;

pub use chat::Template;
pub(crate) use chat::{Conversation, Dialect, PLAIN_MARKER, Writer};
use go::GoTemplate;
pub(crate) use reader::Reader;
pub(crate) use stream::TextStream;
pub(crate) use template::ChatTemplate;
pub(crate) use tokenizer::Tokenizer;
pub(crate) use vocabulary::Vocabulary;
