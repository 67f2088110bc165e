//! Reads a model's settings from its checkpoint. Each one that is read is also noted for export.

use serde_json::Value as Json;

use super::{Net, Settings};
use crate::error::{Problem, quoted};
use crate::format::{Key, Metadata, POOLING_FILE};
use crate::graph::{Activation, Heads, Mask, Pooling};

const WIDTH: Key = Key { gguf: "embedding_length", config: &["hidden_size", "n_embd"] };
pub(super) const FEED_FORWARD: Key =
    Key { gguf: "feed_forward_length", config: &["intermediate_size", "n_inner", "block_ff_dim"] };
const LAYERS: Key = Key { gguf: "block_count", config: &["num_hidden_layers", "n_layer"] };
const CONTEXT: Key = Key {
    gguf: "context_length",
    config: &["max_position_embeddings", "max_trained_positions", "n_positions"],
};
const QUERY_HEADS: Key = Key { gguf: "attention.head_count", config: &["num_attention_heads", "n_head"] };
pub(super) const KV_HEADS: Key = Key { gguf: "attention.head_count_kv", config: &["num_key_value_heads"] };
const KEY_SIZE: Key = Key { gguf: "attention.key_length", config: &["head_dim", "attention_head_dim"] };
const VALUE_SIZE: Key = Key { gguf: "attention.value_length", config: &["head_dim"] };
const RMS_EPSILON: Key =
    Key { gguf: "attention.layer_norm_rms_epsilon", config: &["rms_norm_eps", "norm_eps"] };
const EPSILON: Key =
    Key { gguf: "attention.layer_norm_epsilon", config: &["layer_norm_eps", "layer_norm_epsilon"] };
const ACTIVATION: Key = Key { gguf: "", config: &["hidden_act"] };
const WINDOW: Key = Key { gguf: "attention.sliding_window", config: &["sliding_window"] };
const LAYER_TYPES: Key = Key { gguf: "", config: &["layer_types"] };
const WINDOW_PATTERN: Key = Key {
    gguf: "attention.sliding_window_pattern",
    config: &["sliding_window_pattern", "_sliding_window_pattern"],
};
const BLOCK_TYPES: Key = Key { gguf: "", config: &["layers_block_type"] };
const DRAFT_LAYERS: Key =
    Key { gguf: "nextn_predict_layers", config: &["num_nextn_predict_layers", "num_mtp_layers"] };
const EXPERT_WIDTH: Key = Key { gguf: "expert_feed_forward_length", config: &["moe_intermediate_size"] };
const POOLING: Key = Key { gguf: "pooling_type", config: &[] };

const MAX_LAYERS: usize = 1024;
/// GGUF's number for each, and its two spellings in sentence-transformers.
const POOLINGS: [(Pooling, usize, &str, &str); 3] = [
    (Pooling::Mean, 1, "pooling_mode_mean_tokens", "mean"),
    (Pooling::First, 2, "pooling_mode_cls_token", "cls"),
    (Pooling::Last, 3, "pooling_mode_lasttoken", "lasttoken"),
];

