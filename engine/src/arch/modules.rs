//! What sentence-transformers does to a model's pooled vector, as its `modules.json` lists.

use serde::Deserialize;

use super::Net;
use crate::error::{Problem, ProblemKind, quoted};
use crate::format::Metadata;
use crate::format::hugging_face::Folder;
use crate::graph::{Activation, Pooling, Value};

const LIST: &str = "modules.json";
const SUPPORTED: &str = "a Transformer, its Pooling, up to two Dense layers and then Normalize";

#[derive(Deserialize)]
struct Module {
    path: String,
    #[serde(rename = "type")]
    class: String,
}

#[derive(Deserialize)]
struct Dense {
    out_features: u16,
    activation_function: Option<String>,
}

impl Net<'_> {
    /// Pools `hidden`, and makes the embedding of that.
    pub(super) fn embedding(&mut self, hidden: Value, pooling: Pooling) -> Result<Value, Problem> {
        let mut vector = self.graph.pool(hidden, pooling);
        if self.checkpoint.is_gguf() {
            for name in ["dense_2", "dense_3"] {
                if self.has(&format!("{name}.weight")) {
                    let [rows, _] = self.measure(name);
                    vector = self.linear(vector, name, rows);
                }
            }
        }
        if let Metadata::HuggingFace(folder) = &self.checkpoint.metadata {
            self.settings.context = self.settings.context.min(longest_text(folder)?.unwrap_or(usize::MAX));
            self.export.key("context_length", self.settings.context as u32);
            refuse_a_default_prompt(folder)?;
            let modules: Vec<Module> = folder.json(LIST)?.unwrap_or_default();
            for (index, Module { path, class }) in modules.iter().enumerate() {
                match (index, last_word(class)) {
                    (0, "Transformer") => {}
                    (1, "Pooling") => drop(settings::<serde_json::Value>(folder, "1_Pooling")?),
                    (2 | 3, "Dense") if *path == format!("{index}_Dense") => {
                        vector = self.dense(vector, index, &settings(folder, path)?)?
                    }
                    (_, "Normalize") if index + 1 == modules.len() => {}
                    _ => {
                        return Err(Problem::unsupported(format!("the module {}", quoted(class)), SUPPORTED)
                            .in_file(LIST));
                    }
                }
            }
        }
        self.settings.embedding_width = Some(self.graph.width(vector));
        Ok(vector)
    }

    fn dense(&mut self, input: Value, index: usize, dense: &Dense) -> Result<Value, Problem> {
        let name = format!("dense_{index}");
        if !self.has(&format!("{name}.weight")) {
            return Err(left_out(&format!("{index}_Dense/model.safetensors")));
        }
        self.export.require(false, "a Dense layer of sentence-transformers");
        let projected = self.linear(input, &name, dense.out_features.max(1).into());
        Ok(match dense.activation_function.as_deref().map_or("Tanh", last_word) {
            "Identity" => projected,
            "Tanh" => self.graph.activate(projected, Activation::SoftCap(1.0)),
            other => {
                return Err(Problem::unsupported(
                    format!("a Dense layer with {}", quoted(other)),
                    "Tanh and Identity",
                ));
            }
        })
    }
}

/// The library would put it before every text.
fn refuse_a_default_prompt(folder: &Folder) -> Result<(), Problem> {
    const FILE: &str = "config_sentence_transformers.json";
    let settings = folder.json::<serde_json::Value>(FILE)?.unwrap_or_default();
    let prompt = settings["default_prompt_name"].as_str().and_then(|name| settings["prompts"][name].as_str());
    prompt.filter(|prompt| !prompt.is_empty()).map_or(Ok(()), |prompt| {
        let remedy = format!("set default_prompt_name to null, and start each text with {}", quoted(prompt));
        Err(Problem::new(ProblemKind::Unsupported, "Keel puts no default prompt before a text", remedy)
            .in_file(FILE))
    })
}

/// In tokens. The library reads no more of a text, and the model was not trained on more.
fn longest_text(folder: &Folder) -> Result<Option<usize>, Problem> {
    let Some(settings) = folder.json::<serde_json::Value>("sentence_bert_config.json")? else {
        return Ok(None);
    };
    let tokenizer = folder.json::<serde_json::Value>("tokenizer_config.json")?.unwrap_or_default();
    let longest = settings["max_seq_length"].as_u64().or(tokenizer["model_max_length"].as_u64());
    Ok(longest.filter(|longest| *longest > 0).and_then(|longest| longest.try_into().ok()))
}

/// Of a Python class's full name.
fn last_word(class: &str) -> &str {
    class.rsplit('.').next().unwrap_or(class)
}

fn settings<T: serde::de::DeserializeOwned>(folder: &Folder, module: &str) -> Result<T, Problem> {
    let file = format!("{module}/config.json");
    folder.json(&file)?.ok_or_else(|| left_out(&file))
}

fn left_out(file: &str) -> Problem {
    let cause = format!("{file} is missing, and without it the embeddings would not be this model's");
    Problem::new(
        ProblemKind::Unreadable,
        cause,
        "pull or create the model again, or copy that file from its repository",
    )
}
