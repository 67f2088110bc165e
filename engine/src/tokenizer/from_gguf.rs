//! Reads a vocabulary from GGUF's `tokenizer.*` keys, and mends what converters are known to leave out.

use std::borrow::Cow;

use base64::prelude::*;

use super::charsmap::Charsmap;
use super::families::{self, Family, UNNAMED};
use super::rebuild;
use super::token::{Token, TokenKind};
use super::unigram::{Spaces, Unigram};
use super::vocabulary::{NAMED_TOKENS, Scheme, SpacePrefix, Vocabulary, needs_tokenizer, split_merge};
use super::word_piece::WordPiece;
use crate::error::{Problem, ProblemKind, quoted};
use crate::format::Notices;
use crate::format::gguf::{Keys, Value};

/// The keys that start with `tokenizer.ggml.`
#[derive(Clone, Copy)]
struct Section<'a>(&'a Keys);

impl<'a> Section<'a> {
    fn get(self, name: &str) -> Option<&'a Value> {
        self.0.get(&format!("tokenizer.ggml.{name}"))
    }

    fn id(self, name: &str) -> Option<u32> {
        self.get(name)?.as_count()?.try_into().ok()
    }

    fn flag(self, name: &str) -> Option<bool> {
        self.get(name)?.as_bool()
    }

    fn numbers(self, name: &str) -> impl Iterator<Item = f64> + use<'a> {
        self.get(name).and_then(Value::as_numbers).into_iter().flatten()
    }

    fn special_ids(self) -> Vec<(String, u64)> {
        let named =
            self.0.iter().filter(|(key, _)| key.starts_with("tokenizer.ggml.") && key.ends_with("_token_id"));
        let single =
            named.filter_map(|(key, value)| Some((key.escape_debug().to_string(), value.as_count()?)));
        let listed =
            self.numbers("eos_token_ids").map(|id| ("one of tokenizer.ggml.eos_token_ids".into(), id as u64));
        // Converters write -1, as 32 bits, for a token that the model does not have.
        single.chain(listed).filter(|(_, id)| *id != u64::from(u32::MAX)).collect()
    }

    fn tokens(self) -> Option<Vec<Token>> {
        let mut kinds = self.numbers("token_type");
        let mut scores = self.numbers("scores");
        let tokens = self.get("tokens")?.as_strings()?.map(|spelling| Token {
            spelling: spelling.to_vec(),
            kind: kinds.next().map_or(TokenKind::Normal, |number| TokenKind::numbered(number as u64)),
            score: scores.next().unwrap_or(0.0) as f32,
            ..Token::default()
        });
        Some(tokens.collect()).filter(|tokens: &Vec<_>| !tokens.is_empty())
    }
}

fn missing(name: &str) -> Problem {
    needs_tokenizer(format!("tokenizer.ggml.{name} is missing or of the wrong type"))
}

pub(super) fn template(keys: &Keys) -> Option<String> {
    keys.get("tokenizer.chat_template").and_then(Value::as_text).map(String::from)
}

/// `supplied` decides how text is split and merged. The file still names its special tokens and its template.
pub(super) fn read(
    keys: &Keys,
    architecture: &str,
    supplied: Option<Vocabulary>,
) -> Result<Vocabulary, Problem> {
    let section = Section(keys);
    let mut vocabulary = match supplied {
        Some(supplied) => adopt(supplied, section.tokens())?,
        None => read_own(section, architecture)?,
    };
    vocabulary.template = template(keys).or(vocabulary.template);
    let tool_template = keys.get("tokenizer.chat_template.tool_use").and_then(Value::as_text);
    vocabulary.tool_template = tool_template.map(String::from).or(vocabulary.tool_template);
    for (key, name) in NAMED_TOKENS {
        let token = section.id(key).and_then(|id| vocabulary.tokens.get(id as usize));
        vocabulary
            .named_tokens
            .extend(token.map(|token| (name.into(), String::from_utf8_lossy(&token.spelling).into())));
    }
    vocabulary.unknown = section.id("unknown_token_id").or(vocabulary.unknown);
    vocabulary.bos = section.id("bos_token_id").or(vocabulary.bos);
    vocabulary.eos = section.id("eos_token_id").or(vocabulary.eos);
    vocabulary.ends.extend(["eot_token_id", "eom_token_id"].into_iter().filter_map(|name| section.id(name)));
    vocabulary.ends.extend(section.numbers("eos_token_ids").map(|id| id as u32));
    vocabulary.special_ids = section.special_ids();

    if let Scheme::Words(_) = vocabulary.scheme {
        let separator = section.id("seperator_token_id").or(section.id("separator_token_id"));
        vocabulary.opening = section.id("cls_token_id").or(vocabulary.bos).or(vocabulary.opening);
        vocabulary.closing = separator.or(vocabulary.eos).or(vocabulary.closing);
    } else {
        let framed = |flag: &str, default: Option<u32>, named: Option<u32>| {
            named.or(default).filter(|_| section.flag(flag).unwrap_or(default.is_some()))
        };
        vocabulary.opening = framed("add_bos_token", vocabulary.opening, vocabulary.bos);
        vocabulary.closing = framed("add_eos_token", vocabulary.closing, vocabulary.eos);
    }
    // Gemma 4 needs it, though files leave it to their template.
    if architecture == "gemma4" && matches!(vocabulary.scheme, Scheme::Characters { .. }) {
        vocabulary.opening = vocabulary.bos;
    }
    if architecture == "phi3" && matches!(vocabulary.scheme, Scheme::Characters { .. }) {
        strip_as_phi3(&mut vocabulary.tokens);
    }
    Ok(vocabulary)
}

