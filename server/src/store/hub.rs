//! Downloads `hf.co/OWNER/REPO[:QUANT]` from Hugging Face, or from the mirror that `HF_ENDPOINT` names.

use std::num::NonZeroU64;

use keel_engine::tools::model_files::{self, Origin};
use reqwest::blocking::Response;
use reqwest::header::HeaderMap;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::download::Download;
use super::manifest::{Kind, Layer};
use super::remote::{Remote, refusal};
use super::{Config, Digest, Name, Progress, Report, Store, StoreError, retry};
use crate::environment::variable;
use crate::http::causes;

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
/// For a repository of GGUF files, when the name has no tag.
const PREFERRED: [&str; 3] = ["Q4_K_M", "Q4_0", "Q8_0"];

struct Hub(Remote);

#[derive(Debug, Default, Deserialize)]
struct Listed {
    path: String,
    #[serde(default, rename = "type")]
    kind: String,
    /// Git's hash of the file.
    #[serde(default)]
    oid: String,
    #[serde(default)]
    size: u64,
    lfs: Option<Large>,
}

#[derive(Debug, Deserialize)]
struct Large {
    oid: Digest,
}

pub(super) fn pull(
    store: &Store,
    name: &Name,
    repository: &str,
    quantization: Option<&str>,
    rate: Option<NonZeroU64>,
    report: Report<'_>,
) -> Result<(), StoreError> {
    let failed = |cause: String| StoreError::Download { what: name.to_string(), cause };
    let remote = Remote::named_by("HF_ENDPOINT", DEFAULT_ENDPOINT).map_err(failed)?;
    let hub = Hub(variable("HF_TOKEN")
        .map_or(Ok(remote.clone()), |token| remote.with("Bearer", &token))
        .map_err(failed)?);
    let listing = hub.list(repository, quantization).map_err(failed)?;

    let mut layers = Vec::new();
    for file in choose(&listing, quantization).map_err(failed)? {
        let path = format!("{repository}/resolve/main/{}", file.path);
        let download = Download {
            label: &file.path,
            size: file.size,
            digest: file.lfs.as_ref().map(|large| &large.oid),
            git_oid: file.git_oid(),
            identity: &format!("{path} {} {}", file.oid, file.size),
            rate,
            request: &|headers| hub.get(&path, headers),
        };
        let kind = if model_files::is_gguf(&file.path) { Kind::Model } else { Kind::File };
        let layer = Layer::new(kind, download.run(store, report)?, file.size);
        layers.push(Layer { name: Some(file.path.clone()), ..layer });
    }
    report(Progress::status("verifying sha256 digest"))?;
    store.publish(name, layers, Config::default(), report)
}

impl Listed {
    /// None for a file in LFS, where the hash is its pointer's, and from a mirror that gives no SHA-1.
    fn git_oid(&self) -> Option<[u8; 20]> {
        hex::FromHex::from_hex(&self.oid).ok().filter(|_| self.lfs.is_none())
    }
}

impl Hub {
    /// The files at the top, and in the folders that hold sentence-transformers' modules or the parts of a large GGUF.
    fn list(&self, repository: &str, quantization: Option<&str>) -> Result<Vec<Listed>, String> {
        let tree = format!("api/models/{repository}/tree/main");
        let top: Vec<Listed> = self.json(&tree)?;
        let (folders, mut files): (Vec<_>, Vec<_>) =
            top.into_iter().partition(|entry| entry.kind == "directory");
        let tags = quantization.as_ref().map_or(&PREFERRED[..], std::slice::from_ref);
        for Listed { path, .. } in folders {
            if model_files::is_module(&path) || tags.iter().any(|tag| is_named_for(&path, tag)) {
                files.extend(self.json::<Vec<Listed>>(&format!("{tree}/{path}"))?);
            }
        }
        Ok(files)
    }

