//! Tokenizers against `tokenizers`, SentencePiece and llama.cpp.

mod conformance;
mod mending;

use std::path::{Path, PathBuf};

use super::{Tokenizer, Vocabulary, from_gguf, from_sentence_piece};
use crate::error::Problem;
use crate::format::gguf::{Gguf, Keys, Value};
use crate::format::{Bytes, Source};
use crate::testing::{fixture, fixture_json};

fn vocabulary(source: impl Into<Source>) -> Result<Vocabulary, Problem> {
    Vocabulary::open(&source.into().0)
}

fn tokenizer(source: impl Into<Source>) -> Tokenizer {
    vocabulary(source).and_then(Tokenizer::new).unwrap()
}

fn text_fixture(name: &str) -> PathBuf {
    fixture("text").join(name)
}

fn text_fixture_json(name: &str) -> serde_json::Value {
    fixture_json(&format!("text/{name}"))
}

fn keys_of(path: &Path) -> Keys {
    Gguf::parse(&Bytes::map(path).unwrap()).unwrap().keys
}

fn from_keys(keys: &Keys, architecture: &str) -> Result<Vocabulary, Problem> {
    from_gguf::read(keys, architecture, None)
}

/// Checks the tokenizer that `open` makes of each text fixture, on the texts that `applies` to it.
fn assert_agrees(open: impl Fn(&str) -> Tokenizer, applies: impl Fn(&str, &str) -> bool) {
    let expected = text_fixture_json("ids.json");
    for (name, answers) in expected["ids"].as_object().unwrap() {
        let tokenizer = open(name);
        for (text, ids) in expected["texts"].as_array().unwrap().iter().zip(answers.as_array().unwrap()) {
            // SentencePiece itself never parses control tokens.
            let text = text.as_str().unwrap();
            let parse_control = name != "pieces.model";
            let found = tokenizer.framing().around(&[&tokenizer.encode(text, parse_control)]);
            if applies(name, text) {
                assert_eq!(&serde_json::Value::from(found), ids, "{name}: {text:?}");
            }
        }
    }
}

#[test]
fn each_family_tokenizes_as_its_own_library_does() {
    assert_agrees(|name| tokenizer(text_fixture(name)), |_, _| true);
}

#[test]
fn each_family_tokenizes_alike_from_gguf() {
    let through_gguf = |name: &str| {
        let keys = vocabulary(text_fixture(name)).unwrap().to_gguf(600).unwrap();
        from_keys(&keys, name.trim_end_matches(".json")).and_then(Tokenizer::new).unwrap()
    };
    // GGUF records neither NFC, nor when a space is put before text, nor how an added token is matched.
    assert_agrees(through_gguf, |name, text| match name {
        "qwen2.json" => !text.contains('\u{301}'),
        "mistral.json" => !text.starts_with(' ') && !text.contains("<s>"),
        "phi3.json" => !text.contains("</s>"),
        "pieces.model" => !text.contains('<'),
        "bert-uncased.json" => !text.contains("keels"),
        _ => true,
    });
}

#[test]
fn gemma_4s_merges_are_ranked_under_either_name() {
    let expected = text_fixture_json("ids.json");
    let source = vocabulary(text_fixture("gemma.json")).unwrap();
    let merges = source.merges.iter().flatten().map(|(left, right)| [&left[..], right].join(&b' '));
    for model in ["gemma4", "llama"] {
        let mut keys = source.to_gguf(600).unwrap();
        keys.retain(|key, _| !key.ends_with("scores") && !key.ends_with("add_space_prefix"));
        let changes = [
            ("merges", Value::array(merges.clone())),
            ("model", model.into()),
            ("add_bos_token", false.into()),
        ];
        keys.extend(changes.map(|(key, value)| (format!("tokenizer.ggml.{key}"), value)));
        let tokenizer = from_keys(&keys, "gemma4").and_then(Tokenizer::new).unwrap();
        for (text, ids) in expected["texts"]
            .as_array()
            .unwrap()
            .iter()
            .zip(expected["ids"]["gemma.json"].as_array().unwrap())
        {
            let found = tokenizer.framing().around(&[&tokenizer.encode(text.as_str().unwrap(), true)]);
            assert_eq!(&serde_json::Value::from(found), ids, "{model}: {text}");
        }
    }
}

