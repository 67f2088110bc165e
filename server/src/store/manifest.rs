//! The JSON that describes a stored model, in Ollama's form.

use std::io::{self, Read};

use keel_engine::ModelInfo;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

pub(super) const MANIFEST_TYPE: &str = "application/vnd.docker.distribution.manifest.v2+json";
/// Where a kind has two types, the first is written.
const MEDIA_TYPES: [(Kind, &str); 13] = [
    (Kind::Config, "application/vnd.docker.container.image.v1+json"),
    (Kind::Model, "application/vnd.ollama.image.model"),
    (Kind::File, "application/vnd.keel.image.file"),
    (Kind::Projector, "application/vnd.ollama.image.projector"),
    (Kind::Adapter, "application/vnd.ollama.image.adapter"),
    (Kind::Draft, "application/vnd.ollama.image.draft"),
    (Kind::DraftFile, "application/vnd.keel.image.draft-file"),
    (Kind::Template, "application/vnd.ollama.image.template"),
    (Kind::Template, "application/vnd.ollama.image.prompt"),
    (Kind::System, "application/vnd.ollama.image.system"),
    (Kind::License, "application/vnd.ollama.image.license"),
    (Kind::Parameters, "application/vnd.ollama.image.params"),
    (Kind::Messages, "application/vnd.ollama.image.messages"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Config,
    /// A GGUF file.
    Model,
    /// One file of a Hugging Face folder. Ollama has no such layer, and ignores it.
    File,
    /// A GGUF that holds the image encoder.
    Projector,
    Adapter,
    /// A draft model, as a GGUF or as the files of a folder.
    Draft,
    DraftFile,
    Template,
    System,
    License,
    Parameters,
    Messages,
}

/// A SHA-256. It holds only hexadecimal digits, and so is safe as a file name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Digest(String);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self::finish(Sha256::new_with_prefix(bytes))
    }

    /// The digest of all that `reader` holds, which is passed to `each` on the way.
    pub fn of_stream(
        mut reader: impl Read,
        mut each: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<Self> {
        let mut hasher = Sha256::new();
        let mut buffer = vec![0; 1 << 18];
        loop {
            match reader.read(&mut buffer)? {
                0 => return Ok(Self::finish(hasher)),
                count => each(&buffer[..count]).map(|()| hasher.update(&buffer[..count]))?,
            }
        }
    }

    pub(super) fn finish(hasher: Sha256) -> Self {
        Self(hex::encode(hasher.finalize()))
    }

    pub fn hex(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Digest {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let digits = text.strip_prefix("sha256:").or(text.strip_prefix("sha256-")).unwrap_or(&text);
        let is_valid = digits.len() == 64 && digits.bytes().all(|digit| digit.is_ascii_hexdigit());
        is_valid.then(|| Self(digits.to_ascii_lowercase())).ok_or("a digest is not a SHA-256")
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        format!("sha256:{}", digest.0)
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Manifest {
    schema_version: u32,
    #[serde(default)]
    media_type: String,
    pub config: Layer,
    #[serde(deserialize_with = "null_as_empty")]
    pub layers: Vec<Layer>,
}

impl Manifest {
    pub(super) fn new(config: Layer, layers: Vec<Layer>) -> Self {
        Self { schema_version: 2, media_type: MANIFEST_TYPE.into(), config, layers }
    }

    pub(super) fn blobs(&self) -> impl Iterator<Item = &Layer> {
        self.layers.iter().chain([&self.config])
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Layer {
    pub(super) media_type: String,
    pub digest: Digest,
    pub size: u64,
    /// The file's name in the folder that it came from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The model that it was inherited from. Ollama's registry puts a path here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
}

impl Layer {
    pub(super) fn new(kind: Kind, digest: Digest, size: u64) -> Self {
        let media_type = MEDIA_TYPES.iter().find(|known| known.0 == kind).map_or("", |known| known.1);
        Self { media_type: media_type.into(), digest, size, name: None, from: None }
    }

    pub(super) fn kind(&self) -> Option<Kind> {
        MEDIA_TYPES.iter().find(|known| known.1 == self.media_type).map(|known| known.0)
    }

    pub(super) fn is(&self, kind: Kind) -> bool {
        self.kind() == Some(kind)
    }

    /// The name that it would have in the model's folder, if it holds weights.
    pub(super) fn file_name(&self) -> String {
        if self.is(Kind::Projector) {
            "mmproj.gguf".into()
        } else {
            self.name.clone().unwrap_or("model.gguf".into())
        }
    }

    pub(super) fn holds_weights(&self) -> bool {
        self.is(Kind::Model) || self.is(Kind::File) || self.is(Kind::Projector)
    }

    pub(super) fn is_of_draft(&self) -> bool {
        self.is(Kind::Draft) || self.is(Kind::DraftFile)
    }

    /// The same blob as a part of a draft model, if it holds a model's text weights.
    pub(super) fn into_draft(self) -> Option<Self> {
        let kind = [(Kind::Model, Kind::Draft), (Kind::File, Kind::DraftFile)]
            .into_iter()
            .find(|(own, _)| self.is(*own))?
            .1;
        Some(Self { name: self.name, from: self.from, ..Self::new(kind, self.digest, self.size) })
    }

    pub(super) fn parent(&self) -> Option<&str> {
        self.from.as_deref().filter(|from| super::Name::parse(from).is_some())
    }
}

/// Go writes an empty list as null.
fn null_as_empty<'de, D: serde::Deserializer<'de>, T: Deserialize<'de>>(list: D) -> Result<Vec<T>, D::Error> {
    Ok(Option::deserialize(list)?.unwrap_or_default())
}

/// What a list of models says of each, kept so that listing opens no weights.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Config {
    pub model_format: String,
    pub model_family: String,
    #[serde(deserialize_with = "null_as_empty")]
    pub model_families: Vec<String>,
    /// The count of parameters, such as `8.0B`.
    pub model_type: String,
    /// The quantisation.
    pub file_type: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub renderer: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub parser: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub requires: String,
}

impl Config {
    #[must_use]
    pub fn describing(&self, info: &ModelInfo) -> Self {
        let count = info.parameters as f64;
        Self {
            model_format: info.format.clone(),
            model_family: info.architecture.clone(),
            model_families: vec![info.architecture.clone()],
            model_type: match info.parameters {
                1_000_000_000.. => format!("{:.1}B", count / 1e9),
                1_000_000.. => format!("{:.2}M", count / 1e6),
                _ => format!("{:.0}K", count / 1e3),
            },
            file_type: info.quantization.clone(),
            ..self.clone()
        }
    }
}
