//! Hands an architecture its tensors by their GGUF names, checking the shape of each.
//!
//! A tensor that is wrong is noted and a placeholder is returned, so that one pass over the
//! architecture finds every problem. A graph with a placeholder in it is never run.

use std::collections::BTreeSet;

use super::{Conventions, names};
use crate::error::{Echo, Problem, ProblemKind, quoted};
use crate::format::gguf::CUT_OFF;
use crate::format::{Bytes, Checkpoint, Format, Matrix, Tensor};

/// Tables that follow from the settings, heads that were only for training, and a draft head, which has a graph of its own.
const UNNEEDED: &[&str] = &[
    "rotary_emb.inv_freq",
    "embeddings.position_ids",
    "cls.predictions.",
    "cls.seq_relationship.",
    "lm_head.dense.",
    "lm_head.layer_norm.",
    "lm_head.decoder.",
    "mtp.",
];
/// With this many problems, the settings are not those of the tensors, and more would only bury that.
const MAX_PROBLEMS: usize = 1000;

pub(super) struct TensorLoader<'a> {
    checkpoint: &'a Checkpoint,
    conventions: &'a Conventions,
    /// What the names of a folder's tensors start with.
    prefix: &'static str,
    /// The number of the layer after the last, which some files have under `mtp`.
    head: Option<usize>,
    used: BTreeSet<String>,
    problems: Vec<Problem>,
}

impl<'a> TensorLoader<'a> {
    pub(super) fn new(checkpoint: &'a Checkpoint, conventions: &'a Conventions) -> Self {
        let typical = checkpoint.tensors.keys().nth(checkpoint.tensors.len() / 2).map_or("", String::as_str);
        let prefixes = names::PREFIXES.iter().copied().filter(|prefix| typical.starts_with(prefix));
        let prefix = prefixes.max_by_key(|prefix| prefix.len()).unwrap_or_default();
        Self { checkpoint, conventions, prefix, head: None, used: BTreeSet::new(), problems: Vec::new() }
    }

    pub(super) fn name_head_after(&mut self, layers: usize) {
        self.head = Some(layers);
    }

    /// For a graph that is only a part of the model.
    pub(super) fn ignore_all(&mut self) {
        self.used.extend(self.checkpoint.tensors.keys().cloned());
    }

