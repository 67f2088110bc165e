//! What a family writes its encoder on: a [`Net`], and the parts that vision transformers have in common.

use serde_json::Value as Json;

use super::encoder::Stage;
use super::patches::{Patches, Positions};
use crate::arch::net::placeholder;
use crate::arch::{Conventions, Net, hyperparameters};
use crate::error::Problem;
use crate::format::{Checkpoint, Key, Matrix, PROJECTOR};
use crate::graph::{Activation, Heads, Mask, Pairing, Rotary, Scope, Shape, Value};
use crate::imaging::{Filter, Processor, Sizing};

pub(super) const IMAGE_SIZE: Key = Key { gguf: "vision.image_size", config: &["image_size"] };
pub(super) const LONGEST_EDGE: Key =
    Key { gguf: "vision.longest_edge", config: &["processor.size.longest_edge"] };
pub(super) const MERGE: Key =
    Key { gguf: "vision.spatial_merge_size", config: &["spatial_merge_size", "model.spatial_merge_size"] };
pub(super) const SCALE_FACTOR: Key =
    Key { gguf: "vision.projector.scale_factor", config: &["pooling_kernel_size", "model.scale_factor"] };
pub(super) const BASE: Key =
    Key { gguf: "vision.rope.freq_base", config: &["rope_theta", "rope_parameters.rope_theta"] };
const HEADS: Key = Key { gguf: "vision.attention.head_count", config: &["num_attention_heads", "num_heads"] };
const EPSILON: Key =
    Key { gguf: "vision.attention.layer_norm_epsilon", config: &["layer_norm_eps", "rms_norm_eps"] };
const MEAN: Key = Key { gguf: "vision.image_mean", config: &["processor.image_mean"] };
const DEVIATION: Key = Key { gguf: "vision.image_std", config: &["processor.image_std"] };
const NORMALISES: Key = Key { gguf: "", config: &["processor.do_normalize"] };
const FILTER: Key = Key { gguf: "", config: &["processor.resample"] };
const ACTIVATION: Key = Key { gguf: "", config: &["hidden_act", "hidden_activation"] };
const USES_GELU: Key = Key { gguf: "use_gelu", config: &[] };
const USES_SILU: Key = Key { gguf: "use_silu", config: &[] };

const MAX_PATCH_SIDE: usize = 64;
const MAX_MERGE: usize = 8;

/// The mean and the deviation of each channel, which take it from between 0 and 1 to between -1 and 1.
pub(super) const CENTRED: [[f32; 3]; 2] = [[0.5; 3]; 2];

pub(super) struct Tower<'a> {
    pub net: Net<'a>,
    /// Of a patch, in pixels.
    pub side: usize,
    inputs: Vec<Value>,
    /// Of the latest graph's first output.
    output_width: usize,
}

impl<'a> Tower<'a> {
    /// Sizes are taken from the tensors, since files leave out those that are the family's usual ones.
    pub(super) fn new(checkpoint: &'a Checkpoint, conventions: &'a Conventions) -> Result<Self, Problem> {
        let mut net = Net::new(checkpoint, conventions);
        let [width] = net.tensors.shape("blk.0.ln1")?;
        let query = net.required(HEADS, Net::count)?;
        let [_, attended] = net.tensors.shape("blk.0.attn_output")?;
        let size = attended / query;
        let kv = net.tensors.rows("blk.0.attn_k").map_or(query, |keys| keys / size.max(1));
        net.settings.heads = hyperparameters::checked(Heads { query, kv, size })?;
        net.settings.width = width;
        net.settings.layers = (0..).take_while(|layer| net.has(&format!("blk.{layer}.ln1.weight"))).count();
        net.settings.epsilon = net.number(EPSILON)?.unwrap_or(1e-6);
        let side = match net.tensors.find("patch_embd.weight").map(|filters| &filters.shape[..]) {
            Some(&[_, columns]) => (columns / 3).isqrt(),
            shape => shape.and_then(<[usize]>::last).copied().unwrap_or(0),
        };
        if !(1..=MAX_PATCH_SIDE).contains(&side) {
            return Err(Problem::damaged("the patches' filters are missing, or have the wrong shape"));
        }
        Ok(Self { net, side, inputs: Vec::new(), output_width: 0 })
    }

