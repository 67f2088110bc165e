//! Hands an architecture its tensors by their GGUF names, checking the shape of each.
//!
//! A tensor that is wrong is noted and a placeholder is returned, so that one pass over the
//! architecture finds every problem. A graph with a placeholder in it is never run.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::error::{Problem, ProblemKind, quoted};
use crate::format::{Checkpoint, Format, Key, Matrix};

const TIED: Key = Key { gguf: "", config: &["tie_word_embeddings"] };

/// GGUF's names for tensors, with Hugging Face's.
const MODEL_NAMES: &[(&str, &str)] =
    &[("token_embd", "model.embed_tokens"), ("output_norm", "model.norm"), ("output", "lm_head")];
const LAYER_NAMES: &[(&str, &str)] = &[
    ("attn_norm", "input_layernorm"),
    ("attn_q", "self_attn.q_proj"),
    ("attn_k", "self_attn.k_proj"),
    ("attn_v", "self_attn.v_proj"),
    ("attn_output", "self_attn.o_proj"),
    ("ffn_norm", "post_attention_layernorm"),
    ("ffn_gate", "mlp.gate_proj"),
    ("ffn_up", "mlp.up_proj"),
    ("ffn_down", "mlp.down_proj"),
];

pub(super) struct Weights<'a> {
    checkpoint: &'a Checkpoint,
    used: BTreeSet<String>,
    problems: Vec<Problem>,
}

impl<'a> Weights<'a> {
    pub(super) fn new(checkpoint: &'a Checkpoint) -> Self {
        Self { checkpoint, used: BTreeSet::new(), problems: Vec::new() }
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.checkpoint.tensors.contains_key(&self.name_in_file(name))
    }

    pub(super) fn rows(&self, name: &str) -> Result<usize, Problem> {
        let name = self.name_in_file(name);
        match self.checkpoint.tensors.get(&name).ok_or_else(|| missing(&name))?.shape[..] {
            [rows @ 1..=0xff_ffff, _] => Ok(rows),
            ref shape => Err(Problem::damaged(format!("tensor {} has the shape {shape:?}", quoted(&name)))),
        }
    }

    pub(super) fn matrix(&mut self, name: &str, rows: usize, columns: usize) -> Matrix {
        let placeholder = || Matrix { format: Format::F32, rows, columns, data: Vec::new().into() };
        self.take(name, &[rows, columns]).unwrap_or_else(placeholder)
    }

    pub(super) fn vector(&mut self, name: &str, length: usize) -> Arc<[f32]> {
        self.take(name, &[length]).map_or_else(Arc::default, |matrix| matrix.decoded().into())
    }

    /// The matrix that makes logits: the model's own, or the embedding table if the two are tied.
    pub(super) fn output_projection(&mut self, embedding: Matrix) -> Result<Matrix, Problem> {
        const NAME: &str = "output.weight";
        // GGUF has no flag for this, and leaves the tensor out.
        if self.checkpoint.flag(TIED)? != Some(false) && !self.has(NAME) {
            return Ok(embedding);
        }
        Ok(self.matrix(NAME, embedding.rows, embedding.columns))
    }

    /// Gives every problem found, counting tensors that were never asked for: a model that needs
    /// them would answer wrongly without them.
    pub(super) fn finish(mut self) -> Result<(), Vec<Problem>> {
        for name in self.checkpoint.tensors.keys() {
            // Old checkpoints save this table, which follows from the settings.
            if !self.used.contains(name) && !name.ends_with("rotary_emb.inv_freq") {
                let architecture = self.checkpoint.architecture.escape_debug();
                let cause =
                    format!("tensor {} has no place in Keel's {architecture} architecture", quoted(name));
                let remedy = "the model is a variant that Keel does not run, or its settings are wrong";
                self.problems.push(Problem::new(ProblemKind::Unsupported, cause, remedy));
            }
        }
        if self.problems.is_empty() { Ok(()) } else { Err(self.problems) }
    }

    fn take(&mut self, name: &str, shape: &[usize]) -> Option<Matrix> {
        let name = self.name_in_file(name);
        let checked = self.check(&name, shape);
        self.used.insert(name);
        let problem = match checked {
            Ok(matrix) => return Some(matrix),
            Err(problem) => problem,
        };
        if !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
        None
    }

    fn check(&self, name: &str, shape: &[usize]) -> Result<Matrix, Problem> {
        let tensor = self.checkpoint.tensors.get(name).ok_or_else(|| missing(name))?;
        let format = *tensor.format.as_ref().map_err(|format| {
            let known: Vec<&str> = Format::ALL.iter().map(|format| format.spec().name).collect();
            Problem::unsupported(format!("the weight format {format}"), known.join(", "))
        })?;
        if tensor.shape != shape {
            let (name, found) = (quoted(name), &tensor.shape);
            return Err(Problem::damaged(format!(
                "tensor {name} has the shape {found:?}, but the settings imply {shape:?}"
            )));
        }
        let columns = shape[shape.len() - 1];
        Ok(Matrix {
            format,
            rows: shape.iter().product::<usize>() / columns,
            columns,
            data: tensor.data.clone(),
        })
    }

    fn name_in_file(&self, name: &str) -> String {
        let lookup = |names: &[(&str, &'static str)], stem: &str| {
            names.iter().find(|(gguf, _)| *gguf == stem).map(|(_, hugging_face)| *hugging_face)
        };
        let translated = match name.split('.').collect::<Vec<_>>()[..] {
            _ if self.checkpoint.is_gguf() => None,
            ["blk", layer, stem, kind] => {
                lookup(LAYER_NAMES, stem).map(|stem| format!("model.layers.{layer}.{stem}.{kind}"))
            }
            [stem, kind] => lookup(MODEL_NAMES, stem).map(|stem| format!("{stem}.{kind}")),
            _ => None,
        };
        translated.unwrap_or_else(|| name.into())
    }
}

fn missing(name: &str) -> Problem {
    Problem::damaged(format!("tensor {} is missing", quoted(name)))
}
