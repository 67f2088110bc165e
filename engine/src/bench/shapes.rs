//! Seeded random weights with the dimensions of well-known models.

use std::io;
use std::path::Path;
use std::str::FromStr;

use crate::convert::{Contents, Quantization, plan};
use crate::error::{Error, Result, quoted};
use crate::format::gguf::{Keys, Planned, Value, Writer};
use crate::format::{Format, Matrix, Original};

/// Rows that are made at a time.
const CHUNK_ROWS: usize = 512;

struct Dimensions {
    name: &'static str,
    architecture: &'static str,
    layers: usize,
    width: usize,
    feed_forward: usize,
    /// Of queries, and of keys and values.
    heads: [usize; 2],
    head_size: usize,
    vocabulary: usize,
    context: usize,
    is_tied: bool,
}

#[rustfmt::skip]
const MODELS: &[Dimensions] = &[
    Dimensions { name: "smollm2-135m", architecture: "llama", layers: 30, width: 576, feed_forward: 1536, heads: [9, 3], head_size: 64, vocabulary: 49_152, context: 8192, is_tied: true },
    Dimensions { name: "tinyllama", architecture: "llama", layers: 22, width: 2048, feed_forward: 5632, heads: [32, 4], head_size: 64, vocabulary: 32_000, context: 2048, is_tied: false },
    Dimensions { name: "llama3.2-3b", architecture: "llama", layers: 28, width: 3072, feed_forward: 8192, heads: [24, 8], head_size: 128, vocabulary: 128_256, context: 131_072, is_tied: true },
    Dimensions { name: "codellama-7b", architecture: "llama", layers: 32, width: 4096, feed_forward: 11_008, heads: [32, 32], head_size: 128, vocabulary: 32_016, context: 16_384, is_tied: false },
    Dimensions { name: "mistral-7b", architecture: "llama", layers: 32, width: 4096, feed_forward: 14_336, heads: [32, 8], head_size: 128, vocabulary: 32_768, context: 32_768, is_tied: false },
    Dimensions { name: "llama3.1-8b", architecture: "llama", layers: 32, width: 4096, feed_forward: 14_336, heads: [32, 8], head_size: 128, vocabulary: 128_256, context: 131_072, is_tied: false },
    Dimensions { name: "qwen2.5-14b", architecture: "qwen2", layers: 48, width: 5120, feed_forward: 13_824, heads: [40, 8], head_size: 128, vocabulary: 152_064, context: 32_768, is_tied: false },
    Dimensions { name: "gemma3-1b", architecture: "gemma3", layers: 26, width: 1152, feed_forward: 6912, heads: [4, 1], head_size: 256, vocabulary: 262_144, context: 32_768, is_tied: true },
];
const GEMMA3_1B_WINDOW: usize = 512;

/// A model's dimensions and a quantisation, written `NAME:QUANT`.
#[derive(Clone)]
pub struct Shape(&'static Dimensions, Quantization);

impl FromStr for Shape {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, quantization) = text.split_once(':').unwrap_or((text, "Q4_K_M"));
        let dimensions =
            MODELS.iter().find(|known| known.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
                let known: Vec<_> = MODELS.iter().map(|known| known.name).collect();
                Error::Invalid(format!(
                    "there is no shape {}; choose from {}",
                    quoted(name),
                    known.join(", ")
                ))
            })?;
        Ok(Self(dimensions, quantization.parse()?))
    }
}

impl std::fmt::Display for Shape {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}:{}", self.0.name, self.1)
    }
}

impl Shape {
    /// Writes a GGUF file, whole or not at all, unless `is_stopped` says so first.
    pub fn write(&self, path: &Path, may_replace: bool, is_stopped: impl Fn() -> bool) -> Result<()> {
        let contents = Contents { keys: self.0.keys(), tensors: self.0.tensors(), layers: self.0.layers };
        let (keys, tensors) = plan(&contents, Some(self.1));
        let mut random = fastrand::Rng::with_seed(0);
        let mut write = || {
            let mut writer = Writer::create(path, may_replace, &keys, &tensors)?;
            for Planned { shape, format, .. } in &tensors {
                let &[rows, columns] = &shape[..] else {
                    writer.append(bytemuck::cast_slice(&vec![1f32; shape[0]]))?;
                    continue;
                };
                for first in (0..rows).step_by(CHUNK_ROWS) {
                    if is_stopped() {
                        return Err(io::ErrorKind::Interrupted.into());
                    }
                    writer.append(
                        &Matrix::random(*format, CHUNK_ROWS.min(rows - first), columns, &mut random).data,
                    )?;
                }
            }
            writer.finish().map(drop)
        };
        write().map_err(|error: io::Error| Error::unwritable(path, &error))
    }
}

