//! Makes a model from uploaded files or from another model, as `/api/create` asks.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::num::NonZeroU64;
use std::ops::ControlFlow;

use keel_engine::tools::model_files::{self, TOKENIZER_JSON};
use keel_engine::{Conversion, Quantization, tools};

use super::manifest::{Kind, Layer};
use super::privacy::Readers;
use super::write::temporary;
use super::{Config, Digest, Name, Progress, Pull, Recipe, Report, Store, StoreError, disk};

pub struct Creation {
    pub name: Name,
    /// Taken in place of `files`, and pulled if it is not stored.
    pub from: Option<Name>,
    pub pull_rate: Option<NonZeroU64>,
    pub files: BTreeMap<String, Digest>,
    pub adapters: BTreeMap<String, Digest>,
    /// A draft model: uploaded files, or else a stored model.
    pub draft_files: BTreeMap<String, Digest>,
    pub draft_from: Option<Name>,
    pub recipe: Recipe,
    /// Whether its messages and system prompt are someone's own conversation.
    pub is_private: bool,
    pub renderer: String,
    pub parser: String,
    pub requires: String,
    pub quantization: Option<Quantization>,
}

impl Store {
    pub fn create(&self, creation: Creation, report: Report<'_>) -> Result<(), StoreError> {
        let Creation {
            name,
            from,
            pull_rate,
            files,
            adapters,
            draft_files,
            draft_from,
            recipe: newer,
            is_private,
            renderer,
            parser,
            requires,
            quantization,
        } = creation;
        for from in from.iter().chain(&draft_from).filter(|from| self.locate(from).is_none()) {
            self.pull(
                &Pull { name: from.clone(), insecure: false, hub: Default::default(), rate: pull_rate },
                report,
            )?;
        }
        self.changing(|| {
            let (mut layers, mut recipe, mut config) = match &from {
                Some(from) => self.inherit(from, draft_from.is_none() && draft_files.is_empty())?,
                None => (self.import(&files, report)?, Recipe::default(), Config::default()),
            };
            if !adapters.is_empty() {
                layers.retain(|layer| !layer.is(Kind::Adapter));
                for (file, digest) in &adapters {
                    layers.push(Layer {
                        name: Some(checked(file)?),
                        ..Layer::new(Kind::Adapter, digest.clone(), self.adopt(digest)?)
                    });
                }
            }
            let draft = match &draft_from {
                Some(from) => self.inherit(from, false)?.0,
                None if draft_files.is_empty() => Vec::new(),
                None => self.import(&draft_files, report)?,
            };
            if !draft.is_empty() {
                layers.extend(draft.into_iter().filter_map(Layer::into_draft));
                tools::check_draft(&self.own.source(&name, &layers))?;
            }
            if let Some(quantization) = quantization {
                let (weights, others) = layers
                    .into_iter()
                    .partition::<Vec<_>, _>(|layer| layer.holds_weights() && !layer.is(Kind::Projector));
                layers = [self.quantise(&name, &weights, quantization, report)?]
                    .into_iter()
                    .chain(others)
                    .collect();
            }
            for layer in &layers {
                report(Progress::status(format!("using existing layer sha256:{}", layer.digest.hex())))?;
            }

            // A renderer brings its own parser, and would hide a new template.
            if !parser.is_empty() || !renderer.is_empty() {
                config.parser = parser;
            }
            if !renderer.is_empty() || !newer.template.is_empty() {
                config.renderer = renderer;
            }
            if !requires.is_empty() {
                config.requires = requires;
            }
            recipe.amend(newer);
            for (kind, bytes) in recipe.contents() {
                let digest = Digest::of(&bytes);
                let verb = if self.own.blob(&digest).is_file() { "using existing" } else { "creating new" };
                report(Progress::status(format!("{verb} layer sha256:{}", digest.hex())))?;
                let is_said = is_private && matches!(kind, Kind::Messages | Kind::System);
                layers.push(self.put(
                    kind,
                    &bytes,
                    if is_said { Readers::Trusted } else { Readers::Anyone },
                )?);
            }
            self.publish(&name, layers, config, report)
        })
    }