    pub(super) fn find(&self, name: &str) -> Option<&'a Tensor> {
        self.checkpoint.tensors.get(&self.name_in_file(name))
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.find(name).is_some()
    }

    pub(super) fn ignore(&mut self, name: &str) {
        self.used.insert(self.name_in_file(name));
    }

    /// A whole layer, by its number.
    pub(super) fn ignore_layer(&mut self, layer: usize) {
        let start = if self.checkpoint.is_gguf() {
            format!("blk.{layer}.")
        } else {
            format!("{}layers.{layer}.", self.prefix)
        };
        let names = self.checkpoint.tensors.range(start.clone()..).map(|(name, _)| name);
        self.used.extend(names.take_while(|name| name.starts_with(&start)).cloned());
    }

    pub(super) fn is_sound(&self) -> bool {
        self.problems.is_empty()
    }

    /// The number of rows in a table, which is named without its `.weight`.
    pub(super) fn rows(&self, table: &str) -> Result<usize, Problem> {
        self.shape(table).map(|[rows, _]| rows)
    }

    /// The sizes of a tensor with this many dimensions, which is named without its `.weight`.
    pub(super) fn shape<const N: usize>(&self, stem: &str) -> Result<[usize; N], Problem> {
        let name = self.name_in_file(&format!("{stem}.weight"));
        let shape = &self.checkpoint.tensors.get(&name).ok_or_else(|| missing(&name))?.shape;
        let sizes = <[usize; N]>::try_from(&shape[..]).ok();
        let sizes = sizes.filter(|sizes| sizes.iter().all(|size| (1..=0xff_ffff).contains(size)));
        sizes.ok_or_else(|| Problem::damaged(format!("tensor {} has the shape {shape:?}", quoted(&name))))
    }

    /// The tensor as a matrix, with all but the last of its dimensions as rows.
    pub(super) fn take(&mut self, name: &str, shape: &[usize]) -> Option<Matrix> {
        let name = self.name_in_file(name);
        let checked = checked(&name, self.checkpoint.tensors.get(&name), shape);
        self.used.insert(name);
        checked.map_err(|problem| self.note(problem)).ok()
    }

    /// A tensor of plain bytes.
    pub(super) fn take_bytes(&mut self, name: &str, shape: &[usize]) -> Option<Bytes> {
        let name = self.name_in_file(name);
        let checked = self.checkpoint.tensors.get(&name).ok_or_else(|| missing(&name)).and_then(|tensor| {
            let is_right =
                tensor.shape == shape && tensor.format.as_ref().is_err_and(|format| format == "U8");
            let wrong =
                || Problem::damaged(format!("tensor {} must be bytes of the shape {shape:?}", quoted(&name)));
            is_right.then(|| tensor.data.clone()).ok_or_else(wrong)
        });
        self.used.insert(name);
        checked.map_err(|problem| self.note(problem)).ok()
    }

    pub(super) fn note(&mut self, problem: Problem) {
        if self.problems.len() < MAX_PROBLEMS && !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
    }

    /// Gives every problem found, counting tensors that were never asked for: a model that needs
    /// them would answer wrongly without them.
    pub(super) fn finish(mut self) -> Result<(), Vec<Problem>> {
        for name in self.checkpoint.tensors.keys() {
            if !self.used.contains(name) && !UNNEEDED.iter().any(|part| name.contains(part)) {
                let architecture = self.checkpoint.architecture.escape_debug();
                let cause =
                    format!("tensor {} has no place in Keel's {architecture} architecture", quoted(name));
                let remedy = "the model is a variant that Keel does not run, or its settings are wrong";
                self.note(Problem::new(ProblemKind::Unsupported, cause, remedy));
            }
        }
        if self.problems.is_empty() { Ok(()) } else { Err(self.problems) }
    }

    /// The name that the files have for it, or else the likeliest.
    pub(super) fn name_in_file(&self, name: &str) -> String {
        let in_head =
            self.head.map(|layer| names::in_head(self.conventions, name, layer)).unwrap_or_default();
        if self.checkpoint.is_gguf() || self.conventions.is_renamed {
            let mut others = names::listed(self.conventions.spellings, name).into_iter().chain(in_head);
            let is_there = |name: &str| self.checkpoint.tensors.contains_key(name);
            return others.find(|other| is_there(other) && !is_there(name)).unwrap_or_else(|| name.into());
        }
        let stems = [names::in_folders(self.conventions, name), in_head].concat();
        let mut spellings =
            stems.iter().flat_map(|stem| names::PREFIXES.iter().map(move |prefix| format!("{prefix}{stem}")));
        spellings.find(|name| self.checkpoint.tensors.contains_key(name)).unwrap_or_else(|| {
            match stems.first() {
                Some(stem) if stem.starts_with("lm_head") => stem.clone(),
                Some(stem) => format!("{}{stem}", self.prefix),
                None => name.into(),
            }
        })
    }
}

pub(super) fn checked(name: &str, tensor: Option<&Tensor>, shape: &[usize]) -> Result<Matrix, Problem> {
    let tensor = tensor.ok_or_else(|| missing(name))?;
    let format = *tensor.format.as_ref().map_err(|format| {
        let known: Vec<&str> = Format::ALL.iter().map(|format| format.spec().name).collect();
        let echo = if format == CUT_OFF { Echo::OfTruncation } else { Echo::None };
        Problem { echo, ..Problem::unsupported(format!("the weight format {format}"), known.join(", ")) }
    })?;
    // Writers differ on whether a dimension of one is written.
    let significant = |shape: &[usize]| shape.iter().copied().filter(|size| *size != 1).collect::<Vec<_>>();
    if significant(&tensor.shape) != significant(shape) {
        let name = quoted(name);
        let found = &tensor.shape;
        return Err(Problem::damaged(format!(
            "tensor {name} has the shape {found:?}, but the settings imply {shape:?}"
        )));
    }
    let (rows, columns) = (shape[..shape.len() - 1].iter().product(), shape[shape.len() - 1]);
    Ok(Matrix { format, rows, columns, data: tensor.data.clone() })
}

fn missing(name: &str) -> Problem {
    Problem { echo: Echo::OfAbsentFile, ..Problem::damaged(format!("tensor {} is missing", quoted(name))) }
}