impl Net<'_> {
    fn default_for(&self, key: Key) -> Option<f64> {
        let mut defaults = self.conventions.defaults.iter();
        defaults.find(|(name, _)| *name == key.gguf || key.config.contains(name)).map(|(_, value)| *value)
    }

    /// A setting that changes the output, and of whose values Keel implements these.
    pub(super) fn only(&self, key: Key, known: &[&'static str]) -> Result<Option<&'static str>, Problem> {
        let among = |found: String| {
            let unknown = || {
                Problem::unsupported(
                    format!("{} as {}", quoted(&found), self.checkpoint.name_of(key)),
                    known.join(", "),
                )
            };
            known.iter().copied().find(|known| *known == found).ok_or_else(unknown)
        };
        self.checkpoint.text(key)?.map(among).transpose()
    }

    /// A count that may be given for each layer, with zero where a layer has no such part.
    fn largest(&mut self, key: Key) -> Result<Option<usize>, Problem> {
        match self.checkpoint.by_layer(key)? {
            Some(counts) => Ok(counts.into_iter().max().filter(|count| *count > 0)),
            None => self.count(key),
        }
    }

    /// A whole number. Zero counts as absent.
    pub(super) fn count(&mut self, key: Key) -> Result<Option<usize>, Problem> {
        let count = self.checkpoint.count(key)?.or(self.default_for(key).map(|count| count as usize));
        Ok(count.inspect(|&count| self.export.key(key.gguf, count as u32)))
    }

    /// A positive number. Zero counts as absent.
    pub(super) fn number(&mut self, key: Key) -> Result<Option<f32>, Problem> {
        let number = self.checkpoint.positive(key)?.or(self.default_for(key)).map(|number| number as f32);
        Ok(number.inspect(|&number| self.export.key(key.gguf, number)))
    }

    pub(super) fn required<T>(
        &mut self,
        key: Key,
        read: fn(&mut Self, Key) -> Result<Option<T>, Problem>,
    ) -> Result<T, Problem> {
        read(self, key)?
            .ok_or_else(|| Problem::damaged(format!("{} is missing or zero", self.checkpoint.name_of(key))))
    }

    pub(super) fn read_settings(&mut self) -> Result<Settings, Problem> {
        let width = self.required(WIDTH, Self::count)?;
        let layers = self.read_depth()?;
        Ok(Settings {
            width,
            layers,
            feed_forward: self
                .count(EXPERT_WIDTH)?
                .or(self.largest(FEED_FORWARD)?)
                .map_or_else(|| self.required(FEED_FORWARD, Self::largest), Ok)?,
            heads: self.read_heads(width)?,
            epsilon: self.number(EPSILON)?.map_or_else(|| self.required(RMS_EPSILON, Self::number), Ok)?,
            vocabulary: self.tensors.rows("token_embd")?,
            context: self
                .required(CONTEXT, Self::count)?
                .min(self.checkpoint.sound_context.unwrap_or(usize::MAX)),
            ..Settings::default()
        })
    }

    /// Without the layers that only draft tokens.
    fn read_depth(&mut self) -> Result<usize, Problem> {
        let listed = self
            .checkpoint
            .list(BLOCK_TYPES, |_| Some(()))?
            .map(|types| types.len())
            .filter(|count| *count > 0);
        let mut layers = listed.map_or_else(|| self.required(LAYERS, Self::count), Ok)?;
        let drafts = self.checkpoint.count(DRAFT_LAYERS)?.unwrap_or(0).min(MAX_LAYERS);
        if layers > MAX_LAYERS {
            return Err(Problem::unsupported(
                format!("a depth of {layers} layers"),
                format!("up to {MAX_LAYERS}"),
            ));
        }
        // llama.cpp counts them as blocks, whether or not the file has them.
        let has = |name: &str| self.tensors.has(&format!("blk.{}.{name}.weight", layers - 1));
        if self.checkpoint.is_gguf() && drafts < layers && (has("nextn.eh_proj") || !has("attn_norm")) {
            layers -= drafts;
        }
        (layers..layers + drafts).for_each(|layer| self.tensors.ignore_layer(layer));
        Ok(layers)
    }

    fn read_heads(&mut self, width: usize) -> Result<Heads, Problem> {
        let query = self.required(QUERY_HEADS, Self::largest)?;
        if self.conventions.measures_heads {
            return Ok(Heads { query, kv: query, size: 0 });
        }
        let kv = self.largest(KV_HEADS)?.unwrap_or(query);
        let size = self.count(KEY_SIZE)?.unwrap_or(width / query);
        let heads = checked(Heads { query, kv, size })?;
        if self.count(VALUE_SIZE)?.is_some_and(|value_size| value_size != size) {
            return Err(Problem::unsupported(
                "a value head size unlike the key head size",
                "models where they are equal",
            ));
        }
        self.export.key(VALUE_SIZE.gguf, size as u32);
        Ok(heads)
    }

    /// The masks of a model in which, unless its files say otherwise, every `period`-th layer sees all and the rest a window.
    pub(super) fn periodic_masks(&mut self, period: usize) -> Result<Vec<Mask>, Problem> {
        let is_listed = self.checkpoint.by_layer(WINDOW_PATTERN)?.is_some();
        let period = if is_listed { period } else { self.count(WINDOW_PATTERN)?.unwrap_or(period) };
        self.masks(|layer| (layer + 1) % period != 0)
    }

    /// Each layer's mask, by the files' list or else by the architecture's rule.
    pub(super) fn masks(&mut self, is_local: impl Fn(usize) -> bool) -> Result<Vec<Mask>, Problem> {
        let window = self.mask()?;
        let named = self
            .checkpoint
            .list(LAYER_TYPES, |kind| Some(usize::from(kind.as_str()? == "sliding_attention")))?;
        let listed = named.or(self.checkpoint.by_layer(WINDOW_PATTERN)?).unwrap_or_default();
        let masks = (0..self.settings.layers).map(|layer| {
            let slides = listed.get(layer).map_or(is_local(layer), |flag| *flag != 0);
            let is_implied =
                slides == is_local(layer) && (!slides || self.conventions.name.starts_with("gemma"));
            self.export.require(is_implied || window == Mask::Causal, "these sliding windows");
            if slides { window } else { Mask::Causal }
        });
        Ok(masks.collect())
    }

    /// A window on every layer, if the model names one. It applies as in `transformers`, though llama.cpp ignores it.
    pub(super) fn mask(&mut self) -> Result<Mask, Problem> {
        Ok(self.count(WINDOW)?.map_or(Mask::Causal, Mask::Window))
    }

    /// GGUF implies the activation by the architecture; `config.json` may name another.
    pub(super) fn activation(&mut self, implied: Activation) -> Result<Activation, Problem> {
        let named = match self.checkpoint.text(ACTIVATION)?.as_deref() {
            None => implied,
            Some("silu" | "swish") => Activation::Silu,
            Some("gelu") => Activation::Gelu,
            Some("gelu_new" | "gelu_pytorch_tanh") => Activation::GeluTanh,
            Some(other) => {
                return Err(Problem::unsupported(
                    format!("the activation {}", quoted(other)),
                    "SiLU and GELU",
                ));
            }
        };
        self.export.require((named == Activation::Silu) == (implied == Activation::Silu), "this activation");
        Ok(named)
    }

    /// How the model says that its embeddings are made, or else `default`.
    pub(super) fn pooling(&mut self, default: Option<Pooling>) -> Result<Option<Pooling>, Problem> {
        let number = self.checkpoint.count(POOLING)?;
        let config: Option<Json> = match &self.checkpoint.metadata {
            Metadata::HuggingFace(folder) => folder.json(POOLING_FILE)?,
            Metadata::Gguf(_) => None,
        };
        let found = POOLINGS.into_iter().find(|&(pooling, known, flag, mode)| match (&config, number) {
            (Some(config), _) => config[flag] == true || config["pooling_mode"] == mode,
            (None, Some(number)) => number == known,
            (None, None) => default == Some(pooling),
        });
        // Several modes are joined end to end.
        let flags = config.iter().filter_map(Json::as_object).flatten();
        let modes =
            flags.filter(|(name, value)| name.starts_with("pooling_mode_") && **value == true).count();
        if modes > 1 || (found.is_none() && (number.is_some() || config.is_some())) {
            return Err(Problem::unsupported(
                "this model's way of pooling",
                "the mean, the first token and the last",
            ));
        }
        found.inspect(|(_, number, ..)| self.export.key(POOLING.gguf, *number as u32));
        Ok(found.map(|(pooling, ..)| pooling))
    }
}

pub(super) fn checked(heads @ Heads { query, kv, size }: Heads) -> Result<Heads, Problem> {
    if kv == 0 || !query.is_multiple_of(kv) {
        return Err(Problem::damaged(format!("{query} query heads cannot share {kv} key heads evenly")));
    }
    if !(2..=Heads::LARGEST).contains(&size) {
        return Err(Problem::unsupported(
            format!("a head size of {size}"),
            format!("2 to {}", Heads::LARGEST),
        ));
    }
    Ok(heads)
}
