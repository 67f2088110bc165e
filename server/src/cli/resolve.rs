//! Finds the model that a command-line argument means, and downloads it if need be.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use clap::Args;
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use keel_engine::Source;

use super::Failure;
use super::terminal::harmless;
use crate::settings;
use crate::store::{Entry, Hub, Name, Progress, Store};

const BAR: &str = "{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}";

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

/// The stored model that `argument` names, or none if it is meant as a path.
pub(super) fn stored(argument: &Path) -> Result<Option<Entry>, Failure> {
    let looks_like_a_file =
        argument.exists() || argument.extension().is_some_and(|end| end == "gguf" || end == "safetensors");
    let name = argument.to_str().and_then(|text| Name::parse(text.trim_end_matches('/')));
    let Some(name) = name.filter(|name| !looks_like_a_file || name.hub_repository().is_some()) else {
        return Ok(None);
    };
    let store = Store::new(&settings::home()?);
    match store.find(&name)? {
        Some(entry) => Ok(Some(entry)),
        None if name.hub_repository().is_some() => download(&store, &name).map(Some),
        None => Err(Failure::Other(format!(
            "{} is not found as a file, a folder or a stored model; give a path, or hf.co/OWNER/REPO to download one",
            argument.display()
        ))),
    }
}

pub(super) fn source(argument: &Path) -> Result<Source, Failure> {
    Ok(stored(argument)?.map_or_else(|| argument.into(), |entry| entry.source))
}

fn download(store: &Store, name: &Name) -> Result<Entry, Failure> {
    let style = ProgressStyle::with_template(BAR).expect("the template is valid");
    let (bar, mut current) = (ProgressBar::no_length().with_style(style), String::new());
    let mut show = |Progress { file, completed, total }: Progress<'_>| {
        if file != current {
            file.clone_into(&mut current);
            bar.set_message(harmless(file));
            bar.set_length(total);
            bar.set_position(completed);
            bar.reset_eta();
            // The bar draws only on a terminal.
            if !std::io::stderr().is_terminal() {
                log::info!("downloading {file} ({})", HumanBytes(total));
            }
        }
        bar.set_position(completed);
    };
    let pulled = Hub::from_environment()?.pull(store, name, &mut show);
    bar.finish_and_clear();
    Ok(pulled?)
}
