//! Published vocabularies against llama.cpp's cases, whole and with parts taken out.

use std::path::Path;

use super::{from_keys, keys_of};
use crate::format::gguf::{Keys, Value};
use crate::testing::outside_folder;
use crate::tokenizer::{Tokenizer, Vocabulary};

const MERGES: &str = "tokenizer.ggml.merges";
const PRE: &str = "tokenizer.ggml.pre";

fn assert_passes(folder: &Path, name: &str, vocabulary: Vocabulary) {
    let read = |ending| std::fs::read_to_string(folder.join(format!("vocab/{name}.gguf.{ending}"))).unwrap();
    let tokenizer = Tokenizer::new(vocabulary).unwrap();
    let texts = read("inp");
    let answers = read("out");
    let texts: Vec<&str> = texts.split_terminator("\n__ggml_vocab_test__\n").collect();
    assert_eq!(texts.len(), answers.lines().count());
    for (text, ids) in texts.iter().zip(answers.lines()) {
        let ids: Vec<u32> = ids.split_whitespace().map(|id| id.parse().unwrap()).collect();
        assert_eq!(tokenizer.encode(text, false), ids, "{name}: {text:?}");
    }
}

/// The merges that come back are the file's own, pair for pair.
fn assert_passes_whole_and_mended(folder: &Path, name: &str, mut keys: Keys) {
    let whole = from_keys(&keys, "llama").unwrap();
    let merges = whole.merges.clone();
    assert_eq!(whole.notices.repairs, [""; 0]);
    assert_passes(folder, name, whole);
    keys.retain(|key, _| key != MERGES && key != PRE);
    let mended = from_keys(&keys, "llama").unwrap();
    assert!(mended.merges == merges && mended.notices.repairs.len() == 2, "{name}");
    assert_passes(folder, name, mended);
}

#[test]
fn sentence_piece_and_word_piece_pass() {
    let Some(folder) = outside_folder("KEEL_CONFORMANCE") else { return };
    for (name, architecture) in [("llama-spm", "llama"), ("phi-3", "phi3"), ("bert-bge", "bert")] {
        let keys = keys_of(&folder.join(format!("vocab/{name}.gguf")));
        assert_passes(&folder, name, from_keys(&keys, architecture).unwrap());
    }
    let tokenizer = |name: &str| super::tokenizer(folder.join("vocab").join(name));
    assert_eq!(tokenizer("bert-bge.gguf").framing().around(&[&[7], &[8, 9]]), [101, 7, 102, 8, 9, 102]);
    // From llama-tokenize.
    assert_eq!(tokenizer("phi-3.gguf").encode("<|user|>\nHi<|end|>\n", true), [32010, 6324, 32007]);
}

#[test]
fn byte_level_vocabularies_pass() {
    let Some(folder) = outside_folder("KEEL_CONFORMANCE") else { return };
    for name in ["gpt-2", "starcoder", "deepseek-coder", "deepseek-llm"] {
        assert_passes_whole_and_mended(&folder, name, keys_of(&folder.join(format!("vocab/{name}.gguf"))));
    }
}

#[test]
fn llama_3_passes_with_and_without_its_merges() {
    let Some(folder) = outside_folder("KEEL_CONFORMANCE") else { return };
    let read = |name| std::fs::read_to_string(folder.join("vocab").join(name)).unwrap();
    let tokens: serde_json::Map<_, _> = serde_json::from_str(&read("llama-bpe.tokens.json")).unwrap();
    let mut keys = Keys::from([
        ("tokenizer.ggml.model".into(), "gpt2".into()),
        ("tokenizer.ggml.tokens".into(), Value::array(tokens.keys().map(String::as_str))),
        (MERGES.into(), Value::array(read("llama-bpe.merges.txt").lines())),
        (PRE.into(), "llama-bpe".into()),
    ]);
    assert_passes_whole_and_mended(&folder, "llama-bpe", keys.clone());
    keys.insert(PRE.into(), "default".into());
    assert_passes(&folder, "llama-bpe", from_keys(&keys, "llama").unwrap());
}
