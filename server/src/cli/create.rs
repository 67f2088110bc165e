//! `keel create`

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use axum::body::Body;
use axum::http::{Method, StatusCode};
use clap::Args;
use keel_engine::tools::model_files::{self, Origin, TOKENIZER_JSON, is_gguf, is_safetensors, part_stem};
use serde_json::json;
use tokio_util::io::ReaderStream;

use super::bars::Bars;
use super::client::Client;
use super::{Failure, cannot, resolve};
use crate::modelfile::Modelfile;
use crate::store::{Digest, Name, Progress};

const MAX_MODELFILE_BYTES: u64 = 16 << 20;

/// Files, by the names that they have in their model.
type Files = BTreeMap<String, PathBuf>;

#[derive(Args)]
pub(super) struct Create {
    /// The new model's name
    model: String,
    /// The Modelfile [default: Modelfile, or without one the weights in this folder]
    #[arg(short, long, value_name = "FILE")]
    file: Option<PathBuf>,
    /// Quantise the weights to F16, Q8_0, Q4_0 or Q4_K_M
    #[arg(short, long, value_name = "FORMAT")]
    quantize: Option<keel_engine::Quantization>,
    #[command(flatten)]
    supplied: resolve::Supplied,
}

impl Create {
    pub(super) fn run(self) -> Result<(), Failure> {
        Name::parse(&self.model)
            .ok_or_else(|| Failure::Other(format!("invalid model name {:?}", self.model)))?;
        let (modelfile, folder) = self.modelfile()?;
        modelfile.warnings.iter().for_each(|warning| log::warn!("warning: {warning}"));
        let mut from = None;
        let mut files = Files::new();
        for source in &modelfile.from {
            match files_of(source, &folder)? {
                Some(own) => files.extend(own),
                None => from = Some(source),
            }
        }
        let draft_files =
            modelfile.draft.as_ref().map(|draft| files_of(draft, &folder)).transpose()?.flatten();
        if let Some(tokenizer) = &self.supplied.tokenizer {
            let path = if tokenizer.is_dir() { tokenizer.join(TOKENIZER_JSON) } else { tokenizer.clone() };
            files.insert(TOKENIZER_JSON.into(), path);
        }
        if let Some(from) = from.filter(|_| !files.is_empty()) {
            return Err(Failure::Other(format!(
                "FROM {from} names a whole model, which --tokenizer or another FROM cannot add to; give its files instead"
            )));
        }
        let adapters =
            modelfile.adapter.as_ref().map(|adapter| gather(&locate(adapter, &folder)?)).transpose()?;

        let client = Client::connect()?;
        let mut bars = Bars::default();
        let recipe = &modelfile.recipe;
        let fields = json!({
            "model": self.model,
            "from": from,
            "files": upload(&client, files, &mut bars)?,
            "adapters": upload(&client, adapters.unwrap_or_default(), &mut bars)?,
            "draft_from": modelfile.draft.as_ref().filter(|_| draft_files.is_none()),
            "draft_files": upload(&client, draft_files.unwrap_or_default(), &mut bars)?,
            "template": recipe.template,
            "system": recipe.system,
            "parameters": recipe.parameters,
            "messages": recipe.messages,
            // A Modelfile's messages are examples that were written to be served.
            "private": false,
            "license": recipe.licenses,
            "renderer": modelfile.renderer,
            "parser": modelfile.parser,
            "requires": modelfile.requires,
            "quantize": self.quantize.map(|format| format.to_string()),
        });
        bars.follow(&client, "/api/create", &fields)
    }

    /// The Modelfile, and the folder that its paths start from.
    fn modelfile(&self) -> Result<(Modelfile, PathBuf), Failure> {
        // Notepad adds the extension unasked.
        let usual =
            || ["Modelfile", "Modelfile.txt"].map(PathBuf::from).into_iter().find(|path| path.is_file());
        let Some(path) = self.file.clone().or_else(usual) else {
            return Ok((Modelfile { from: vec![".".into()], ..Modelfile::default() }, PathBuf::new()));
        };
        let failed = |cause: &dyn std::fmt::Display| Failure::Other(format!("{}: {cause}", path.display()));
        if path.metadata().is_ok_and(|file| file.len() > MAX_MODELFILE_BYTES)
            || resolve::has_weights_extension(&path)
        {
            return Err(failed(&"this is not a Modelfile; name the weights in one, after FROM"));
        }
        let bytes = std::fs::read(&path).map_err(cannot(format!("read {}", path.display())))?;
        Ok((Modelfile::parse(&bytes).map_err(|error| failed(&error))?, path.parent().unwrap_or(&path).into()))
    }
}

