//! `keel prune`

use std::io::{self, IsTerminal};

use clap::Args;
use indicatif::HumanBytes;
use serde::Deserialize;
use serde_json::json;

use super::client::Client;
use super::{Failure, cannot, terminal};
use crate::store::{Unused, UnusedKind};

#[derive(Args)]
pub(super) struct Prune {
    /// Remove them without asking
    #[arg(short, long)]
    yes: bool,
}

impl Prune {
    pub(super) fn run(self) -> Result<(), Failure> {
        let client = Client::connect()?;
        let unused = Vec::<Unused>::deserialize(&client.get("/api/prune")?["unused"]).unwrap_or_default();
        if unused.is_empty() {
            return terminal::print("nothing is unused\n");
        }
        let rows = unused
            .iter()
            .map(|it| vec![it.name.clone(), HumanBytes(it.size).to_string(), described(it.kind).into()]);
        terminal::print(&terminal::table("", rows))?;
        let total = HumanBytes(unused.iter().map(|unused| unused.size).sum());
        if !self.yes && !is_confirmed(&format!("Remove these for good, to free {total}? [y/N]"))? {
            log::info!("nothing was removed; `keel prune --yes` frees {total}");
            return Ok(());
        }
        let names: Vec<_> = unused.into_iter().map(|unused| unused.name).collect();
        let freed =
            client.post("/api/prune", &json!({ "remove": names }))?["freed"].as_u64().unwrap_or_default();
        terminal::print(&format!("freed {}\n", HumanBytes(freed)))
    }
}

fn described(kind: UnusedKind) -> &'static str {
    match kind {
        UnusedKind::ReplacedModel => "a model that was replaced",
        UnusedKind::Blob => "a file that no model names",
        UnusedKind::PartialDownload => "an unfinished download",
    }
}

fn is_confirmed(question: &str) -> Result<bool, Failure> {
    let mut answer = String::new();
    if io::stdin().is_terminal() {
        eprint!("{question} ");
        io::stdin().read_line(&mut answer).map_err(cannot("read standard input"))?;
    }
    Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}