fn read_own(section: Section<'_>, architecture: &str) -> Result<Vocabulary, Problem> {
    let tokens = section.tokens().ok_or_else(|| missing("tokens"))?;
    match &*section.get("model").and_then(Value::as_text).ok_or_else(|| missing("model"))? {
        "gemma4" => ranked_characters(section, tokens),
        // Ollama's files name the wrong kind.
        "llama" if architecture == "gemma4" && section.get("merges").is_some() => {
            ranked_characters(section, tokens)
        }
        "llama" => sentence_piece(section, tokens),
        "gpt2" => {
            let name = section.get("pre").and_then(Value::as_text);
            // Ollama's converter does not know these.
            let implied = match architecture {
                "gptoss" => Some("gpt-4o"),
                "lfm2" | "lfm2moe" => Some("lfm2"),
                _ => None,
            };
            let implied = implied.filter(|_| name.as_deref().is_none_or(|name| name == UNNAMED));
            byte_level(section, tokens, implied.map(Into::into).or(name))
        }
        "t5" => unigram(section, tokens),
        "bert" => {
            let id_of = |spelling: &[u8]| (0..).zip(&tokens).find(|(_, token)| token.spelling == spelling);
            let [opening, closing, unknown] =
                [b"[CLS]", b"[SEP]", b"[UNK]"].map(|spelling| id_of(spelling).map(|(id, _)| id));
            let scheme = Scheme::Words(WordPiece::implied_by(&tokens));
            Ok(Vocabulary { opening, closing, unknown, ..Vocabulary::new(tokens, scheme) })
        }
        other => Err(Problem::unsupported(
            format!("the tokenizer {}", quoted(other)),
            "byte-level BPE (gpt2), SentencePiece BPE (llama, gemma4), unigram (t5) and WordPiece (bert)",
        )),
    }
}

fn unigram(section: Section<'_>, tokens: Vec<Token>) -> Result<Vocabulary, Problem> {
    const CHARSMAP: &str = "precompiled_charsmap";
    if section.numbers("scores").count() < tokens.len() {
        return Err(missing("scores"));
    }
    let bytes = match section.get(CHARSMAP).and_then(Value::as_strings) {
        // Ollama's converter leaves it in base64, a letter to an entry.
        Some(letters) => {
            BASE64_STANDARD.decode(letters.collect::<Vec<_>>().concat()).map_err(|_| missing(CHARSMAP))?
        }
        None => section.numbers(CHARSMAP).map(|byte| byte as i16 as u8).collect(),
    };
    let spaces =
        if section.flag("remove_extra_whitespaces") == Some(true) { Spaces::Trimmed } else { Spaces::Kept };
    let unigram = Unigram::new(
        &tokens,
        Charsmap::new(bytes)?,
        spaces,
        section.flag("add_space_prefix") != Some(false),
    )?;
    let id_of =
        |spelling: &[u8]| (0..).zip(&tokens).find(|(_, token)| token.spelling == spelling).map(|(id, _)| id);
    let [opening, closing, unknown] = ["<s>", "</s>", "<unk>"].map(|spelling| id_of(spelling.as_bytes()));
    Ok(Vocabulary { opening, closing, unknown, ..Vocabulary::new(tokens, Scheme::Unigram(unigram)) })
}

fn sentence_piece(section: Section<'_>, tokens: Vec<Token>) -> Result<Vocabulary, Problem> {
    let scored = section.numbers("scores").count();
    if tokens.iter().skip(scored).any(is_merged) {
        return Err(needs_tokenizer(format!(
            "tokenizer.ggml.scores covers {scored} of {} tokens",
            tokens.len()
        )));
    }
    let prefixed = section.flag("add_space_prefix") != Some(false);
    let scheme =
        Scheme::Characters { prefix: if prefixed { SpacePrefix::Always } else { SpacePrefix::Never } };
    // SentencePiece's own defaults.
    Ok(Vocabulary {
        unknown: Some(0),
        bos: Some(1),
        eos: Some(2),
        opening: Some(1),
        ..Vocabulary::new(tokens, scheme)
    })
}

