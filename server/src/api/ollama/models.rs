//! The routes that list and describe models.

use std::time::SystemTime;

use axum::Json;
use axum::extract::State;
use keel_engine::Task;
use keel_engine::tools::ModelCard;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::body::Body;
use crate::api::error::ApiError;
use crate::api::{Shared, wire};
use crate::http::OLLAMA_VERSION;
use crate::modelfile;
use crate::pool::Loaded;
use crate::store::Entry;

/// Editors learn that a model fills in before a suffix by searching its template for that field.
const INFILL_NOTE: &str = "{#- Keel writes .Prompt and .Suffix with the vocabulary's own tokens. -#}\n";

pub(in crate::api) async fn version() -> Json<Value> {
    Json(json!({ "version": OLLAMA_VERSION, "keel_version": env!("CARGO_PKG_VERSION") }))
}

pub(in crate::api) async fn status() -> Json<Value> {
    Json(json!({ "cloud": { "disabled": true, "source": "config" } }))
}

pub(in crate::api) async fn tags(State(server): Shared) -> Result<Json<Value>, ApiError> {
    let listed = |entry: &Entry| {
        let mut model = describe(entry);
        model["modified_at"] = timestamp(entry.modified);
        model
    };
    let entries = server.blocking(|server| Ok(server.catalog.list())).await?;
    Ok(Json(json!({ "models": entries.iter().map(listed).collect::<Value>() })))
}

pub(in crate::api) async fn running(State(server): Shared) -> Json<Value> {
    let listed = |Loaded { entry, model, expires, .. }: &Loaded| {
        let mut listed = describe(entry);
        let device = model.device();
        listed["expires_at"] = timestamp(*expires);
        let bytes_on = |is_gpu: bool| -> u64 {
            device
                .placement
                .iter()
                .chain(&device.image_encoder)
                // A draft on the CPU would make the model itself seem to have spilled there.
                .chain(
                    device
                        .draft
                        .iter()
                        .flat_map(|draft| &draft.placement)
                        .filter(|part| part.is_gpu == device.is_gpu),
                )
                .filter(|part| part.is_gpu == is_gpu)
                .map(|part| part.memory.total())
                .sum()
        };
        listed["size"] = (bytes_on(true) + bytes_on(false)).into();
        listed["size_vram"] = if device.is_working { bytes_on(true) } else { 0 }.into();
        listed["context_length"] = model.context().into();
        listed["device"] = json!(device);
        listed
    };
    Json(json!({ "models": server.pool.loaded().iter().map(listed).collect::<Value>() }))
}

pub(in crate::api) async fn show(State(server): Shared, body: Body) -> Result<Json<Value>, ApiError> {
    #[derive(Deserialize)]
    struct Fields {
        #[serde(default)]
        verbose: bool,
    }
    let Fields { verbose } = body.fields()?;
    let entry = server.entry(&super::manage::model(&body)?).await?;
    let _permit = server.acquire_permit()?;
    server.blocking(move |_| card(&entry, verbose).map(Json)).await
}

fn card(entry: &Entry, verbose: bool) -> Result<Value, ApiError> {
    let recipe = &entry.recipe;
    // A model that names an unknown format is still shown, since its Modelfile is what must be mended.
    let given = match recipe.chat_format(&entry.config) {
        Err(keel_engine::Error::Invalid(_)) => None,
        given => given?,
    };
    let mut card = ModelCard::read(entry.source.clone(), given.as_ref(), verbose)?;
    card.metadata.retain(|key, _| key != "general.name" && key != "tokenizer.chat_template");
    card.metadata.insert("general.parameter_count".into(), card.info.parameters.into());
    card.metadata.sort_keys();

    let features = card.features;
    let template = if recipe.uses_template(&entry.config) {
        recipe.template.clone()
    } else {
        let own = card.template.as_deref().filter(|_| entry.config.renderer.is_empty());
        format!("{}{}", if features.infill { INFILL_NOTE } else { "" }, own.unwrap_or("{{ .Prompt }}"))
    };
    let capabilities = match card.info.task {
        Task::Embed => vec![("embedding", true)],
        Task::Rerank => vec![("rerank", true)],
        _ => vec![
            ("completion", true),
            ("vision", features.vision),
            ("tools", features.tools),
            ("insert", features.infill),
            ("thinking", features.thinking),
        ],
    };
    let tensor = |(name, format, shape): &(String, String, Vec<usize>)| json!({ "name": name, "type": format, "shape": shape.iter().rev().collect::<Vec<_>>() });
    let mut reply = json!({
        "modelfile": modelfile::write(entry),
        "template": template,
        "details": details(entry),
        "model_info": card.metadata,
        "tensors": card.tensors.iter().map(tensor).collect::<Value>(),
        "capabilities": capabilities.iter().filter(|(_, has)| *has).map(|(name, _)| *name).collect::<Value>(),
        "modified_at": timestamp(entry.modified),
    });
    // As in Ollama, lists leave it empty.
    reply["details"]["parent_model"] = entry.parent.as_str().into();
    wire::set(&mut reply, "draft", json!(card.draft));
    let parameters =
        modelfile::each_parameter(&recipe.parameters).map(|(name, value)| format!("{name:30} {value}"));
    wire::set(&mut reply, "parameters", parameters.collect::<Vec<_>>().join("\n"));
    wire::set(&mut reply, "system", recipe.system.as_str());
    wire::set(&mut reply, "license", recipe.licenses.join("\n"));
    wire::set(&mut reply, "messages", json!(recipe.messages));
    wire::set(&mut reply, "renderer", entry.config.renderer.as_str());
    wire::set(&mut reply, "parser", entry.config.parser.as_str());
    wire::set(&mut reply, "requires", entry.config.requires.as_str());
    Ok(reply)
}

fn describe(entry: &Entry) -> Value {
    let name = entry.name.to_string();
    json!({ "name": name, "model": name, "size": entry.size, "digest": entry.digest.hex(), "details": details(entry) })
}

fn details(Entry { config, .. }: &Entry) -> Value {
    let families = if config.model_families.is_empty() {
        json!([config.model_family])
    } else {
        json!(config.model_families)
    };
    json!({
        "parent_model": "",
        "format": config.model_format,
        "family": config.model_family,
        "families": families,
        "parameter_size": config.model_type,
        "quantization_level": config.file_type,
    })
}

fn timestamp(time: SystemTime) -> Value {
    jiff::Timestamp::try_from(time).unwrap_or_default().to_string().into()
}
