//! What a model can be asked, and what its files say of it.

use serde_json::{Map, Value, json};

use super::{DraftInfo, Features, Model, ModelInfo, Opened, draft};
use crate::chat::Template;
use crate::error::Result;
use crate::format::{Location, Metadata, Source, gguf};
use crate::generate::Request;
use crate::tokenizer::Vocabulary;

/// A model's files, described.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ModelCard {
    /// What the model is.
    pub info: ModelInfo,
    /// What it can be asked.
    pub features: Features,
    /// What drafts its tokens, if anything can.
    pub draft: Option<DraftInfo>,
    /// Its own Jinja chat template.
    pub template: Option<String>,
    /// Its settings, under their GGUF keys.
    pub metadata: Map<String, Value>,
    /// Each tensor's name, format and shape, outermost dimension first.
    pub tensors: Vec<(String, String, Vec<usize>)>,
}

impl ModelCard {
    /// Touches no device and reads no weights. `template` stands in for the model's own. Settings that
    /// are lists, such as the vocabulary, are null unless `with_lists`.
    pub fn read(source: impl Into<Source>, template: Option<&Template>, with_lists: bool) -> Result<Self> {
        let location = source.into().0;
        Opened::with(&location, |opened, _| Ok(Self::of(&location, &opened, template, with_lists)))
    }

    fn of(location: &Location, opened: &Opened, template: Option<&Template>, with_lists: bool) -> Self {
        let info = ModelInfo::of(opened);
        let checkpoint = &opened.checkpoint;
        let metadata = match &checkpoint.metadata {
            Metadata::Gguf(keys) => {
                keys.iter().map(|(key, value)| (key.clone(), as_json(value, with_lists))).collect()
            }
            Metadata::HuggingFace(_) => Map::from_iter([
                ("general.architecture".into(), json!(info.architecture)),
                (format!("{}.context_length", info.architecture), json!(info.trained_context)),
                (format!("{}.embedding_length", info.architecture), json!(info.width)),
                (format!("{}.vocab_size", info.architecture), json!(info.vocabulary)),
            ]),
        };
        let tensors = checkpoint.tensors.iter().map(|(name, tensor)| {
            let format = tensor.format.clone().map_or_else(|name| name, |format| format.spec().name.into());
            (name.clone(), format, tensor.shape.clone())
        });
        Self {
            features: opened.prompter.features(template),
            draft: draft::describe(location, opened).0,
            template: Vocabulary::template_in(checkpoint),
            tensors: tensors.collect(),
            metadata,
            info,
        }
    }
}

fn as_json(value: &gguf::Value, with_lists: bool) -> Value {
    let number = |number: f64| match number {
        _ if number.fract() == 0.0 && number.abs() < 1e15 => json!(number as i64),
        // The shortest digits that give the file's 32 bits.
        _ => json!((number as f32).to_string().parse().unwrap_or(number)),
    };
    let list = || match value.as_strings() {
        Some(texts) => Some(texts.map(String::from_utf8_lossy).collect()),
        None => Some(value.as_numbers()?.map(number).collect()),
    };
    let scalar = value.as_number().map(number).or(value.as_bool().map(Value::from));
    scalar.or_else(|| value.as_text().map(Value::from)).or_else(|| with_lists.then(list)?).unwrap_or_default()
}

impl Model {
    /// What the model can be asked, with `template` or else its own.
    pub fn features(&self, template: Option<&Template>) -> Features {
        self.prompter.features(template)
    }

    pub(crate) fn end_tokens(&self) -> &[u32] {
        self.answers.ends.all()
    }

    pub(crate) fn reads(&self, request: &Request, variable: &str) -> bool {
        self.prompter.reads(request, variable)
    }

    /// The text that a request's input becomes, and its tokens, before any are dropped to fit the context.
    pub(crate) fn render(&self, request: &Request) -> Result<(String, Vec<u32>)> {
        request.validate()?;
        let album = self.prompter.album(request, self.context())?;
        let (text, tokens) = self.prompter.whole(request, album.as_ref(), self.context())?;
        Ok((text, self.prompter.shown(&tokens)))
    }
}
