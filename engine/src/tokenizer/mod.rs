//! Text to tokens and back: BPE, SentencePiece, unigram and WordPiece, from each kind of file, and their repair.

mod byte_alphabet;
mod charsmap;
mod codec;
mod controls;
mod families;
mod from_folder;
mod from_gguf;
mod from_json;
mod from_sentence_piece;
mod literals;
mod load;
mod merge;
mod rebuild;
mod special_ids;
mod split;
mod to_gguf;
mod token;
mod unigram;
mod vocabulary;
mod word_piece;

#[cfg(test)]
mod tests;

pub(crate) use codec::Tokenizer;
pub(crate) use vocabulary::Vocabulary;

impl keel_core::sample::Spelling for Tokenizer {
    fn piece(&self, token: u32) -> &[u8] {
        Self::piece(self, token)
    }
}
