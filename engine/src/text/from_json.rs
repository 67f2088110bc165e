//! Reads a vocabulary from a Hugging Face folder's `tokenizer.json` and the settings around it.

use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde_json::Value;

use super::split::{GPT2_WORDS, Splitter};
use super::vocabulary::{Scheme, SpacePrefix, Token, TokenKind, Vocabulary, split_merge};
use crate::error::{Problem, quoted};
use crate::format::hugging_face::{Folder, missing};

const FILE: &str = "tokenizer.json";

#[derive(Deserialize)]
struct File {
    #[serde(default)]
    added_tokens: Vec<AddedToken>,
    #[serde(default)]
    normalizer: Value,
    #[serde(default)]
    pre_tokenizer: Value,
    #[serde(default)]
    post_processor: Value,
    model: Model,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct AddedToken {
    id: u32,
    content: String,
    special: bool,
    lstrip: bool,
    rstrip: bool,
}

#[derive(Deserialize)]
struct Model {
    #[serde(rename = "type")]
    kind: Option<String>,
    vocab: Value,
    #[serde(default)]
    merges: Vec<Merge>,
    unk_token: Option<String>,
    #[serde(default)]
    ignore_merges: bool,
}

/// `tokenizers` 0.20 changed from the first spelling to the second.
#[derive(Deserialize)]
#[serde(untagged)]
enum Merge {
    Joined(String),
    Pair(String, String),
}

pub(super) fn read(folder: &Folder) -> Result<Vocabulary, Problem> {
    let file: File = folder.json(FILE)?.ok_or_else(|| missing(FILE))?;
    let settings: Value = folder.json("tokenizer_config.json")?.unwrap_or_default();
    let generation: Value = folder.json("generation_config.json")?.unwrap_or_default();
    if let Some(kind) = file.model.kind.as_deref().filter(|kind| *kind != "BPE") {
        return Err(Problem::unsupported(format!("the tokenizer {}", quoted(kind)), "BPE"));
    }

    let scheme = read_scheme(&file)?;
    let tokens = read_tokens(&file, &scheme)?;
    let ids: FxHashMap<&[u8], u32> =
        tokens.iter().zip(0..).map(|(token, id)| (&*token.spelling, id)).collect();
    let id_of = |spelling: &str| ids.get(spelling.as_bytes()).copied();
    let listed = |value: &Value| -> Vec<u32> {
        let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        items.iter().filter_map(|id| u32::try_from(id.as_u64()?).ok()).collect()
    };
    let special = |name: &str| {
        let spelling = settings[name].as_str().or(settings[name]["content"].as_str());
        spelling.and_then(id_of).or_else(|| listed(&folder.config[format!("{name}_id")]).first().copied())
    };
    let merges = file.model.merges.iter().map(|merge| match merge {
        Merge::Joined(merge) => split_merge(merge.as_bytes()),
        Merge::Pair(left, right) => Ok((left.clone().into(), right.clone().into())),
    });
    let leading =
        steps(&file.post_processor, "processors").any(|step| step["single"][0]["SpecialToken"].is_object());
    Ok(Vocabulary {
        scheme,
        merges: Some(merges.collect::<Result<_, _>>()?),
        bos: special("bos_token"),
        eos: special("eos_token"),
        unknown: file.model.unk_token.as_deref().and_then(id_of),
        adds_bos: settings["add_bos_token"].as_bool().unwrap_or(leading),
        ends: [&folder.config, &generation].iter().flat_map(|file| listed(&file["eos_token_id"])).collect(),
        template: folder.text("chat_template.jinja")?.or_else(|| template(&settings["chat_template"])),
        tokens,
    })
}

fn read_tokens(file: &File, scheme: &Scheme) -> Result<Vec<Token>, Problem> {
    let damaged = |what: &str| Problem::damaged(what).in_file(FILE);
    let vocab = file.model.vocab.as_object().ok_or_else(|| damaged("its vocab is not a map"))?;
    let learned = vocab.iter().map(|(spelling, id)| {
        let is_byte =
            matches!(scheme, Scheme::Characters { .. }) && spelling.len() == 6 && spelling.starts_with("<0x");
        let kind = if is_byte { TokenKind::Byte } else { TokenKind::Normal };
        (id.as_u64(), Token { spelling: spelling.clone().into(), kind, ..Token::default() })
    });
    let added = file.added_tokens.iter().map(|added| {
        let kind = if added.special { TokenKind::Control } else { TokenKind::Added };
        let strips = (added.lstrip, added.rstrip);
        (Some(added.id.into()), Token { spelling: added.content.clone().into(), kind, score: 0.0, strips })
    });

    // Real files leave a few ids unused. One far beyond the count would cost memory for nothing.
    let most = 2 * (vocab.len() + file.added_tokens.len()) as u64 + 1024;
    let mut tokens = Vec::new();
    for (id, token) in learned.chain(added) {
        let id = id.filter(|id| *id < most).ok_or_else(|| damaged("a token's id is out of range"))? as usize;
        tokens.resize(tokens.len().max(id + 1), Token::default());
        tokens[id] = token;
    }
    Ok(tokens)
}

/// Any step that is not understood is refused: guessing would degrade answers without a sign.
fn read_scheme(file: &File) -> Result<Scheme, Problem> {
    let (mut patterns, mut byte_level, mut composes, mut spaces) = (Vec::new(), false, false, false);
    let mut prefix = SpacePrefix::Never;
    for step in steps(&file.normalizer, "normalizers").chain(steps(&file.pre_tokenizer, "pretokenizers")) {
        match (step["type"].as_str().unwrap_or_default(), step["pattern"]["Regex"].as_str()) {
            ("NFC", _) => composes = true,
            ("Prepend", _) if step["prepend"] == "▁" => prefix = SpacePrefix::Always,
            ("Replace", _) if step["pattern"]["String"] == " " && step["content"] == "▁" => spaces = true,
            // By then no space is left to split on.
            ("Split", None) if spaces && step["pattern"]["String"] == " " => {}
            ("Metaspace", _) if step["replacement"] == "▁" && step["split"] == false => {
                spaces = true;
                prefix = match step["prepend_scheme"].as_str() {
                    Some("first") => SpacePrefix::IfAbsentAtStart,
                    Some("never") => SpacePrefix::Never,
                    _ => SpacePrefix::IfAbsent,
                };
            }
            ("Digits", _) => {
                patterns.push(if step["individual_digits"] == true { r"\p{N}" } else { r"\p{N}+" })
            }
            ("Split", Some(pattern)) if step["behavior"] == "Isolated" => patterns.push(pattern),
            ("ByteLevel", _) if step["add_prefix_space"] != true => {
                byte_level = true;
                patterns.extend((step["use_regex"] != false).then_some(GPT2_WORDS));
            }
            _ => return Err(unknown_scheme(format!("the tokenizer step {}", quoted(&step.to_string())))),
        }
    }
    if byte_level && !spaces {
        Ok(Scheme::Bytes {
            splitter: Splitter::new(patterns)?,
            whole_words: file.model.ignore_merges,
            composes,
        })
    } else if spaces && !byte_level && !composes && patterns.is_empty() {
        Ok(Scheme::Characters { prefix })
    } else {
        Err(unknown_scheme("this tokenizer's way of splitting text".into()))
    }
}

fn unknown_scheme(what: String) -> Problem {
    Problem::unsupported(what, "byte-level BPE and SentencePiece")
}

/// A stage is null, one step, or a sequence that lists its steps under `list`.
fn steps<'a>(stage: &'a Value, list: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    stage[list]
        .as_array()
        .map_or(std::slice::from_ref(stage), Vec::as_slice)
        .iter()
        .filter(|step| !step.is_null())
}

/// One template, or a list of named ones.
fn template(setting: &Value) -> Option<String> {
    let default =
        || setting.as_array()?.iter().find(|named| named["name"] == "default")?["template"].as_str();
    setting.as_str().or_else(default).map(String::from)
}
