//! The pre-tokenizers that GGUF's `tokenizer.ggml.pre` names, and the vocabularies known to use each.

use std::ops::Range;

use super::split::Splitter;
use super::token::Token;
use super::vocabulary::Scheme;
use crate::error::{Problem, quoted};

pub(super) const GPT2_WORDS: &str =
    r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";
const LLAMA3_WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const QWEN2_WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const QWEN35_WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const DEEPSEEK3_WORDS: &str = concat!(
    r##"[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+"##,
    "|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+"
);
const TEKKEN_WORDS: &str = concat!(
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+",
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*",
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
);
const GPT4O_WORDS: &str = concat!(
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
);

// Escaped, because an editor that normalises Unicode would change the ranges.
const DEEPSEEK_LETTERS: &str = "\\s?[A-Za-z\u{b5}\u{c0}-\u{d6}\u{d8}-\u{f6}\u{f8}-\u{1ba}\u{1bc}-\u{1bf}\
    \u{1c4}-\u{293}\u{295}-\u{2af}\u{370}-\u{373}\u{376}\u{377}\u{37b}-\u{37d}\u{37f}\u{386}\u{388}-\u{38a}\
    \u{38c}\u{38e}-\u{3a1}\u{3a3}-\u{3f5}\u{3f7}-\u{481}\u{48a}-\u{52f}\u{531}-\u{556}\u{10a0}-\u{10c5}\
    \u{13a0}-\u{13f5}\u{13f8}-\u{13fd}\u{1c90}-\u{1cba}\u{1cbd}-\u{1cbf}\u{1d00}-\u{1d2b}\u{1d6b}-\u{1d77}\
    \u{1d79}-\u{1d9a}\u{1e00}-\u{1f15}\u{1f18}-\u{1f1d}\u{1f20}-\u{1f45}\u{1f48}-\u{1f4d}\u{1f50}-\u{1f57}\
    \u{1f59}\u{1f5b}\u{1f5d}\u{1f5f}-\u{1f7d}\u{1f80}-\u{1fb4}\u{1fb6}-\u{1fbc}\u{1fbe}\u{1fc2}-\u{1fc4}\
    \u{1fc6}-\u{1fcc}\u{1fd0}-\u{1fd3}\u{1fd6}-\u{1fdb}\u{1fe0}-\u{1fec}\u{1ff2}-\u{1ff4}\u{1ff6}-\u{1ffc}\
    \u{2102}\u{2107}\u{210a}-\u{2113}\u{2115}\u{2119}-\u{211d}\u{2124}\u{2126}\u{2128}\u{212a}-\u{212d}\
    \u{212f}-\u{2134}\u{2139}\u{213c}-\u{213f}\u{2145}-\u{2149}\u{214e}\u{2183}\u{2184}\u{2c00}-\u{2c7b}\
    \u{2c7e}-\u{2ce4}\u{2ceb}-\u{2cee}\u{2cf2}\u{2cf3}\u{a640}-\u{a66d}\u{a680}-\u{a69b}\u{a722}-\u{a76f}\
    \u{a771}-\u{a787}\u{a78b}-\u{a78e}\u{ab70}-\u{abbf}\u{fb00}-\u{fb06}\u{fb13}-\u{fb17}\u{ff21}-\u{ff3a}\
    \u{ff41}-\u{ff5a}\u{10400}-\u{1044f}\u{104b0}-\u{104d3}\u{104d8}-\u{104fb}\u{10c80}-\u{10cb2}\
    \u{10cc0}-\u{10cf2}\u{118a0}-\u{118df}\u{1e900}-\u{1e943}]+";
const DEEPSEEK_MARKS: &str =
    "\\s?[!-/:-~\u{ff01}-\u{ff0f}\u{ff1a}-\u{ff5e}\u{2018}-\u{201f}\u{3000}-\u{3002}]+";
const DEEPSEEK_ASIAN: &str = "[\u{4e00}-\u{9fa5}\u{800}-\u{4e00}\u{ac00}-\u{d7ff}]+";

/// What converters write when they do not know the pre-tokenizer.
pub(super) const UNNAMED: &str = "default";

pub(super) struct Family {
    /// The first is the one that Keel writes.
    pub names: &'static [&'static str],
    patterns: &'static [&'static str],
    whole_words: bool,
    /// The default, for a file that does not say.
    pub adds_bos: bool,
}

const fn family(names: &'static [&'static str], patterns: &'static [&'static str]) -> Family {
    Family { names, patterns, whole_words: false, adds_bos: false }
}