    fn get(&self, path: &str, headers: HeaderMap) -> Result<Response, String> {
        self.0.get(self.0.url(path.split('/')), &headers)
    }

    fn json<T: DeserializeOwned>(&self, path: &str) -> Result<T, String> {
        let unreachable = |cause| format!("{cause}; check the network, or HF_ENDPOINT");
        let response = retry::request(|| self.get(path, HeaderMap::new())).map_err(unreachable)?;
        if !response.status().is_success() {
            return Err(refusal(response.status()));
        }
        response.json().map_err(|error| unreachable(causes(&error)))
    }
}

/// The files that make one model: a GGUF of the quantisation asked for, or else the safetensors.
fn choose<'a>(listing: &'a [Listed], quantization: Option<&str>) -> Result<Vec<&'a Listed>, String> {
    let paths: Vec<&str> = listing.iter().map(|file| file.path.as_str()).collect();
    if let Some(chosen) =
        model_files::safetensors_model(&paths, Origin::Repository).filter(|_| quantization.is_none())
    {
        return Ok(chosen
            .into_iter()
            .filter_map(|path| listing.iter().find(|file| file.path == path))
            .collect());
    }

    let ggufs: Vec<&str> = paths.into_iter().filter(|path| model_files::is_gguf_model(path)).collect();
    let of = |tag: &str| ggufs.iter().copied().find(|path| is_named_for(path, tag));
    let found = match quantization {
        Some(quantization) => of(quantization),
        None => PREFERRED.into_iter().find_map(of).or(ggufs.first().copied()),
    };
    let parts = |found| listing.iter().filter(|file| model_files::are_one_gguf(&file.path, found)).collect();
    found.map(parts).ok_or_else(|| match (quantization, &ggufs[..]) {
        (None, _) => "the repository has no GGUF or safetensors weights".into(),
        (Some(_), []) => "the repository has no GGUF files; leave the tag off to use its safetensors".into(),
        (Some(tag), _) => format!("no file is named for {tag}; the repository has {ggufs:?}"),
    })
}

fn is_named_for(path: &str, tag: &str) -> bool {
    path.eq_ignore_ascii_case(tag) || path.split(['-', '.', '/']).any(|word| word.eq_ignore_ascii_case(tag))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(paths: &str, quantization: Option<&str>) -> Result<String, String> {
        let listing: Vec<_> =
            paths.split(' ').map(|path| Listed { path: path.into(), ..Listed::default() }).collect();
        Ok(choose(&listing, quantization)?.iter().map(|file| file.path.clone()).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn a_tag_picks_its_gguf() {
        let files = "m-BF16.gguf mmproj-m-F16.gguf m-F16.gguf m.Q4_K.gguf m.q4_k_m.gguf README.md";
        assert_eq!(chosen(files, None).unwrap(), "m.q4_k_m.gguf");
        assert_eq!(chosen(files, Some("f16")).unwrap(), "m-F16.gguf");
        assert_eq!(chosen(files, Some("Q4_K")).unwrap(), "m.Q4_K.gguf");
        assert!(chosen(files, Some("Q8_0")).unwrap_err().contains("m-BF16.gguf"));
    }

    #[test]
    fn every_part_of_a_split_gguf_is_taken() {
        let parts = "Q8_0/m-00001-of-00002.gguf Q8_0/m-00002-of-00002.gguf";
        let files = format!("m-Q4_0.gguf F16/m-00001-of-00002.gguf {parts}");
        assert_eq!(chosen(&files, Some("Q8_0")).unwrap(), parts);
    }

    #[test]
    fn only_what_is_needed_of_a_safetensors_repository_is_taken() {
        let files = "consolidated.safetensors model.safetensors pytorch_model.bin config.json m-Q4_0.gguf";
        assert_eq!(chosen(files, None).unwrap(), "config.json model.safetensors");
        assert!(chosen("pytorch_model.bin", None).unwrap_err().contains("no GGUF or safetensors"));
    }
}
