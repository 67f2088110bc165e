//! The JSON that describes a stored model, in Ollama's form.

use keel_engine::ModelInfo;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

const MANIFEST_TYPE: &str = "application/vnd.docker.distribution.manifest.v2+json";
pub(super) const CONFIG_TYPE: &str = "application/vnd.docker.container.image.v1+json";
/// A GGUF file.
pub(super) const MODEL_TYPE: &str = "application/vnd.ollama.image.model";
/// One file of a Hugging Face folder. Ollama has no such layer, and ignores it.
pub(super) const FILE_TYPE: &str = "application/vnd.keel.image.file";

/// A SHA-256. It holds only hexadecimal digits, and so is safe as a file name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Digest(String);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self::finish(Sha256::new_with_prefix(bytes))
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
        let digits = text.strip_prefix("sha256:").unwrap_or(&text);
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
    pub layers: Vec<Layer>,
}

impl Manifest {
    pub(super) fn new(config: Layer, layers: Vec<Layer>) -> Self {
        Self { schema_version: 2, media_type: MANIFEST_TYPE.into(), config, layers }
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Layer {
    pub media_type: String,
    pub digest: Digest,
    pub size: u64,
    /// The file's name in the folder that it came from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

/// What a list of models says of each, kept so that listing opens no weights.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Config {
    pub model_format: String,
    pub model_family: String,
    /// The count of parameters, such as `8.0B`.
    pub model_type: String,
    /// The quantisation.
    pub file_type: String,
}

impl Config {
    pub fn of(info: &ModelInfo) -> Self {
        let count = info.parameters as f64;
        Self {
            model_format: info.format.clone(),
            model_family: info.architecture.clone(),
            model_type: match info.parameters {
                1_000_000_000.. => format!("{:.1}B", count / 1e9),
                1_000_000.. => format!("{:.2}M", count / 1e6),
                _ => format!("{:.0}K", count / 1e3),
            },
            file_type: info.quantization.clone(),
        }
    }
}