    /// Gives the width of the vectors that the last graph makes.
    pub(super) fn finish(self) -> Result<usize, Problem> {
        self.net.tensors.finish().map(|()| self.output_width).map_err(|mut problems| problems.swap_remove(0))
    }

    pub(super) fn is_projector_file(&self) -> bool {
        self.net.checkpoint.architecture == PROJECTOR
    }

    pub(super) fn input(&mut self, width: usize) -> Value {
        self.inputs.push(self.net.graph.input(Shape { width, scope: Scope::Tokens }));
        self.inputs[self.inputs.len() - 1]
    }

    /// Ends one graph, and begins the next.
    pub(super) fn stage(&mut self, outputs: Vec<Value>) -> Stage {
        self.output_width = self.net.graph.width(outputs[0]);
        let (graph, weights) = std::mem::take(&mut self.net.graph).finish(&outputs);
        Stage { graph, weights, inputs: std::mem::take(&mut self.inputs), outputs }
    }

    /// The files' mean and deviation, or else the `usual` ones.
    pub(super) fn normalisation(&self, usual: [[f32; 3]; 2]) -> Result<[[f32; 3]; 2], Problem> {
        if self.net.checkpoint.flag(NORMALISES)? == Some(false) {
            return Ok([[0.0; 3], [1.0; 3]]);
        }
        let read = |key: Key, usual: [f32; 3]| {
            let Some(listed) = self.net.checkpoint.list(key, |item: &Json| Some(item.as_f64()? as f32))?
            else {
                return Ok(usual);
            };
            listed.try_into().map_err(|_| {
                Problem::damaged(format!("{} must list three numbers", self.net.checkpoint.name_of(key)))
            })
        };
        Ok([read(MEAN, usual[0])?, read(DEVIATION, usual[1])?])
    }

    /// A convolution's filters, each as a row.
    pub(super) fn filters(&mut self) -> Matrix {
        let (rows, columns) = (self.net.settings.width, 3 * self.side.pow(2));
        let shape =
            if self.is_interleaved() { vec![rows, columns] } else { vec![rows, 3, self.side, self.side] };
        let filters = self.net.tensors.take("patch_embd.weight", &shape);
        filters.map_or_else(|| placeholder(rows, columns), |filters| Matrix { rows, columns, ..filters })
    }

    fn is_interleaved(&self) -> bool {
        self.net.tensors.shape::<2>("patch_embd").is_ok()
    }

    /// Each patch's first vector, and how the patches are cut.
    pub(super) fn embed(
        &mut self,
        filters: Matrix,
        merge: usize,
        [mean, deviation]: [[f32; 3]; 2],
        positions: Option<Positions>,
    ) -> Result<(Value, Patches), Problem> {
        if !(1..=MAX_MERGE).contains(&merge) {
            return Err(Problem::unsupported(
                format!("merging {merge} patches on a side"),
                format!("1 to {MAX_MERGE}"),
            ));
        }
        let pixels = self.input(filters.columns);
        let filters = self.net.graph.weight("patch_embd.weight", vec![filters]);
        let [mut x] = self.net.products(pixels, [("patch_embd", filters)]);
        if positions.is_some() {
            let learnt = self.input(self.net.settings.width);
            x = self.net.add(learnt, x);
        }
        let level = |channel: usize, byte: usize| (byte as f32 / 255.0 - mean[channel]) / deviation[channel];
        let levels = Box::new([0, 1, 2].map(|channel| std::array::from_fn(|byte| level(channel, byte))));
        Ok((x, Patches { side: self.side, merge, levels, is_interleaved: self.is_interleaved(), positions }))
    }

