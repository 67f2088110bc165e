//! Text to tokens and back: tokenizers, chat templates, and the stream of an answer.

mod byte_alphabet;
mod from_gguf;
mod from_json;
mod merge;
mod split;
mod stream;
mod template;
mod tokenizer;
mod vocabulary;

#[cfg(test)]
mod tests;

pub(crate) use stream::TextStream;
pub(crate) use template::ChatTemplate;
pub(crate) use tokenizer::Tokenizer;
pub(crate) use vocabulary::Vocabulary;
