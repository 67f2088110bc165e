//! Finds the model that a command-line argument means, and downloads it if need be.

use std::path::{Path, PathBuf};

use clap::Args;
use keel_engine::Source;

use super::Failure;
use super::bars::Bars;
use crate::settings;
use crate::store::{Depth, Entry, HubOptions, Integrity, Name, Pull, StoreError};

/// `--tokenizer`, for each command that reads a model.
#[derive(Args)]
pub(super) struct Supplied {
    /// A tokenizer.json or tokenizer.model, for a model whose own tokenizer is incomplete
    #[arg(long, value_name = "FILE")]
    pub tokenizer: Option<PathBuf>,
}

impl Supplied {
    pub(super) fn apply(&self, source: Source) -> Source {
        self.tokenizer.iter().fold(source, Source::with_tokenizer)
    }
}

pub(super) fn has_weights_extension(path: &Path) -> bool {
    path.extension().is_some_and(|end| end == "gguf" || end == "safetensors")
}

/// The name that `argument` is, or none if it is meant as a path.
pub(super) fn name(argument: &Path) -> Option<Name> {
    let name = Name::parse(argument.to_str()?.trim_end_matches('/'))?;
    // People keep a Modelfile in a folder named after its model. `./` before the name means the folder.
    let is_stored = || settings::store().is_ok_and(|store| !matches!(store.find(&name), Ok(None)));
    let looks_like_a_file = has_weights_extension(argument) || argument.exists() && !is_stored();
    (!looks_like_a_file || name.hub_repository().is_some()).then_some(name)
}

/// The stored model that `argument` names, or none if it is meant as a path.
pub(super) fn stored(argument: &Path) -> Result<Option<Entry>, Failure> {
    let Some(name) = name(argument) else { return Ok(None) };
    if name.hub_repository().is_some() {
        return from_hub(name, HubOptions::default()).map(Some);
    }
    match settings::store()?.find(&name)? {
        Some(entry) => Ok(Some(entry)),
        None => Err(Failure::Other(format!(
            "{} is not found as a file, a folder or a stored model; give a path, or get it with `keel pull`",
            argument.display()
        ))),
    }
}

/// Pulls it, unless it is stored.
pub(super) fn from_hub(name: Name, hub: HubOptions) -> Result<Entry, Failure> {
    let store = settings::store()?;
    if let Some(entry) = store.find(&name)? {
        return Ok(entry);
    }
    let pull = Pull { name, insecure: false, hub, rate: settings::pull_rate()? };
    let mut bars = Bars::default();
    store.pull(&pull, &mut |progress| {
        bars.show(progress);
        Ok(())
    })?;
    Ok(store.find(&pull.name)?.ok_or_else(|| StoreError::Absent(pull.name.to_string()))?)
}

/// The files that `argument` means, and what they must hash to.
pub(super) fn unchecked(argument: &Path) -> Result<(Source, Integrity), Failure> {
    let given = || (argument.into(), Integrity::default());
    Ok(stored(argument)?.map_or_else(given, |entry| (entry.source, entry.integrity)))
}

pub(super) fn source(argument: &Path, depth: Depth) -> Result<Source, Failure> {
    let (source, integrity) = unchecked(argument)?;
    integrity.check(depth)?;
    Ok(source)
}

/// The model with the one that `draft` means to draft for it, if any is given.
pub(super) fn with_draft(model: Source, draft: Option<&Path>) -> Result<Source, Failure> {
    let Some(draft) = draft else { return Ok(model) };
    let source = model.with_draft(unchecked(draft)?.0);
    keel_engine::tools::check_draft(&source)?;
    Ok(source)
}