/// As SentencePiece, but a list of merges decides their order.
fn ranked_characters(section: Section<'_>, tokens: Vec<Token>) -> Result<Vocabulary, Problem> {
    let listed = section.get("merges").and_then(Value::as_strings).ok_or_else(|| missing("merges"))?;
    Ok(Vocabulary {
        merges: Some(listed.map(split_merge).collect::<Result<_, _>>()?),
        ..Vocabulary::new(tokens, Scheme::Characters { prefix: SpacePrefix::Never })
    })
}

fn byte_level(
    section: Section<'_>,
    tokens: Vec<Token>,
    name: Option<Cow<'_, str>>,
) -> Result<Vocabulary, Problem> {
    let name = name.filter(|name| !name.is_empty());
    let listed = section.get("merges").and_then(Value::as_strings).into_iter().flatten();
    let mut merges = listed.map(split_merge).collect::<Result<Vec<_>, _>>()?;
    // Where no token is made by merging, neither the merges nor the split can matter.
    let matters = tokens.iter().any(is_merged);
    let (lacks_name, lacks_merges) = (name.as_deref().is_none_or(|name| name == UNNAMED), merges.is_empty());
    let known = (lacks_name || lacks_merges).then(|| families::recognise(&tokens)).flatten();
    let mut repairs = Vec::new();

    let family = match (name.as_deref(), known) {
        (_, Some(known)) if lacks_name => {
            let title = known.title;
            let pre = known.pre;
            repairs.push(format!(
                "set the missing pre-tokenizer name to {pre}, recognising the {title} vocabulary"
            ));
            Family::named(pre)?
        }
        (None, _) if matters => {
            let lacking = if lacks_merges { "pre and tokenizer.ggml.merges are" } else { "pre is" };
            return Err(needs_tokenizer(format!(
                "tokenizer.ggml.{lacking} missing, and the pre-tokenizer cannot be told from this vocabulary"
            )));
        }
        (Some(UNNAMED), _) if matters => {
            return Err(needs_tokenizer(
                "the pre-tokenizer is \"default\", which converters write when they do not know it, \
                 and it cannot be told from this vocabulary",
            ));
        }
        (name, _) => Family::named(name.unwrap_or(UNNAMED))?,
    };
    if lacks_merges && matters {
        merges = rebuild::merges(&tokens, known).ok_or_else(|| {
            needs_tokenizer(
                "tokenizer.ggml.merges is missing, and cannot be rebuilt because the tokens are not in merge order",
            )
        })?;
        let evidence = known.map_or("a vocabulary whose ids follow merge order".into(), |known| {
            format!("the {} vocabulary", known.title)
        });
        repairs.push(format!("rebuilt the {} missing merges from {evidence}", merges.len()));
    }
    Ok(Vocabulary {
        merges: Some(merges),
        opening: section.id("bos_token_id").filter(|_| family.adds_bos),
        notices: Notices { repairs, ..Notices::default() },
        ..Vocabulary::new(tokens, family.scheme()?)
    })
}

fn is_merged(token: &Token) -> bool {
    token.kind == TokenKind::Normal && String::from_utf8_lossy(&token.spelling).chars().nth(1).is_some()
}

/// Checks that `supplied` is this model's tokenizer, and keeps the special tokens that a fine-tune changed.
fn adopt(mut supplied: Vocabulary, own: Option<Vec<Token>>) -> Result<Vocabulary, Problem> {
    let own = own.unwrap_or_default();
    supplied.tokens.resize(supplied.tokens.len().max(own.len()), Token::default());
    for (id, (own, given)) in own.into_iter().zip(&mut supplied.tokens).enumerate() {
        if own.spelling == given.spelling {
            continue;
        }
        if own.kind == TokenKind::Normal {
            let [own, given] = [&own, given].map(|token| quoted(&String::from_utf8_lossy(&token.spelling)));
            return Err(Problem::new(
                ProblemKind::Damaged,
                format!(
                    "the tokenizer given is another model's: its token {id} is {given}, and this one's is {own}"
                ),
                "give the tokenizer of the model that this file was made from",
            ));
        }
        *given = own;
    }
    supplied.notices.repairs.push("took the splitting and merging of text from the tokenizer given".into());
    Ok(supplied)
}

/// Phi-3's markup swallows the white space after it, which GGUF cannot record.
fn strip_as_phi3(tokens: &mut [Token]) {
    for token in tokens.iter_mut().filter(|token| matches!(token.kind, TokenKind::Control | TokenKind::Added))
    {
        token.matching.strips_after = !matches!(&token.spelling[..], b"<unk>" | b"<s>" | b"<|endoftext|>");
    }
}
