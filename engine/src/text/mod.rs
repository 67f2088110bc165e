//! Text to tokens and back: tokenizers, chat templates, and the stream of an answer.

mod byte_alphabet;
mod families;
mod from_folder;
mod from_gguf;
mod from_json;
mod from_sentence_piece;
mod literals;
mod merge;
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

pub(crate) use stream::TextStream;
pub(crate) use template::ChatTemplate;
pub(crate) use tokenizer::Tokenizer;
pub(crate) use vocabulary::Vocabulary;
