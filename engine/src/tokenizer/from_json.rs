//! Reads a vocabulary from the `tokenizer.json` that the `tokenizers` library saves.

use base64::prelude::*;
use serde::Deserialize;
use serde_json::Value;

use super::charsmap::Charsmap;
use super::families::GPT2_WORDS;
use super::split::{SPACES, Splitter};
use super::token::{Matching, Token, TokenKind};
use super::unigram::{Spaces, Unigram};
use super::vocabulary::{Scheme, SpacePrefix, Vocabulary, split_merge};
use super::word_piece::{WORD_START, WordPiece};
use crate::error::{Problem, quoted};

const SCHEMES: &str = "byte-level BPE, SentencePiece BPE, unigram and WordPiece";
/// Each length up to this is tried at each place in a word.
const MAX_WORD_CHARS: usize = 1000;

#[derive(Deserialize)]
pub(super) struct File {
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
pub(super) struct AddedToken {
    pub id: u64,
    pub content: String,
    pub special: bool,
    pub lstrip: bool,
    pub rstrip: bool,
    pub single_word: bool,
    pub normalized: bool,
}

#[derive(Deserialize)]
struct Model {
    #[serde(rename = "type")]
    kind: Option<String>,
    vocab: Value,
    #[serde(default)]
    merges: Vec<Merge>,
    unk_token: Option<String>,
    unk_id: Option<u32>,
    #[serde(default)]
    byte_fallback: bool,
    #[serde(default)]
    ignore_merges: bool,
    continuing_subword_prefix: Option<String>,
    end_of_word_suffix: Option<String>,
    max_input_chars_per_word: Option<usize>,
}

/// `tokenizers` 0.20 changed from the first spelling to the second.
#[derive(Deserialize)]
#[serde(untagged)]
enum Merge {
    Joined(String),
    Pair(String, String),
}

pub(super) fn read(file: &File) -> Result<Vocabulary, Problem> {
    let model = &file.model;
    // Old files do not name their model.
    let implied = if model.max_input_chars_per_word.is_some() { "WordPiece" } else { "BPE" };
    let scheme = match model.kind.as_deref().unwrap_or(implied) {
        "BPE" if !model.vocab.is_array() => read_bpe(file)?,
        "WordPiece" => Scheme::Words(read_word_piece(file)?),
        "BPE" | "Unigram" => return read_unigram(file),
        kind => return Err(Problem::unsupported(format!("the tokenizer {}", quoted(kind)), SCHEMES)),
    };
    let merges = model.merges.iter().map(|merge| match merge {
        Merge::Joined(merge) => split_merge(merge.as_bytes()),
        Merge::Pair(left, right) => Ok((left.clone().into(), right.clone().into())),
    });
    let (opening, closing) = framing(&file.post_processor);
    Ok(Vocabulary {
        merges: Some(merges.collect::<Result<_, _>>()?),
        unknown: model.unk_token.as_ref().and_then(|spelling| id(&model.vocab[spelling])),
        opening,
        closing,
        ..Vocabulary::new(read_tokens(file, &scheme)?, scheme)
    })
}

fn id(value: &Value) -> Option<u32> {
    value.as_u64()?.try_into().ok()
}

/// The tokens that the post-processor puts before and after a text.
fn framing(stage: &Value) -> (Option<u32>, Option<u32>) {
    let of_step = |step: &Value| {
        let special = |item: Option<&Value>| {
            id(&step["special_tokens"][item?["SpecialToken"]["id"].as_str()?]["ids"][0])
        };
        match step["single"].as_array() {
            Some(items) => (special(items.first()), special(items.last())),
            None => (id(&step["cls"][1]), id(&step["sep"][1])),
        }
    };
    steps(stage, "processors").map(of_step).find(|found| *found != (None, None)).unwrap_or_default()
}

fn read_tokens(file: &File, scheme: &Scheme) -> Result<Vec<Token>, Problem> {
    let vocab = file.model.vocab.as_object().ok_or_else(|| Problem::damaged("its vocab is not a map"))?;
    let continues = file.model.continuing_subword_prefix.as_deref().unwrap_or("##");
    let learned = vocab.iter().map(|(spelling, id)| {
        let is_byte =
            matches!(scheme, Scheme::Characters { .. }) && spelling.len() == 6 && spelling.starts_with("<0x");
        let is_markup = spelling.starts_with('[') && spelling.ends_with(']');
        let spelling = match (scheme, spelling.strip_prefix(continues)) {
            (Scheme::Words(_), Some(rest)) if !rest.is_empty() => rest.into(),
            (Scheme::Words(_), _) if !is_markup => [WORD_START, spelling].concat(),
            _ => spelling.clone(),
        };
        let kind = if is_byte { TokenKind::Byte } else { TokenKind::Normal };
        (id.as_u64().unwrap_or(u64::MAX), Token { spelling: spelling.into(), kind, ..Token::default() })
    });
    let mut tokens = Vec::new();
    place(&mut tokens, learned.chain(file.added_tokens.iter().map(|added| added.placed(scheme))).collect())?;
    Ok(tokens)
}

impl AddedToken {
    pub(super) fn placed(&self, scheme: &Scheme) -> (u64, Token) {
        let normalised = match scheme {
            Scheme::Words(words) if self.normalized && !self.special => Some(words.normalise(&self.content)),
            _ => None,
        };
        let matching = Matching {
            strips_before: self.lstrip,
            strips_after: self.rstrip,
            alone: self.single_word,
            normalised: normalised.is_some(),
        };
        let kind = if self.special { TokenKind::Control } else { TokenKind::Added };
        let spelling = normalised.unwrap_or_else(|| self.content.clone()).into();
        (self.id, Token { spelling, kind, score: 0.0, matching })
    }
}

/// Puts each token at its id, over any that is there.
pub(super) fn place(tokens: &mut Vec<Token>, placed: Vec<(u64, Token)>) -> Result<(), Problem> {
    // Real files leave a few ids unused. One far beyond the count would cost memory for nothing.
    let id_limit = 2 * (tokens.len() + placed.len()) as u64 + 1024;
    for (id, token) in placed {
        if id >= id_limit {
            let spelling = quoted(&String::from_utf8_lossy(&token.spelling));
            return Err(Problem::damaged(format!("the id of the token {spelling} is out of range")));
        }
        tokens.resize(tokens.len().max(id as usize + 1), Token::default());
        tokens[id as usize] = Token { score: tokens[id as usize].score, ..token };
    }
    Ok(())
}

fn all_steps(file: &File) -> impl Iterator<Item = (&str, &Value)> {
    let all = steps(&file.normalizer, "normalizers").chain(steps(&file.pre_tokenizer, "pretokenizers"));
    all.map(|step| (step["type"].as_str().unwrap_or_default(), step))
}

/// Any step that is not understood is refused: guessing would degrade answers without a sign.
fn unknown_step(step: &Value) -> Problem {
    Problem::unsupported(format!("the tokenizer step {}", quoted(&step.to_string())), SCHEMES)
}

fn unknown_split() -> Problem {
    Problem::unsupported("this tokenizer's way of splitting text", SCHEMES)
}

fn read_word_piece(file: &File) -> Result<WordPiece, Problem> {
    let longest_word = file.model.max_input_chars_per_word.unwrap_or(100);
    if longest_word > MAX_WORD_CHARS {
        let what = format!("WordPiece with words of {longest_word} characters");
        return Err(Problem::unsupported(what, format!("words of up to {MAX_WORD_CHARS}")));
    }
    let mut normaliser = &Value::Null;
    let mut splits = false;
    for (kind, step) in all_steps(file) {
        match kind {
            "BertNormalizer" => normaliser = step,
            "BertPreTokenizer" => splits = true,
            _ => return Err(unknown_step(step)),
        }
    }
    let lowercases = normaliser["lowercase"] == true;
    let words = WordPiece {
        cleans: normaliser["clean_text"] == true,
        parts_ideographs: normaliser["handle_chinese_chars"] == true,
        strips_accents: normaliser["strip_accents"].as_bool().unwrap_or(lowercases),
        lowercases,
        longest_word,
    };
    splits.then_some(words).ok_or_else(unknown_split)
}

fn read_unigram(file: &File) -> Result<Vocabulary, Problem> {
    if file.model.byte_fallback {
        return Err(Problem::unsupported("a unigram tokenizer that falls back to bytes", SCHEMES));
    }
    let scored = Vec::<(&str, f32)>::deserialize(&file.model.vocab);
    let scored =
        scored.map_err(|_| Problem::damaged("its vocab is not a list of pieces with their scores"))?;
    let piece = |(spelling, score): (&str, f32)| Token {
        spelling: spelling.into(),
        kind: TokenKind::Normal,
        score,
        ..Token::default()
    };
    let mut tokens: Vec<Token> = scored.into_iter().map(piece).collect();

    let (mut charsmap, mut spaces, mut adds_prefix) = (Charsmap::default(), Spaces::Kept, None);
    for (kind, step) in all_steps(file) {
        match kind {
            "Precompiled" => {
                let bytes = BASE64_STANDARD.decode(step["precompiled_charsmap"].as_str().unwrap_or_default());
                charsmap =
                    Charsmap::new(bytes.map_err(|_| Problem::damaged("its character map is not base64"))?)?;
            }
            // The character map has made every other kind of white space a space.
            "WhitespaceSplit" if !charsmap.bytes.is_empty() => spaces = Spaces::Trimmed,
            "Strip" if step["strip_right"] == true => spaces = Spaces::Trimmed,
            "Replace"
                if step["pattern"]["Regex"] == " {2,}"
                    && (step["content"] == " " || step["content"] == "▁") =>
            {
                spaces = if spaces == Spaces::Kept { Spaces::Collapsed } else { spaces };
            }
            "Metaspace" if step["replacement"] == "▁" && step["prepend_scheme"] != "first" => {
                adds_prefix = Some(step["prepend_scheme"] != "never" && step["add_prefix_space"] != false);
            }
            _ => return Err(unknown_step(step)),
        }
    }
    let scheme =
        Scheme::Unigram(Unigram::new(&tokens, charsmap, spaces, adds_prefix.ok_or_else(unknown_split)?)?);
    place(&mut tokens, file.added_tokens.iter().map(|added| added.placed(&scheme)).collect())?;
    let (opening, closing) = framing(&file.post_processor);
    Ok(Vocabulary { unknown: file.model.unk_id, opening, closing, ..Vocabulary::new(tokens, scheme) })
}

fn read_bpe(file: &File) -> Result<Scheme, Problem> {
    let affixes = [&file.model.continuing_subword_prefix, &file.model.end_of_word_suffix];
    if affixes.into_iter().flatten().any(|affix| !affix.is_empty()) {
        return Err(Problem::unsupported("BPE that marks the parts or the ends of words", SCHEMES));
    }
    let mut patterns = Vec::new();
    let mut byte_level = false;
    let mut composes = false;
    let mut spaces = false;
    let mut prefix = SpacePrefix::Never;
    for (kind, step) in all_steps(file) {
        match (kind, step["pattern"]["Regex"].as_str()) {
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
            // Such patterns match every character, so keeping only their matches drops nothing.
            ("Split", Some(pattern))
                if step["behavior"] == "Removed" && step["invert"] == true && pattern.ends_with(SPACES) =>
            {
                patterns.push(pattern)
            }
            ("ByteLevel", _) if step["add_prefix_space"] != true => {
                byte_level = true;
                patterns.extend((step["use_regex"] != false).then_some(GPT2_WORDS));
            }
            _ => return Err(unknown_step(step)),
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
        Err(unknown_split())
    }
}

/// A stage is null, one step, or a sequence that lists its steps under `list`.
fn steps<'a>(stage: &'a Value, list: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    stage[list]
        .as_array()
        .map_or(std::slice::from_ref(stage), Vec::as_slice)
        .iter()
        .filter(|step| !step.is_null())
}