impl Dimensions {
    fn keys(&self) -> Keys {
        let settings = [
            ("block_count", self.layers),
            ("embedding_length", self.width),
            ("feed_forward_length", self.feed_forward),
            ("attention.head_count", self.heads[0]),
            ("attention.head_count_kv", self.heads[1]),
            ("attention.key_length", self.head_size),
            ("attention.value_length", self.head_size),
            ("context_length", self.context),
        ];
        let window =
            (self.architecture == "gemma3").then_some(("attention.sliding_window", GEMMA3_1B_WINDOW));
        let settings =
            settings.into_iter().chain(window).map(|(name, count)| (name, Value::from(count as u32)));
        let settings = settings.chain([("attention.layer_norm_rms_epsilon", 1e-5f32.into())]);

        // A SentencePiece vocabulary that spells any text in bytes. The numbers are GGUF's token types.
        let special = [("<unk>", 2), ("<s>", 3), ("</s>", 3)].map(|(text, kind)| (text.to_string(), kind));
        let bytes = (0..=u8::MAX).map(|byte| (format!("<0x{byte:02X}>"), 6));
        let words = (0..).map(|number: usize| (format!("▁w{number}"), 1i32));
        let (tokens, kinds): (Vec<_>, Vec<_>) =
            special.into_iter().chain(bytes).chain(words).take(self.vocabulary).unzip();
        let others = [
            ("general.architecture", self.architecture.into()),
            ("tokenizer.ggml.model", "llama".into()),
            ("tokenizer.ggml.bos_token_id", 1u32.into()),
            ("tokenizer.ggml.eos_token_id", 2u32.into()),
            ("tokenizer.ggml.scores", Value::array(kinds.iter().map(|_| 0f32))),
            ("tokenizer.ggml.tokens", Value::array(tokens.into_iter().map(String::into_bytes))),
            ("tokenizer.ggml.token_type", Value::array(kinds)),
        ];
        let settings = settings.map(|(name, value)| (format!("{}.{name}", self.architecture), value));
        settings.chain(others.map(|(name, value)| (name.into(), value))).collect()
    }

    fn tensors(&self) -> Vec<Original> {
        let &Self { width, feed_forward, heads, head_size, vocabulary, .. } = self;
        let [queries, keys] = heads.map(|count| count * head_size);
        let mut layer = vec![
            ("attn_norm.weight", vec![width]),
            ("attn_q.weight", vec![queries, width]),
            ("attn_k.weight", vec![keys, width]),
            ("attn_v.weight", vec![keys, width]),
            ("attn_output.weight", vec![width, queries]),
            ("ffn_norm.weight", vec![width]),
            ("ffn_gate.weight", vec![feed_forward, width]),
            ("ffn_up.weight", vec![feed_forward, width]),
            ("ffn_down.weight", vec![width, feed_forward]),
        ];
        if self.architecture == "qwen2" {
            layer.extend([
                ("attn_q.bias", vec![width]),
                ("attn_k.bias", vec![keys]),
                ("attn_v.bias", vec![keys]),
            ]);
        }
        if self.architecture == "gemma3" {
            layer.extend(["attn_q_norm.weight", "attn_k_norm.weight"].map(|name| (name, vec![head_size])));
            layer.extend(
                ["post_attention_norm.weight", "post_ffw_norm.weight"].map(|name| (name, vec![width])),
            );
        }
        let mut outer =
            vec![("token_embd.weight", vec![vocabulary, width]), ("output_norm.weight", vec![width])];
        outer.extend((!self.is_tied).then(|| ("output.weight", vec![vocabulary, width])));
        outer.extend(self.name.starts_with("llama3").then(|| ("rope_freqs.weight", vec![head_size / 2])));

        let layers = (0..self.layers).flat_map(|number| {
            layer.iter().map(move |(name, shape)| (format!("blk.{number}.{name}"), shape))
        });
        let all = outer.iter().map(|(name, shape)| (name.to_string(), shape)).chain(layers);
        all.map(|(name, shape)| Original {
            name,
            shape: shape.clone(),
            format: Format::F32,
            pieces: Vec::new(),
        })
        .collect()
    }
}

#[cfg(test)]
mod tests {
    /// The totals that each model's safetensors index gives.
    #[test]
    fn each_shape_has_its_models_count_of_weights() {
        let published = [
            134_515_008,
            1_100_048_384,
            3_212_749_824,
            6_738_546_688,
            7_248_023_552,
            8_030_261_248,
            14_770_033_664,
            999_885_952,
        ];
        for (model, expected) in super::MODELS.iter().zip(published) {
            let learnt = model.tensors().into_iter().filter(|tensor| tensor.name != "rope_freqs.weight");
            assert_eq!(learnt.map(|tensor| tensor.shape.iter().product::<usize>()).sum::<usize>(), expected);
        }
    }
}