#[test]
fn a_damaged_character_map_is_refused_or_gives_tokens() {
    let whole = keys_of(&fixture("encoders/xlm-roberta.gguf"));
    let key = "tokenizer.ggml.precompiled_charsmap";
    let bytes: Vec<u8> = whole[key].as_numbers().unwrap().map(|byte| byte as u8).collect();
    let (mut random, mut refused) = (fastrand::Rng::with_seed(0), 0);
    for round in 0..200 {
        let mut damaged =
            bytes[..if round % 4 == 0 { random.usize(1..bytes.len()) } else { bytes.len() }].to_vec();
        for _ in 0..damaged.len() / 40 {
            let at = random.usize(..damaged.len());
            damaged[at] = random.u8(..);
        }
        let mut keys = whole.clone();
        keys.insert(key.into(), Value::array(damaged));
        match from_keys(&keys, "bert").and_then(Tokenizer::new) {
            Ok(tokenizer) => assert!(
                !tokenizer.encode("\u{ff28}ello,\n the\u{a0}\u{fb01}rst U\u{308}ber", true).is_empty()
            ),
            Err(_) => refused += 1,
        }
    }
    assert!((1..200).contains(&refused), "{refused}");
}

#[test]
fn tokens_added_beside_a_sentence_piece_model_are_read() {
    let folder = tempfile::tempdir().unwrap();
    let model = folder.path().join("tokenizer.model");
    let whole = std::fs::read(text_fixture("pieces.model")).unwrap();
    let settings =
        r#"{"eos_token": "<done>", "added_tokens_decoder": {"401": {"content": "<done>", "special": true}}}"#;
    std::fs::write(folder.path().join("tokenizer_config.json"), settings).unwrap();
    std::fs::write(folder.path().join("added_tokens.json"), r#"{"<old>": 400}"#).unwrap();
    std::fs::write(&model, &whole).unwrap();
    let tokenizer = tokenizer(folder.path());
    assert_eq!(tokenizer.encode("<old><done>", true), [400, 401]);
    assert!(tokenizer.ends_turn(401));

    for length in (1..whole.len()).step_by(61) {
        std::fs::write(&model, &whole[..length]).unwrap();
        assert!(vocabulary(folder.path()).err().unwrap().cause.contains("cut short"), "{length}");
    }
}

#[test]
fn a_length_in_a_sentence_piece_model_is_not_believed() {
    let claims_4_gib = [0xff, 0xff, 0xff, 0xff, 0x0f];
    // The length is that of a piece, of its spelling, and of the character map.
    for start in [&[0x0a][..], &[0x0a, 6, 0x0a], &[0x1a, 6, 0x12]] {
        let file = [start, &claims_4_gib].concat();
        let used = allocation_counter::measure(|| {
            assert!(from_sentence_piece::read(&file).err().unwrap().cause.contains("cut short"));
        });
        assert!(used.bytes_max < 4096, "{start:?}");
    }
}

/// Work that grew with the square of the length would take hours here.
#[test]
fn one_enormous_word_is_tokenized() {
    for name in ["llama3.json", "tekken.json", "llama2.json", "pieces.model", "bert-uncased.json"] {
        let tokenizer = tokenizer(text_fixture(name));
        for unit in ["a", "A", " ", "1", "e\u{301}"] {
            let text = format!("x{}y", unit.repeat(200_000));
            let ids = tokenizer.encode(&text, true);
            match name {
                "bert-uncased.json" => assert!((1..=2).contains(&ids.len())),
                _ => assert!(tokenizer.decode(&ids) == text, "{name}: {unit:?}"),
            }
        }
    }
}

#[test]
fn fixtures_tokenize_as_their_references_do() {
    for (name, cases) in fixture_json("tokens.json").as_object().unwrap() {
        let tokenizer = tokenizer(fixture(name));
        for (text, ids) in serde_json::from_value::<Vec<(String, Vec<u32>)>>(cases.clone()).unwrap() {
            assert_eq!(tokenizer.encode(&text, false), ids, "{name}: {text:?}");
        }
    }
}

#[test]
fn any_text_survives_the_round_trip() {
    let mut random = fastrand::Rng::with_seed(1);
    for (name, prefix) in [("llama", ""), ("mixed.gguf", " ")] {
        let tokenizer = tokenizer(fixture(name));
        for _ in 0..300 {
            let character = |random: &mut fastrand::Rng| match random.u8(..4) {
                0 => random.char(..),
                _ => random.choice(" \n\t'the ship 12".chars().collect::<Vec<_>>()).unwrap(),
            };
            let text: String = (0..random.usize(1..40)).map(|_| character(&mut random)).collect();
            let bytes =
                tokenizer.encode(&text, false).into_iter().flat_map(|id| tokenizer.piece(id).to_vec());
            assert_eq!(String::from_utf8(bytes.collect()).unwrap(), format!("{prefix}{text}"));
        }
    }
}

#[test]
fn control_tokens_are_parsed_only_when_asked() {
    let tokenizer = tokenizer(fixture("llama.gguf"));
    assert_eq!(tokenizer.encode("<|im_start|><|im_end|>", true), [1, 2]);
    assert!(tokenizer.encode("<|im_start|><|im_end|>", false).iter().all(|id| !tokenizer.is_control(*id)));
    // The file names only one of the two as its end.
    assert_eq!([0, 1, 2].map(|id| tokenizer.ends_turn(id)), [true, false, true]);
}

#[test]
fn merges_make_a_control_token_only_where_a_template_wrote_it() {
    let mut file = text_fixture_json("llama2.json");
    for (id, token, left, right) in
        [(456, "<P", "<", "P"), (457, "<P>", "<P", ">"), (458, "▁<P>", "▁", "<P>")]
    {
        file["model"]["vocab"][token] = id.into();
        file["model"]["merges"].as_array_mut().unwrap().insert(0, serde_json::json!([left, right]));
    }
    for (id, letter) in (459..).zip(["<", "P", ">"]) {
        file["model"]["vocab"].as_object_mut().unwrap().entry(letter).or_insert(id.into());
    }
    let control = serde_json::json!({ "id": 458, "content": "▁<P>", "special": true });
    file["added_tokens"].as_array_mut().unwrap().push(control);
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("tokenizer.json"), file.to_string()).unwrap();
    let tokenizer = tokenizer(folder.path());

    let text = "<P> é <P> a <P> ";
    let spans = tokenizer.control_spans(text);
    let made = |ids: Vec<u32>| ids.into_iter().filter(|id| [457, 458].contains(id)).collect::<Vec<_>>();
    assert_eq!(tokenizer.encode_with_controls(text, &spans), tokenizer.encode(text, true));
    assert_eq!(made(tokenizer.encode(text, true)), [458, 458, 458]);
    assert_eq!(made(tokenizer.encode_with_controls(text, &spans[1..2])), [457, 458, 457]);
    assert_eq!(made(tokenizer.encode(text, false)), [457, 457, 457]);
}

#[test]
fn a_long_text_is_tokenized_in_little_memory() {
    for (name, unit) in [("llama2.json", "the ship "), ("llama2.json", "a"), ("llama3.json", "a")] {
        let tokenizer = tokenizer(text_fixture(name));
        let text = unit.repeat((1 << 20) / unit.len());
        let used = allocation_counter::measure(|| assert!(!tokenizer.encode(&text, true).is_empty()));
        assert!(used.bytes_max < 16 << 20, "{name}: {}", used.bytes_max);
    }
}
