//! Reads a vocabulary from GGUF's `tokenizer.*` keys.

use super::split::Splitter;
use super::vocabulary::{Scheme, SpacePrefix, Token, TokenKind, Vocabulary, split_merge};
use crate::error::{Problem, quoted};
use crate::format::gguf::{Keys, Value};

pub(super) fn read(keys: &Keys, _architecture: &str) -> Result<Vocabulary, Problem> {
    let key = |name: &str| keys.get(&format!("tokenizer.ggml.{name}"));
    let missing =
        |name: &str| Problem::damaged(format!("tokenizer.ggml.{name} is missing or of the wrong type"));
    let id = |name: &str| key(name).and_then(Value::as_count).and_then(|id| u32::try_from(id).ok());
    let numbers = |name: &str| key(name).and_then(Value::as_numbers).into_iter().flatten();
    let flag = |name: &str| key(name).and_then(Value::as_bool);

    let spellings = key("tokens").and_then(Value::as_strings).ok_or_else(|| missing("tokens"))?;
    let (mut kinds, mut scores) = (numbers("token_type"), numbers("scores"));
    let tokens = spellings.map(|spelling| Token {
        spelling: spelling.to_vec(),
        kind: kinds.next().map_or(TokenKind::Normal, token_kind),
        score: scores.next().unwrap_or(0.0) as f32,
        strips: (false, false),
    });
    let mut vocabulary = Vocabulary {
        tokens: tokens.collect(),
        scheme: Scheme::Characters { prefix: SpacePrefix::Always },
        merges: None,
        bos: id("bos_token_id"),
        eos: id("eos_token_id"),
        unknown: None,
        adds_bos: true,
        ends: ["eot_token_id", "eom_token_id"].into_iter().filter_map(id).collect(),
        template: keys.get("tokenizer.chat_template").and_then(Value::as_text).map(String::from),
    };
    vocabulary.ends.extend(numbers("eos_token_ids").map(|id| id as u32));

    match &*key("model").and_then(Value::as_text).ok_or_else(|| missing("model"))? {
        "llama" => {
            // SentencePiece's own defaults.
            vocabulary.unknown = id("unknown_token_id").or(Some(0));
            vocabulary.bos.get_or_insert(1);
            vocabulary.eos.get_or_insert(2);
            if flag("add_space_prefix") == Some(false) {
                vocabulary.scheme = Scheme::Characters { prefix: SpacePrefix::Never };
            }
        }
        "gpt2" => {
            let merges = key("merges").and_then(Value::as_strings).ok_or_else(|| missing("merges"))?;
            vocabulary.merges = Some(merges.map(split_merge).collect::<Result<_, _>>()?);
            let family =
                Splitter::family(&key("pre").and_then(Value::as_text).ok_or_else(|| missing("pre"))?)?;
            let splitter = Splitter::new(family.patterns.iter().copied())?;
            vocabulary.scheme = Scheme::Bytes { splitter, whole_words: family.whole_words, composes: false };
            vocabulary.adds_bos = family.adds_bos;
        }
        other => {
            let what = format!("the tokenizer {}", quoted(other));
            return Err(Problem::unsupported(what, "byte-level BPE (gpt2) and SentencePiece (llama)"));
        }
    }
    vocabulary.adds_bos = flag("add_bos_token").unwrap_or(vocabulary.adds_bos);
    Ok(vocabulary)
}

fn token_kind(number: f64) -> TokenKind {
    match number as i32 {
        2 | 3 => TokenKind::Control,
        4 => TokenKind::Added,
        5 => TokenKind::Unused,
        6 => TokenKind::Byte,
        _ => TokenKind::Normal,
    }
}
