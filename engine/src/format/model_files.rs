//! Which files of a folder or a repository make a model, going by their names.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

/// The tokenizer, as Hugging Face's `tokenizers` saves it.
pub const TOKENIZER_JSON: &str = "tokenizer.json";
pub(crate) const TOKENIZER_MODEL: &str = "tokenizer.model";
pub(super) const SHARD_INDEX: &str = "model.safetensors.index.json";
pub(super) const ADAPTER_CONFIG: &str = "adapter_config.json";
pub(super) const PROCESSOR: &str = "processor_config.json";
pub(super) const PREPROCESSOR: &str = "preprocessor_config.json";
pub(crate) const POOLING_FILE: &str = "1_Pooling/config.json";
pub(crate) const TOOL_TEMPLATE: &str = "additional_chat_templates/tool_use.jinja";
/// The files that lie in folders of their own, as those of sentence-transformers' modules do.
const MODULE_FILES: &[&str] = &[
    TOOL_TEMPLATE,
    POOLING_FILE,
    "2_Dense/config.json",
    "2_Dense/model.safetensors",
    "3_Dense/config.json",
    "3_Dense/model.safetensors",
];
/// The files that the engine reads of a safetensors model, besides the weights.
const SETTINGS: &[&str] = &[
    "config.json",
    "generation_config.json",
    TOKENIZER_JSON,
    TOKENIZER_MODEL,
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "modules.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
    PROCESSOR,
    PREPROCESSOR,
    SHARD_INDEX,
];
/// Real models have a few dozen parts. The limit keeps a wild name from costing time and a long report.
const MAX_PARTS: usize = 999;

/// Whether the name is a GGUF file's.
pub fn is_gguf(name: &str) -> bool {
    name.ends_with(".gguf")
}

/// Whether the name is a safetensors file's.
pub fn is_safetensors(name: &str) -> bool {
    name.ends_with(".safetensors")
}

/// Whether the engine may read a file of this name in a model's or an adapter's folder.
pub(super) fn is_input(name: &str) -> bool {
    is_safetensors(name) || SETTINGS.contains(&name) || MODULE_FILES.contains(&name) || name == ADAPTER_CONFIG
}

/// Whether a model's folder of this name may hold some of its files.
pub fn is_module(folder: &str) -> bool {
    MODULE_FILES.iter().any(|file| file.split('/').next() == Some(folder))
}

/// Whether a GGUF of this name is a vision projector, which serves the model beside it.
pub fn is_projector(name: &str) -> bool {
    name.contains("mmproj")
}

/// The projector to use among these files. They differ only in format, and F16 is exact enough and the quickest.
pub fn projector_among<'a>(names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let rank = |name: &&str| {
        let words = name.to_lowercase().replace("bf16", "bfloat");
        (
            ["f16", "bfloat", "q8_0"].iter().position(|format| words.contains(format)).unwrap_or(usize::MAX),
            name.len(),
        )
    };
    names.into_iter().filter(|name| is_gguf(name) && is_projector(name)).min_by_key(rank)
}

/// Whether the name is that of a GGUF model, or of a part of one.
pub fn is_gguf_model(name: &str) -> bool {
    is_gguf(name) && !is_projector(name)
}

/// The pieces of `STEM-NUMBER-of-REST`, as in `NAME-00001-of-00003.gguf`.
fn split(name: &str) -> Option<[&str; 3]> {
    let (start, rest) = name.rsplit_once("-of-")?;
    let (stem, number) = start.rsplit_once('-')?;
    Some([stem, number, rest])
}

/// The `NAME` of `NAME-00001-of-00003.gguf`, however its numbers are written.
pub fn part_stem(name: &str) -> Option<&str> {
    split(name).map(|[stem, ..]| stem)
}

/// Whether both names are one file's, or differ only in the number of the part.
pub fn are_one_gguf(one: &str, other: &str) -> bool {
    let [whole, other_whole] = [one, other].map(|name| match split(name) {
        Some([stem, number, rest]) if number.parse::<u32>().is_ok() => (stem, rest),
        _ => (name, ""),
    });
    whole == other_whole
}

/// The names of all the parts, in order, if `name` is that of one as llama.cpp writes it.
pub(super) fn part_names(name: &str) -> Option<Vec<String>> {
    let [stem, number, count] = split(name.strip_suffix(".gguf")?)?;
    let parse = |digits: &str| digits.parse::<usize>().ok().filter(|number| format!("{number:05}") == digits);
    let (number, count) = (parse(number)?, parse(count)?);
    ((1..=count).contains(&number) && count <= MAX_PARTS)
        .then(|| (1..=count).map(|number| format!("{stem}-{number:05}-of-{count:05}.gguf")).collect())
}

/// Where a list of names comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// A local folder may hold an adapter, so weights and settings of any name are taken.
    Folder,
    /// Each file of a repository costs a download, so only those that the engine reads are taken.
    Repository,
}

/// The settings and then the weights of the safetensors model among `names`, if there is one.
pub fn safetensors_model<'a>(names: &[&'a str], origin: Origin) -> Option<Vec<&'a str>> {
    let select =
        |wanted: &dyn Fn(&str) -> bool| names.iter().copied().filter(|name| wanted(name)).collect::<Vec<_>>();
    // Mistral's repositories hold the same weights again, as `consolidated.safetensors`.
    let mut weights = select(&|name| name.starts_with("model") && is_safetensors(name));
    if weights.is_empty() && origin == Origin::Folder {
        weights = select(&|name| is_safetensors(name) && !MODULE_FILES.contains(&name));
    }
    let settings = select(&|name| match origin {
        _ if MODULE_FILES.contains(&name) => true,
        Origin::Folder => [".json", ".jinja", TOKENIZER_MODEL].iter().any(|end| name.ends_with(end)),
        Origin::Repository => SETTINGS.contains(&name),
    });
    (!weights.is_empty()).then(|| [settings, weights].concat())
}

/// The entries of `folder` that may belong to a model, by name.
pub fn list(folder: &Path) -> io::Result<BTreeMap<String, PathBuf>> {
    let mut files = BTreeMap::new();
    for entry in folder.read_dir()? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        // macOS leaves a `._name` beside each file that it copies to another file system.
        if !name.starts_with('.') {
            files.insert(name, entry.path());
        }
    }
    let modules = MODULE_FILES.iter().map(|name| (name.to_string(), folder.join(name)));
    files.extend(modules.filter(|(_, path)| path.is_file()));
    Ok(files)
}
