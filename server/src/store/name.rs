//! A model's name: `[host/][namespace/]model[:tag]`. No valid name can leave the store's folder.

use std::fmt;

use sha2::{Digest, Sha256};

use super::folder;

const DEFAULT_HOST: &str = "registry.ollama.ai";
const DEFAULT_NAMESPACE: &str = "library";
const DEFAULT_TAG: &str = "latest";
const HUB_HOST: &str = "hf.co";
const MAX_PART_BYTES: usize = 96;

#[derive(Clone, Debug)]
pub struct Name {
    host: String,
    namespace: String,
    model: String,
    tag: String,
}

impl Name {
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.strip_prefix("https://").or(text.strip_prefix("http://")).unwrap_or(text);
        let text = text.strip_suffix(":local").filter(|rest| rest.contains(':')).unwrap_or(text);
        let (folders, last) =
            text.rsplit_once('/').map_or((None, text), |(folders, last)| (Some(folders), last));
        let (model, tag) = last.split_once(':').unwrap_or((last, DEFAULT_TAG));
        let (host, namespace) = match folders {
            Some(folders) => folders.split_once('/').unwrap_or((DEFAULT_HOST, folders)),
            None => (DEFAULT_HOST, DEFAULT_NAMESPACE),
        };
        Self::from_parts([
            if host.eq_ignore_ascii_case("huggingface.co") { HUB_HOST } else { host },
            namespace,
            model,
            tag,
        ])
    }

    pub(super) fn from_parts([host, namespace, model, tag]: [&str; 4]) -> Option<Self> {
        let valid = |part: &str, marks: &str, longest: usize| {
            let is_word = |character: char| character.is_ascii_alphanumeric() || character == '_';
            part.starts_with(is_word)
                && part.len() <= longest
                && part.chars().all(|character| is_word(character) || marks.contains(character))
        };
        let is_valid = valid(host, "-.:", folder::MAX_BYTES)
            && valid(namespace, if host == HUB_HOST { "-." } else { "-" }, MAX_PART_BYTES)
            && [model, tag].iter().all(|part| valid(part, "-.", MAX_PART_BYTES));
        (is_valid && folder::spell(host, folder::HERE).len() <= folder::MAX_BYTES).then(|| Self {
            host: host.into(),
            namespace: namespace.into(),
            model: model.into(),
            tag: tag.into(),
        })
    }

    /// The nearest valid name to a file's.
    pub fn from_stem(stem: &str) -> Self {
        let kept = |character: char| character.is_ascii_alphanumeric() || "-._".contains(character);
        let model = stem.replace(|character| !kept(character), "-");
        let model: String = model.trim_matches(['-', '.']).chars().take(MAX_PART_BYTES).collect();
        Self {
            host: DEFAULT_HOST.into(),
            namespace: DEFAULT_NAMESPACE.into(),
            model: if model.is_empty() { "model".into() } else { model },
            tag: DEFAULT_TAG.into(),
        }
    }

    /// The same model, with a tag that stands for the file at `path` in its repository.
    pub fn tagged_for(&self, path: &str) -> Self {
        let [host, namespace, model, _] = self.parts();
        Self::from_parts([host, namespace, model, path]).unwrap_or_else(|| {
            let ending = format!("-{}", hex::encode(&Sha256::digest(path)[..4]));
            Self { tag: Self::from_stem(path).model, ..self.clone() }.ending_in(&ending)
        })
    }

    /// The same model, with `ending` after its tag.
    pub(super) fn ending_in(&self, ending: &str) -> Self {
        let start = &self.tag[..self.tag.len().min(MAX_PART_BYTES - ending.len())];
        Self { tag: [start, ending].concat(), ..self.clone() }
    }

    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    pub(super) fn is_in_default_registry(&self) -> bool {
        self.host.eq_ignore_ascii_case(DEFAULT_HOST)
    }

    /// The name with every part, as Ollama writes it in some errors.
    pub fn in_full(&self) -> String {
        format!("{}:{}", self.parts()[..3].join("/"), self.tag)
    }

    pub(super) fn parts(&self) -> [&str; 4] {
        [&self.host, &self.namespace, &self.model, &self.tag]
    }

    /// `OWNER/REPO` and the quantisation asked for, if this names a Hugging Face repository.
    pub fn hub_repository(&self) -> Option<(String, Option<&str>)> {
        let quantization = Some(self.tag.as_str()).filter(|tag| *tag != DEFAULT_TAG);
        self.host
            .eq_ignore_ascii_case(HUB_HOST)
            .then(|| (format!("{}/{}", self.namespace, self.model), quantization))
    }
}

/// Names that differ only in case are the same.
impl PartialEq for Name {
    fn eq(&self, other: &Self) -> bool {
        self.parts().iter().zip(other.parts()).all(|(own, other)| own.eq_ignore_ascii_case(other))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let skipped = match self.parts() {
            [DEFAULT_HOST, DEFAULT_NAMESPACE, ..] => 2,
            [DEFAULT_HOST, ..] => 1,
            _ => 0,
        };
        write!(out, "{}:{}", self.parts()[skipped..3].join("/"), self.tag)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn defaults_are_filled_in_and_left_out_again() {
        let shown = |text| Name::parse(text).unwrap().to_string();
        assert_eq!(shown("registry.ollama.ai/library/llama3.2"), "llama3.2:latest");
        assert_eq!(shown("me/tuned:Q4_0"), "me/tuned:Q4_0");
        assert_eq!(shown("localhost:5000/me/tuned"), "localhost:5000/me/tuned:latest");
        assert_eq!(shown("https://huggingface.co/a.b/c"), "hf.co/a.b/c:latest");
        assert_eq!(Name::parse("ABC"), Name::parse("abc:latest"));
    }

    #[test]
    fn no_name_is_a_path() {
        for text in
            ["", "..", "../a", "a/../b", "/etc/passwd", "a/b/c/d", "a:", "a:..", "a\\b", "a@sha256:0", "a b"]
        {
            assert_eq!(Name::parse(text), None, "{text}");
        }
        assert_eq!(Name::from_stem("..my model (1)").to_string(), "my-model--1:latest");
        assert_eq!(Name::from_stem("模型").to_string(), "model:latest");
    }
}