/// None if it is the name of a model, and no path.
fn files_of(written: &str, folder: &Path) -> Result<Option<Files>, Failure> {
    match locate(written, folder) {
        Ok(path) => gather(&path).map(Some),
        Err(_) if Name::parse(written).is_some() && !resolve::has_weights_extension(written.as_ref()) => {
            Ok(None)
        }
        Err(absent) => Err(absent),
    }
}

/// A Modelfile from Windows may have backslashes.
fn locate(written: &str, folder: &Path) -> Result<PathBuf, Failure> {
    let resolved = |text: String| match (text.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => folder.join(text),
    };
    let paths = [written.to_string(), written.replace('\\', "/")].map(resolved);
    let absent =
        format!("{} is not found; paths in a Modelfile start from its own folder", paths[0].display());
    paths.into_iter().find(|path| path.exists()).ok_or(Failure::Other(absent))
}

/// The files of the model at `path`: a folder's safetensors and settings, else its GGUFs, or a GGUF's parts.
fn gather(path: &Path) -> Result<Files, Failure> {
    let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    if path.is_file() && !is_safetensors(&name) && part_stem(&name).is_none() {
        return Ok([(name, path.into())].into());
    }
    let whole = std::path::absolute(path).map_err(cannot(format!("read {}", path.display())))?;
    let folder = if path.is_dir() { &whole } else { whole.parent().unwrap_or(&whole) };
    let mut listed = model_files::list(folder).map_err(cannot(format!("read {}", folder.display())))?;
    listed.retain(|_, path| path.is_file());

    let names: Vec<&str> = listed.keys().map(String::as_str).collect();
    let chosen = model_files::safetensors_model(&names, Origin::Folder).filter(|_| !is_gguf(&name));
    let chosen = chosen.unwrap_or_else(|| {
        let belongs = |file: &&str| is_gguf(file) && (path.is_dir() || part_stem(file) == part_stem(&name));
        names.into_iter().filter(belongs).collect()
    });
    let files: Files = chosen.into_iter().map(|name| (name.into(), listed[name].clone())).collect();
    if files.is_empty() {
        let remedy = "write a Modelfile whose FROM names them, and save PyTorch weights as safetensors";
        return Err(Failure::Other(format!(
            "{} has no GGUF or safetensors weights; {remedy}",
            folder.display()
        )));
    }
    Ok(files)
}

fn upload(client: &Client, files: Files, bars: &mut Bars) -> Result<BTreeMap<String, Digest>, Failure> {
    let mut digests = BTreeMap::new();
    for (name, path) in files {
        let open = || File::open(&path).map_err(cannot(format!("read {}", path.display())));
        let file = open()?;
        let mut read = 0;
        let total = file.metadata().ok().map(|file| file.len());
        let hashed = Digest::of_stream(file, |bytes| {
            read += bytes.len() as u64;
            bars.show(Progress {
                total,
                completed: Some(read),
                ..Progress::status(format!("reading {name}"))
            });
            Ok(())
        });
        let digest = hashed.map_err(cannot(format!("read {}", path.display())))?;
        let route = format!("/api/blobs/sha256:{}", digest.hex());
        match client.send(Method::HEAD, &route, Body::empty()) {
            Err(Failure::Refused { status: StatusCode::NOT_FOUND, .. }) => {
                bars.show(Progress::status(format!("copying {name}")));
                let pieces = ReaderStream::with_capacity(tokio::fs::File::from_std(open()?), 1 << 20);
                client.send(Method::POST, &route, Body::from_stream(pieces))?
            }
            present => present?,
        };
        digests.insert(name, digest);
    }
    Ok(digests)
}
