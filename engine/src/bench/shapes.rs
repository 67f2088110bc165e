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
    Dimensions { name: "qwen3.5-0.8b", architecture: "qwen35", layers: 24, width: 1024, feed_forward: 3584, heads: [8, 2], head_size: 256, vocabulary: 248_320, context: 262_144, is_tied: true },
    Dimensions { name: "granite3.1-1b-a400m", architecture: "granitemoe", layers: 24, width: 1024, feed_forward: 512, heads: [16, 8], head_size: 64, vocabulary: 49_155, context: 131_072, is_tied: true },
];
const GRANITE_EXPERTS: usize = 32;
/// Every fourth layer of Qwen3.5 has attention, and the others a delta net with this many heads of this size.
const QWEN35_PERIOD: usize = 4;
const DELTA_HEADS: [usize; 2] = [16, 128];
const DELTA_TAPS: usize = 4;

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
            for Planned { name, shape, format } in &tensors {
                let (rows, columns) = (shape.iter().rev().skip(1).product::<usize>(), shape[shape.len() - 1]);
                if shape.len() == 1 {
                    // A state must decay.
                    let value: f32 = if name.ends_with("ssm_a") { -0.1 } else { 1.0 };
                    writer.append(bytemuck::cast_slice(&vec![value; columns]))?;
                    continue;
                }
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
        let [delta_heads, delta_size] = DELTA_HEADS;
        let own: &[(&str, usize)] = match self.architecture {
            "gemma3" => &[("attention.sliding_window", 512)],
            "granitemoe" => &[("expert_count", GRANITE_EXPERTS), ("expert_used_count", 8)],
            "qwen35" => &[
                ("full_attention_interval", QWEN35_PERIOD),
                ("rope.dimension_count", self.head_size / 4),
                ("ssm.conv_kernel", DELTA_TAPS),
                ("ssm.state_size", delta_size),
                ("ssm.group_count", delta_heads),
                ("ssm.time_step_rank", delta_heads),
                ("ssm.inner_size", delta_heads * delta_size),
            ],
            _ => &[],
        };
        let others = match self.architecture {
            "granitemoe" => [
                ("logit_scale", 6f32),
                ("embedding_scale", 12.0),
                ("residual_scale", 0.22),
                ("attention.scale", 1.0 / 64.0),
            ]
            .map(|(name, scale)| (name, scale.into()))
            .into(),
            "qwen35" => vec![("rope.dimension_sections", Value::array([11i32, 11, 10, 0]))],
            _ => Vec::new(),
        };
        let settings = settings.iter().chain(own).map(|&(name, count)| (name, Value::from(count as u32)));
        let settings = settings.chain(others).chain([("attention.layer_norm_rms_epsilon", 1e-5f32.into())]);

        let settings = settings.map(|(name, value)| (format!("{}.{name}", self.architecture), value));
        let tokenizer =
            self.tokenizer().into_iter().map(|(name, value)| (format!("tokenizer.ggml.{name}"), value));
        settings.chain(tokenizer).chain([("general.architecture".into(), self.architecture.into())]).collect()
    }

    /// It spells any text in bytes: as SentencePiece does, or as byte-level BPE where Ollama takes that for granted.
    fn tokenizer(&self) -> Vec<(&'static str, Value)> {
        let is_byte_level = self.architecture == "qwen35";
        // The numbers are GGUF's token types.
        let special = [("<unk>", 2), ("<s>", 3), ("</s>", 3)].map(|(text, kind)| (text.to_string(), kind));
        let bytes: Vec<_> = match is_byte_level {
            true => ('!'..='~')
                .chain('\u{a1}'..='\u{ac}')
                .chain('\u{ae}'..='\u{143}')
                .map(|letter| (letter.into(), 1))
                .collect(),
            false => (0..=u8::MAX).map(|byte| (format!("<0x{byte:02X}>"), 6)).collect(),
        };
        let words =
            (0..).map(|number: usize| (format!("{}w{number}", if is_byte_level { "" } else { "▁" }), 1i32));
        let (tokens, kinds): (Vec<_>, Vec<_>) =
            special.into_iter().chain(bytes).chain(words).take(self.vocabulary).unzip();
        let mut keys = match is_byte_level {
            true => vec![
                ("model", "gpt2".into()),
                ("pre", "qwen35".into()),
                ("merges", Value::array([b"w 0".to_vec()])),
            ],
            false => vec![("model", "llama".into()), ("scores", Value::array(kinds.iter().map(|_| 0f32)))],
        };
        keys.extend([
            ("bos_token_id", 1u32.into()),
            ("eos_token_id", 2u32.into()),
            ("tokens", Value::array(tokens.into_iter().map(String::into_bytes))),
            ("token_type", Value::array(kinds)),
        ]);
        keys
    }

    fn layer(&self, number: usize) -> Vec<(&'static str, Vec<usize>)> {
        let &Self { width, feed_forward, heads, head_size, architecture, .. } = self;
        let [queries, keys] = heads.map(|count| count * head_size);
        let is_hybrid = architecture == "qwen35";
        let second_norm = if is_hybrid { "post_attention_norm.weight" } else { "ffn_norm.weight" };
        let mut layer = vec![("attn_norm.weight", vec![width]), (second_norm, vec![width])];
        let [up, down] = [vec![feed_forward, width], vec![width, feed_forward]];
        if architecture == "granitemoe" {
            let [up, down] = [up, down].map(|shape| [vec![GRANITE_EXPERTS], shape].concat());
            layer.push(("ffn_gate_inp.weight", vec![GRANITE_EXPERTS, width]));
            layer.extend([
                ("ffn_gate_exps.weight", up.clone()),
                ("ffn_up_exps.weight", up),
                ("ffn_down_exps.weight", down),
            ]);
        } else {
            layer.extend([("ffn_gate.weight", up.clone()), ("ffn_up.weight", up), ("ffn_down.weight", down)]);
        }
        if is_hybrid && !(number + 1).is_multiple_of(QWEN35_PERIOD) {
            let [heads, size] = DELTA_HEADS;
            layer.extend([
                ("attn_qkv.weight", vec![3 * heads * size, width]),
                ("attn_gate.weight", vec![heads * size, width]),
                ("ssm_beta.weight", vec![heads, width]),
                ("ssm_alpha.weight", vec![heads, width]),
                ("ssm_conv1d.weight", vec![3 * heads * size, DELTA_TAPS]),
                ("ssm_a", vec![heads]),
                ("ssm_dt.bias", vec![heads]),
                ("ssm_norm.weight", vec![size]),
                ("ssm_out.weight", vec![width, heads * size]),
            ]);
            return layer;
        }
        layer.extend([
            ("attn_q.weight", vec![if is_hybrid { 2 * queries } else { queries }, width]),
            ("attn_k.weight", vec![keys, width]),
            ("attn_v.weight", vec![keys, width]),
            ("attn_output.weight", vec![width, queries]),
        ]);
        if architecture == "qwen2" {
            layer.extend([
                ("attn_q.bias", vec![width]),
                ("attn_k.bias", vec![keys]),
                ("attn_v.bias", vec![keys]),
            ]);
        }
        if architecture == "gemma3" || is_hybrid {
            layer.extend(["attn_q_norm.weight", "attn_k_norm.weight"].map(|name| (name, vec![head_size])));
        }
        if architecture == "gemma3" {
            layer.extend(
                ["post_attention_norm.weight", "post_ffw_norm.weight"].map(|name| (name, vec![width])),
            );
        }
        layer
    }

    fn tensors(&self) -> Vec<Original> {
        let &Self { width, head_size, vocabulary, .. } = self;
        let mut outer =
            vec![("token_embd.weight", vec![vocabulary, width]), ("output_norm.weight", vec![width])];
        outer.extend((!self.is_tied).then(|| ("output.weight", vec![vocabulary, width])));
        outer.extend(self.name.starts_with("llama3").then(|| ("rope_freqs.weight", vec![head_size / 2])));

        let layers = (0..self.layers).flat_map(|number| {
            self.layer(number).into_iter().map(move |(name, shape)| (format!("blk.{number}.{name}"), shape))
        });
        let all = outer.into_iter().map(|(name, shape)| (name.to_string(), shape)).chain(layers);
        all.map(|(name, shape)| Original { name, shape, format: Format::F32, pieces: Vec::new() }).collect()
    }
}

#[cfg(test)]
mod tests {
    /// The published totals, less any vision tower or layer that drafts.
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
            752_393_024,
            1_334_628_352,
        ];
        for (model, expected) in super::MODELS.iter().zip(published) {
            let learnt = model.tensors().into_iter().filter(|tensor| tensor.name != "rope_freqs.weight");
            assert_eq!(learnt.map(|tensor| tensor.shape.iter().product::<usize>()).sum::<usize>(), expected);
        }
    }
}