    fn inherit(&self, from: &Name, keeps_draft: bool) -> Result<(Vec<Layer>, Recipe, Config), StoreError> {
        let (shelf, stored) = self.locate(from).ok_or_else(|| StoreError::Absent(from.to_string()))?;
        let manifest = shelf.manifest(&stored)?.0;
        let recipe = Recipe::read(shelf, &stored, &manifest.layers)?;
        let config = shelf.layer(&stored, &manifest.config).json()?;
        let mut layers = manifest.layers;
        layers.retain(|layer| {
            layer.holds_weights() || layer.is(Kind::Adapter) || (keeps_draft && layer.is_of_draft())
        });
        for layer in &mut layers {
            shelf.layer(&stored, layer).verify_if_changed()?;
            layer.size = self.adopt(&layer.digest)?;
            layer.from = Some(stored.to_string());
        }
        Ok((layers, recipe, config))
    }

    fn import(&self, files: &BTreeMap<String, Digest>, report: Report<'_>) -> Result<Vec<Layer>, StoreError> {
        let is_folder = files.keys().any(|file| model_files::is_safetensors(file));
        report(Progress::status(if is_folder { "parsing safetensors" } else { "parsing GGUF" }))?;
        let best_projector = model_files::projector_among(files.keys().map(String::as_str));
        let mut layers: Vec<Layer> = Vec::new();
        for (file, digest) in files {
            let mut name = checked(file)?;
            let size = self.adopt(digest)?;
            let path = self.own.blob(digest);
            let mut magic = Vec::new();
            File::open(&path).and_then(|blob| blob.take(4).read_to_end(&mut magic)).map_err(disk(&path))?;
            // A lone file is taken for a GGUF whatever it holds, so that the diagnosis says what it is.
            let is_gguf = !is_folder && (magic == b"GGUF" || model_files::is_gguf(&name) || files.len() == 1);
            if is_gguf
                && files.len() > 1
                && (model_files::is_projector(&name) || tools::holds_a_projector(&path))
            {
                if best_projector.is_none_or(|best| best == file)
                    && !layers.iter().any(|layer| layer.is(Kind::Projector))
                {
                    layers.push(Layer::new(Kind::Projector, digest.clone(), size));
                }
            } else if is_gguf {
                name = name.rsplit('/').next().unwrap_or_default().into();
                let name = Some(name).filter(|name| {
                    model_files::part_stem(name).is_some() || (files.len() > 1 && model_files::is_gguf(name))
                });
                layers.push(Layer { name, ..Layer::new(Kind::Model, digest.clone(), size) });
            } else if is_folder || name == TOKENIZER_JSON {
                layers.push(Layer { name: Some(name), ..Layer::new(Kind::File, digest.clone(), size) });
            }
        }
        if !is_folder && !layers.iter().any(|layer| layer.is(Kind::Model)) {
            return Err(StoreError::Invalid("none of the files is a GGUF or safetensors file".into()));
        }
        Ok(layers)
    }

    fn quantise(
        &self,
        name: &Name,
        weights: &[Layer],
        quantization: Quantization,
        report: Report<'_>,
    ) -> Result<Layer, StoreError> {
        let conversion = Conversion::new(self.own.source(name, weights))?.force(true);
        if conversion.loses_vision() {
            report(Progress::status(
                "warning: the quantized model takes text only; to keep images, import it as it is, or add an mmproj file",
            ))?;
        }
        let status = format!("quantizing to {quantization}");
        let task = Digest::of(b"quantizing");
        let path = temporary(&self.own.blob(&task), Readers::Anyone)?.into_temp_path();
        let size = conversion.write(&path, Some(quantization), |written| {
            let reported = report(Progress::bytes(&status, &task, written.completed, written.total));
            if reported.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        report(Progress::bytes(&status, &task, size, size))?;
        let digest =
            File::open(&path).and_then(|file| Digest::of_stream(file, |_| Ok(()))).map_err(disk(&path))?;
        let blob = self.own.blob(&digest);
        path.persist(&blob).map_err(|error| disk(&blob)(error.error))?;
        self.own.unnamed(&digest).vouch(&File::open(&blob).map_err(disk(&blob))?);
        Ok(Layer::new(Kind::Model, digest, size))
    }
}

/// A file's name is only ever a label here, but Ollama would take it for a path.
fn checked(file: &str) -> Result<String, StoreError> {
    let name = file.replace('\\', "/");
    let is_relative =
        name.split('/').all(|part| !["", ".", ".."].contains(&part)) && name.get(1..3) != Some(":/");
    if is_relative && name.len() <= 1024 && !name.contains(char::is_control) {
        return Ok(name);
    }
    let shown = &file[..file.floor_char_boundary(120)];
    Err(StoreError::Invalid(format!("the file path {shown:?} must be relative, and stay inside its folder")))
}
