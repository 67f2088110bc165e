//! `keel show`

use clap::Args;
use serde_json::{Value, json};

use super::client::Client;
use super::manage::text;
use super::{Failure, terminal};

pub(super) const FIELDS: [&str; 5] = ["license", "modelfile", "parameters", "system", "template"];

#[derive(Args)]
pub(super) struct Show {
    /// A stored model's name
    model: String,
    /// Print only its licence
    #[arg(long, group = "only")]
    license: bool,
    /// Print a Modelfile that makes it again
    #[arg(long, group = "only")]
    modelfile: bool,
    /// Print only its parameters
    #[arg(long, group = "only")]
    parameters: bool,
    /// Print only its system message
    #[arg(long, group = "only")]
    system: bool,
    /// Print only its template
    #[arg(long, group = "only")]
    template: bool,
    /// List its metadata and tensors too
    #[arg(short, long)]
    verbose: bool,
}

impl Show {
    pub(super) fn run(self) -> Result<(), Failure> {
        let flags = [self.license, self.modelfile, self.parameters, self.system, self.template];
        let only = FIELDS.into_iter().zip(flags).find_map(|(field, is_set)| is_set.then_some(field));
        show(&Client::connect()?, &self.model, only, self.verbose)
    }
}

pub(super) fn show(client: &Client, model: &str, only: Option<&str>, verbose: bool) -> Result<(), Failure> {
    let card = client.post("/api/show", &json!({ "model": model }))?;
    if let Some(field) = only {
        let text = text(&card[field]);
        return terminal::print(&if field == "template" || text.is_empty() || text.ends_with('\n') {
            text
        } else {
            text + "\n"
        });
    }
    let (details, metadata) = (&card["details"], &card["model_info"]);
    let setting = |key: &str| &metadata[format!("{}.{key}", text(&metadata["general.architecture"]))];
    let facts = [
        ("architecture", &metadata["general.architecture"]),
        ("parameters", &details["parameter_size"]),
        ("context length", setting("context_length")),
        ("embedding length", setting("embedding_length")),
        ("quantization", &details["quantization_level"]),
    ];
    let pair = |name: &str, value: &Value| vec![name.to_string(), text(value)];
    let draft = ["kind", "architecture", "parameters", "quantization"]
        .into_iter()
        .filter_map(|name| Some(pair(name, card["draft"].get(name)?)));
    let items = |field: &str| card[field].as_array().into_iter().flatten();
    let opening = |field: &str| {
        let whole = text(&card[field]);
        let mut lines = whole.lines().map(str::trim).filter(|line| !line.is_empty());
        let first: Vec<_> = lines.by_ref().take(2).collect();
        first.into_iter().chain(lines.next().map(|_| "...")).map(|line| vec![line.to_string()]).collect()
    };
    let parameter = |line: &str| line.splitn(2, ' ').map(|cell| cell.trim().to_string()).collect();
    let tensor = |tensor: &Value| ["name", "type", "shape"].map(|field| text(&tensor[field])).into();
    let sections: [(&str, Vec<Vec<String>>); 8] = [
        ("Model", facts.map(|(name, value)| pair(name, value)).into()),
        ("Draft", draft.collect()),
        ("Capabilities", items("capabilities").map(|name| vec![text(name)]).collect()),
        ("Parameters", text(&card["parameters"]).lines().map(parameter).collect()),
        (
            "Metadata",
            metadata
                .as_object()
                .into_iter()
                .flatten()
                .filter(|_| verbose)
                .map(|(key, value)| pair(key, value))
                .collect(),
        ),
        ("Tensors", items("tensors").filter(|_| verbose).map(tensor).collect()),
        ("System", opening("system")),
        ("License", opening("license")),
    ];
    let mut sections = sections.into_iter().filter(|(_, rows)| !rows.is_empty());
    sections.try_for_each(|(title, rows)| {
        terminal::print(&format!("  {title}\n{}\n", terminal::table("    ", rows)))
    })
}