    /// The learnt positions, and how many lie on a side of their square.
    pub(super) fn square_of_positions(&mut self) -> Result<(Option<Positions>, usize), Problem> {
        let side = self.net.tensors.rows("position_embd")?.isqrt();
        let table = self.net.tensors.take("position_embd.weight", &[side * side, self.net.settings.width]);
        Ok((table.map(Positions::Square), side))
    }

    /// The first half of a head's pairs turn by the first of `axes`, and the rest by the second.
    pub(super) fn rotary(
        &self,
        axes: [u8; 2],
        frequencies: [Vec<f64>; 2],
        pairing: Pairing,
    ) -> Result<Rotary, Problem> {
        let size = self.net.settings.heads.size;
        if !size.is_multiple_of(4) {
            return Err(Problem::damaged(format!("RoPE cannot turn a head of {size} by two axes")));
        }
        let axes = axes.into_iter().flat_map(|axis| std::iter::repeat_n(axis, size / 4)).collect();
        Ok(Rotary { frequencies: frequencies.concat().into(), axes, pairing, ..Rotary::default() })
    }

    pub(super) fn activation(&self, usual: Activation) -> Result<Activation, Problem> {
        let is_set = |key| self.net.checkpoint.flag(key).map(|flag| flag == Some(true));
        Ok(match self.net.only(ACTIVATION, &["silu", "gelu", "gelu_pytorch_tanh"])? {
            Some("silu") => Activation::Silu,
            Some("gelu") => Activation::Gelu,
            Some(_) => Activation::GeluTanh,
            None if is_set(USES_SILU)? => Activation::Silu,
            None if is_set(USES_GELU)? => Activation::GeluTanh,
            None => usual,
        })
    }

    pub(super) fn processor(
        &self,
        sizing: Sizing,
        usual: Filter,
        patches: &Patches,
    ) -> Result<Processor, Problem> {
        let filter = match self.net.checkpoint.count(FILTER)? {
            None => usual,
            Some(1) => Filter::Lanczos,
            Some(2) => Filter::Bilinear,
            Some(3) => Filter::Bicubic,
            Some(other) => {
                return Err(Problem::unsupported(
                    format!("Pillow's filter {other}"),
                    "Lanczos, bilinear and bicubic",
                ));
            }
        };
        Ok(Processor { sizing, filter, unit: patches.side * patches.merge })
    }
}

impl Net<'_> {
    /// The layer of SigLIP, which Qwen's has too.
    pub(super) fn vision_layer(
        &mut self,
        x: Value,
        rotary: Option<&Rotary>,
        activation: Activation,
    ) -> Value {
        let h = self.layer_norm("ln1", x);
        let [q, k, v] = self.qkv(h);
        let [q, k] = rotary.map_or([q, k], |rotary| self.rope([q, k], rotary));
        let attended = self.attend([q, k, v], self.attention(Mask::Whole));
        let x = self.add(x, attended);

        let h = self.layer_norm("ln2", x);
        // llama.cpp's first projectors have the two names the wrong way round.
        let is_swapped = self.measure("ffn_up")[1] != self.settings.width;
        let fed = self.two_layers(
            h,
            if is_swapped { ["ffn_down", "ffn_up"] } else { ["ffn_up", "ffn_down"] },
            activation,
        );
        self.add(x, fed)
    }

    /// An MLP with no gate, as wide as its tensors.
    pub(super) fn two_layers(
        &mut self,
        input: Value,
        [first, second]: [&str; 2],
        activation: Activation,
    ) -> Value {
        let inner = self.measured_linear(input, first);
        let activated = self.graph.activate(inner, activation);
        self.measured_linear(activated, second)
    }

    pub(super) fn measured_linear(&mut self, input: Value, name: &str) -> Value {
        let [rows, _] = self.measure(name);
        self.linear(input, name, rows)
    }
}