const FAMILIES: &[Family] = &[
    family(&["gpt-2", "phi-2", "granite-docling"], &[GPT2_WORDS]),
    family(&["smollm", "starcoder", "refact"], &[r"\p{N}", GPT2_WORDS]),
    Family {
        whole_words: true,
        adds_bos: true,
        ..family(&["llama-bpe", "llama3", "llama-v3", "falcon3", "lfm2"], &[LLAMA3_WORDS])
    },
    family(&["dbrx", "smaug-bpe", "glm4", "chatglm-bpe"], &[LLAMA3_WORDS]),
    family(&["qwen2", "deepseek-r1-qwen"], &[QWEN2_WORDS]),
    Family { whole_words: true, adds_bos: true, ..family(&["tekken", "pixtral"], &[TEKKEN_WORDS]) },
    family(&["qwen35"], &[QWEN35_WORDS]),
    family(
        &["deepseek-v3"],
        &[r"\p{N}{1,3}", "[\u{4e00}-\u{9fa5}\u{3040}-\u{309f}\u{30a0}-\u{30ff}]+", DEEPSEEK3_WORDS],
    ),
    family(&["gpt-4o"], &[GPT4O_WORDS]),
    family(&["deepseek-coder"], &["[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", DEEPSEEK_ASIAN, r"\p{N}"]),
    family(
        &["deepseek-llm"],
        &["[\r\n]", DEEPSEEK_LETTERS, DEEPSEEK_MARKS, r"\s+$", DEEPSEEK_ASIAN, r"\p{N}"],
    ),
    family(&[UNNAMED], &[r"[\p{P}$+<=>^~|]+", GPT2_WORDS, r"\p{N}+", "[0-9]{3}"]),
];

/// A published vocabulary. Fine-tunes add and rename special tokens, but keep the learned ones.
pub(super) struct Known {
    pub title: &'static str,
    pub pre: &'static str,
    learned: Range<usize>,
    /// FNV-1a of the learned tokens' spellings, each followed by a space.
    hash: u64,
}

const fn known(title: &'static str, pre: &'static str, learned: Range<usize>, hash: u64) -> Known {
    Known { title, pre, learned, hash }
}

const KNOWN: &[Known] = &[
    known("Llama 3", "llama-bpe", 0..128_000, 0x9d4f_0149_78a6_7c65),
    known("Qwen", "qwen2", 0..151_643, 0xa43e_75ce_74d5_1472),
    known("Tekken", "tekken", 1000..131_072, 0x822b_f34a_56f7_e3a0),
    known("SmolLM", "smollm", 17..49_152, 0x47aa_6d72_a343_2864),
    known("StarCoder 2", "starcoder", 38..49_152, 0x10ae_2988_57a0_3ac7),
    known("GPT-2", "gpt-2", 0..50_256, 0x94cc_b795_f800_12c2),
    known("DeepSeek Coder", "deepseek-coder", 0..32_000, 0x8d48_fe85_c6ff_c783),
    known("DeepSeek LLM", "deepseek-llm", 0..100_000, 0xfde7_bccc_e410_8180),
];

pub(super) fn recognise(tokens: &[Token]) -> Option<&'static Known> {
    let hash = |tokens: &[Token]| {
        let bytes = tokens.iter().flat_map(|token| token.spelling.iter().chain(b" "));
        bytes.fold(0xcbf2_9ce4_8422_2325u64, |hash, &byte| {
            (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
        })
    };
    KNOWN.iter().find(|known| tokens.get(known.learned.clone()).map(hash) == Some(known.hash))
}

impl Family {
    pub(super) fn named(name: &str) -> Result<&'static Self, Problem> {
        FAMILIES.iter().find(|family| family.names.contains(&name)).ok_or_else(|| {
            let known = format!("{}; for another, give the model's tokenizer.json with --tokenizer", names());
            Problem::unsupported(format!("the pre-tokenizer {}", quoted(name)), known)
        })
    }

    /// The family that splits as `splitter` does, and of those the one that also treats whole words alike.
    pub(super) fn like(splitter: &Splitter, whole_words: bool) -> Option<&'static Self> {
        let alike = FAMILIES.iter().filter(|family| splitter.patterns().eq(family.patterns.iter().copied()));
        alike.min_by_key(|family| family.whole_words != whole_words)
    }

    pub(super) fn scheme(&self) -> Result<Scheme, Problem> {
        let splitter = Splitter::new(self.patterns.iter().copied())?;
        Ok(Scheme::Bytes { splitter, whole_words: self.whole_words, composes: false })
    }
}

pub(super) fn names() -> String {
    let names = FAMILIES.iter().flat_map(|family| family.names).copied();
    names.filter(|name| *name != UNNAMED).collect::<Vec<_>>().join(", ")
}
