//! What a GGUF's vocabulary lacks is restored exactly, or refused with the way out.

use super::{from_keys, keys_of, text_fixture};
use crate::format::gguf::{Gguf, Keys, Value};
use crate::format::{Checkpoint, Format, Source, Tensor};
use crate::testing::fixture;
use crate::tokenizer::{Tokenizer, Vocabulary, from_gguf};

fn without(file: &str, names: &[&str]) -> Keys {
    let mut keys = keys_of(&fixture(file));
    keys.retain(|key, _| !names.iter().any(|name| *key == format!("tokenizer.ggml.{name}")));
    keys
}

fn refusal(keys: &Keys) -> String {
    from_keys(keys, "llama").err().unwrap().to_string()
}

#[test]
fn merges_are_rebuilt_only_from_ids_in_merge_order() {
    let mut keys = without("llama.gguf", &["merges"]);
    let (whole, mended) =
        (from_keys(&without("llama.gguf", &[]), "llama").unwrap(), from_keys(&keys, "llama").unwrap());
    assert_eq!(mended.merges, whole.merges);
    assert!(mended.notices.repairs[0].contains("merges"));

    type Reorder = fn(&mut [Vec<u8>]);
    let reorders: [Reorder; 4] = [
        |learned| learned.reverse(),
        |learned| learned.sort(),
        |learned| learned.sort_by_key(|spelling| String::from_utf8_lossy(spelling).chars().count()),
        |learned| fastrand::Rng::with_seed(1).shuffle(learned),
    ];
    for reorder in reorders {
        let mut spellings: Vec<_> = whole.tokens.iter().map(|token| token.spelling.clone()).collect();
        reorder(&mut spellings[3..]);
        keys.insert("tokenizer.ggml.tokens".into(), Value::array(spellings));
        assert!(["merges is missing", "--tokenizer"].iter().all(|words| refusal(&keys).contains(words)));
    }
}

#[test]
fn what_cannot_be_inferred_is_asked_for_and_then_taken() {
    let open = |path| Vocabulary::open(&Source::from(path).0).unwrap();
    let keys = without("llama.gguf", &["merges", "pre"]);
    assert!(refusal(&keys).contains("--tokenizer"));
    assert!(refusal(&without("mixed.gguf", &["scores"])).contains("scores"));

    let whole = from_keys(&without("llama.gguf", &[]), "llama").unwrap();
    let supplied = from_gguf::read(&keys, "llama", Some(open(fixture("llama/tokenizer.json")))).unwrap();
    assert_eq!(
        (&supplied.merges, supplied.eos, &supplied.template),
        (&whole.merges, whole.eos, &whole.template)
    );
    let foreign = from_gguf::read(&keys, "llama", Some(open(text_fixture("qwen2.json"))));
    assert!(foreign.err().unwrap().cause.contains("another model's"));
}

#[test]
fn an_unnamed_pre_tokenizer_is_refused() {
    let mut keys = without("llama.gguf", &[]);
    keys.insert("tokenizer.ggml.pre".into(), "default".into());
    assert!(from_keys(&keys, "llama").err().unwrap().remedy.contains("--tokenizer"));
}

#[test]
fn only_gemma_3_may_have_learned_tokens_beyond_its_table() {
    let read = |architecture: &str| {
        let mut keys = without("mixed.gguf", &[]);
        keys.insert("general.architecture".into(), architecture.into());
        let table = Tensor { shape: vec![380, 0], format: Ok(Format::F32), data: Vec::new().into() };
        let tensors = [("token_embd.weight".into(), table)].into();
        Vocabulary::read(&Checkpoint::from_gguf(Gguf { keys, tensors }).unwrap())
    };
    assert_eq!(Tokenizer::new(read("gemma3").unwrap()).unwrap().count(), 380);
    assert!(read("llama").err().unwrap().cause.contains("384 tokens, and the embedding table only 380"));
}

#[test]
fn each_special_id_outside_the_vocabulary_is_a_warning() {
    for name in ["eos", "bos", "eot", "unknown", "padding"] {
        let key = format!("tokenizer.ggml.{name}_token_id");
        let warnings = |id: u32| {
            let mut keys = without("llama.gguf", &[]);
            keys.insert(key.clone(), id.into());
            from_keys(&keys, "llama").unwrap().check_special_ids(None).unwrap().notices.warnings
        };
        assert!(warnings(384)[0].cause.starts_with(&format!("{key} is 384")));
        assert_eq!(warnings(383), []);
    }
}
