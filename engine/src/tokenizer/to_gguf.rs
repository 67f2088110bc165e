//! Writes a vocabulary as GGUF's `tokenizer.*` keys.

use rustc_hash::FxHashMap;

use super::families::{self, Family, UNNAMED};
use super::token::{Token, TokenKind};
use super::unigram::Spaces;
use super::vocabulary::{NAMED_TOKENS, Scheme, SpacePrefix, Vocabulary};
use super::word_piece::WordPiece;
use crate::error::Problem;
use crate::format::gguf::{Keys, Value};

/// Below the score of any token that a merge makes.
const LOWEST_SCORE: f32 = -1e9;

impl Vocabulary {
    /// llama.cpp wants a token for each of the embedding table's `rows`, so unused ones fill the list up.
    pub(crate) fn to_gguf(&self, rows: usize) -> Result<Keys, Problem> {
        let mut keys = Keys::new();
        let mut set = |name: &str, value: Value| keys.insert(format!("tokenizer.ggml.{name}"), value);
        let unused = Token::default();
        let tokens =
            || self.tokens.iter().chain(std::iter::repeat(&unused)).take(rows.max(self.tokens.len()));
        set("tokens", Value::array(tokens().enumerate().map(|(id, token)| self.spelling(id, token))));
        set("token_type", Value::array((0..).zip(tokens()).map(|(id, token)| self.type_number(id, token))));

        let (model, pre) = match &self.scheme {
            Scheme::Bytes { splitter, whole_words, .. } => {
                let merges = self.merges.iter().flatten();
                set("merges", Value::array(merges.map(|(left, right)| [&left[..], right].join(&b' '))));
                let family = Family::like(splitter, *whole_words).ok_or_else(|| {
                    Problem::inexpressible(format!(
                        "this pre-tokenizer, which is none of {}",
                        families::names()
                    ))
                })?;
                let known = families::recognise(&self.tokens).map(|known| known.pre);
                ("gpt2", known.filter(|pre| family.names.contains(pre)).unwrap_or(family.names[0]))
            }
            Scheme::Characters { prefix } => {
                let ranks = self.merge_ranks();
                let score = |token: &Token| match &self.merges {
                    Some(_) => ranks.get(&token.spelling).map_or(LOWEST_SCORE, |rank| -(*rank as f32)),
                    None => token.score,
                };
                set("scores", Value::array(tokens().map(score)));
                set("add_space_prefix", (*prefix != SpacePrefix::Never).into());
                ("llama", UNNAMED)
            }
            Scheme::Unigram(unigram) => {
                set("scores", Value::array(tokens().map(|token| token.score)));
                set("add_space_prefix", unigram.adds_prefix.into());
                set("remove_extra_whitespaces", (unigram.spaces != Spaces::Kept).into());
                set("precompiled_charsmap", Value::array(unigram.charsmap.bytes.iter().copied()));
                self.closing.map(|id| set("seperator_token_id", id.into()));
                set("add_sep_token", true.into());
                ("t5", UNNAMED)
            }
            Scheme::Words(words) if *words != WordPiece::implied_by(&self.tokens) => {
                return Err(Problem::inexpressible("this WordPiece normaliser's settings"));
            }
            Scheme::Words(_) => {
                self.opening.map(|id| set("cls_token_id", id.into()));
                self.closing.map(|id| set("seperator_token_id", id.into()));
                ("bert", UNNAMED)
            }
        };
        set("model", model.into());
        set("pre", pre.into());

        let exists = |id: &u32| (*id as usize) < self.tokens.len();
        let (bos, eos) = (self.opening.or(self.bos), self.closing.or(self.eos));
        let mut ends: Vec<u32> = self.ends.iter().copied().chain(self.eos).filter(exists).collect();
        ends.sort_unstable();
        ends.dedup();
        if ends.iter().any(|id| Some(*id) != eos) {
            set("eos_token_ids", Value::array(ends.iter().map(|id| id.cast_signed())));
        }
        for (name, id) in [("bos", bos), ("eos", eos), ("unknown", self.unknown)] {
            id.filter(exists).map(|id| set(&format!("{name}_token_id"), id.into()));
        }
        let templates = [
            ("tokenizer.chat_template", &self.template),
            ("tokenizer.chat_template.tool_use", &self.tool_template),
        ];
        let is_used =
            |name: &str| templates.iter().flat_map(|(_, template)| *template).any(|text| text.contains(name));
        for (key, name) in NAMED_TOKENS.into_iter().filter(|(_, name)| is_used(name)) {
            let spelling = self.named_tokens.get(name).map(String::as_bytes);
            let id = self.tokens.iter().rposition(|token| Some(&token.spelling[..]) == spelling);
            id.map(|id| set(key, (id as u32).into()));
        }
        set("add_bos_token", self.opening.is_some().into());
        set("add_eos_token", self.closing.is_some().into());
        keys.extend(
            templates
                .iter()
                .filter_map(|(key, template)| Some((key.to_string(), template.as_deref()?.into()))),
        );
        Ok(keys)
    }

    fn spelling(&self, id: usize, token: &Token) -> Vec<u8> {
        match self.scheme {
            // llama.cpp refuses two tokens that are spelled alike.
            _ if token.spelling.is_empty() => format!("[PAD{id}]").into(),
            // GGUF's added tokens are matched before spaces are rewritten.
            Scheme::Characters { .. } if token.matching.normalised => {
                String::from_utf8_lossy(&token.spelling).replace('▁', " ").into()
            }
            _ => token.spelling.clone(),
        }
    }

    fn type_number(&self, id: u32, token: &Token) -> i32 {
        match token.kind {
            TokenKind::Normal => 1,
            TokenKind::Control
                if Some(id) == self.unknown
                    && matches!(self.scheme, Scheme::Characters { .. } | Scheme::Unigram(_)) =>
            {
                2
            }
            TokenKind::Control => 3,
            TokenKind::Added => 4,
            TokenKind::Unused => 5,
            TokenKind::Byte => 6,
        }
    }

    /// The first merge that makes each token. Merging by that rank joins the same pairs as the list does.
    fn merge_ranks(&self) -> FxHashMap<Vec<u8>, usize> {
        let merges = self.merges.as_deref().unwrap_or_default().iter().enumerate().rev();
        merges.map(|(rank, (left, right))| ([&left[..], right].concat(), rank)).collect()
    }
}
