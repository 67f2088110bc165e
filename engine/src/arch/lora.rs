//! Applies LoRA adapters as two small products beside the one they adapt, so no weight is requantised.

use std::collections::BTreeSet;

use super::{Conventions, loader, names};
use crate::error::{Problem, ProblemKind, quoted};
use crate::format::{Adapter, Checkpoint, Matrix};
use crate::graph::RecurrentHeads;

pub(super) struct Lora<'a> {
    checkpoint: &'a Checkpoint,
    conventions: &'a Conventions,
    /// A delta net's heads, if GGUF has its value heads in another order than folders do.
    pub tiled_heads: Option<RecurrentHeads>,
    used: BTreeSet<(usize, String)>,
}

/// One adapter's change to one matrix: `up · down`.
struct Change {
    first_row: usize,
    down: Vec<Vec<f32>>,
    up: Vec<Vec<f32>>,
}

impl<'a> Lora<'a> {
    pub(super) fn new(checkpoint: &'a Checkpoint, conventions: &'a Conventions) -> Self {
        Self { checkpoint, conventions, tiled_heads: None, used: BTreeSet::new() }
    }

    /// The two factors that adapt one product's matrices: every adapter's A stacked, and their Bs
    /// along a diagonal. Unless the model `is_sound`, adapters are only checked.
    pub(super) fn factors(
        &mut self,
        parts: &[(String, usize)],
        columns: usize,
        head_size: usize,
        is_sound: bool,
    ) -> Result<Option<[Matrix; 2]>, Problem> {
        let mut changes = Vec::new();
        let mut first_row = 0;
        for (name, rows) in parts {
            for (index, adapter) in self.checkpoint.adapters.iter().enumerate() {
                let Some(([down, up], scale)) = self.pair(index, adapter, name, *rows, columns)? else {
                    continue;
                };
                let lines = |factor: &Matrix, scale: f32| -> Vec<Vec<f32>> {
                    let scaled = |line: &[f32]| line.iter().map(|value| value * scale).collect();
                    factor.decoded().chunks(factor.columns).map(scaled).collect()
                };
                let (mut down, mut up) = (lines(&down, 1.0), lines(&up, scale));
                if is_sound && adapter.is_gguf != self.checkpoint.is_gguf() {
                    let [of_rows, of_columns] = self.orders(name, *rows, head_size);
                    reorder(&mut up, &of_rows, adapter.is_gguf);
                    down.iter_mut().for_each(|line| reorder(line, &of_columns, adapter.is_gguf));
                }
                changes.push(Change { first_row, down, up });
            }
            first_row += rows;
        }
        if changes.is_empty() || !is_sound {
            return Ok(None);
        }
        let downs: Vec<f32> = changes.iter().flat_map(|change| change.down.concat()).collect();
        let rank = downs.len() / columns;
        let mut first_column = 0;
        let mut ups = vec![0.0; first_row * rank];
        for Change { first_row, down, up } in &changes {
            for (line, values) in ups.chunks_mut(rank).skip(*first_row).zip(up) {
                line[first_column..][..down.len()].copy_from_slice(values);
            }
            first_column += down.len();
        }
        Ok(Some([Matrix::of_floats(columns, &downs), Matrix::of_floats(rank, &ups)]))
    }

    /// Where a folder has each of a GGUF matrix's rows, and each of its columns. Empty where the two agree.
    fn orders(&self, name: &str, rows: usize, head_size: usize) -> [Vec<usize>; 2] {
        if self.conventions.reorders_heads && names::is_query_or_key(name) {
            return [names::reordered_rows(rows, head_size).collect(), Vec::new()];
        }
        let Some(heads @ RecurrentHeads { key_heads, value_heads, value_size, .. }) = self.tiled_heads else {
            return Default::default();
        };
        let tiled = |start: usize, size: usize| {
            let first = move |head: usize| {
                start + (head % key_heads * (value_heads / key_heads) + head / key_heads) * size
            };
            (0..start).chain((0..value_heads).map(first).flat_map(move |first| first..first + size)).collect()
        };
        match name.split('.').nth(2) {
            Some("attn_qkv") => [tiled(heads.starts()[2], value_size), Vec::new()],
            Some("attn_gate") => [tiled(0, value_size), Vec::new()],
            Some("ssm_alpha" | "ssm_beta") => [tiled(0, 1), Vec::new()],
            Some("ssm_out") => [Vec::new(), tiled(0, value_size)],
            _ => Default::default(),
        }
    }

    /// An adapter's two factors for one matrix, and their scale.
    fn pair(
        &mut self,
        index: usize,
        adapter: &Adapter,
        name: &str,
        rows: usize,
        columns: usize,
    ) -> Result<Option<([Matrix; 2], f32)>, Problem> {
        let spellings: Vec<[String; 2]> = if adapter.is_gguf {
            vec![["a", "b"].map(|side| format!("{name}.lora_{side}"))]
        } else {
            let stems = names::in_folders(self.conventions, name);
            let whole = stems
                .iter()
                .flat_map(|stem| names::PREFIXES.iter().map(move |prefix| format!("{prefix}{stem}")));
            whole
                .map(|name| ["A", "B"].map(|side| name.replace(".weight", &format!(".lora_{side}.weight"))))
                .collect()
        };
        let Some([down, up]) = spellings.into_iter().find(|[down, _]| adapter.tensors.contains_key(down))
        else {
            return Ok(None);
        };
        self.used.extend([(index, down.clone()), (index, up.clone())]);
        let rank = adapter.tensors[&down].shape.first().map_or(1, |rank| *rank.max(&1));
        let checked = |name: &str, shape: [usize; 2]| {
            loader::checked(name, adapter.tensors.get(name), &shape)
                .map_err(|problem| mismatch(adapter, &problem.cause))
        };
        let factors = [checked(&down, [rank, columns])?, checked(&up, [rows, rank])?];
        Ok(Some((factors, adapter.scale(&down, rank))))
    }

    pub(super) fn unused(&self) -> impl Iterator<Item = Problem> {
        self.checkpoint.adapters.iter().enumerate().filter_map(|(index, adapter)| {
            let name = adapter.tensors.keys().find(|name| !self.used.contains(&(index, name.to_string())))?;
            Some(mismatch(
                adapter,
                &format!("tensor {} adapts none of this model's dense projections", quoted(name)),
            ))
        })
    }
}

/// Takes `items` from one kind of file's order to the other's.
fn reorder<T: Clone>(items: &mut [T], order: &[usize], is_from_gguf: bool) {
    let stored = items.to_vec();
    for (in_gguf, &in_folder) in order.iter().enumerate() {
        let (to, from) = if is_from_gguf { (in_folder, in_gguf) } else { (in_gguf, in_folder) };
        items[to].clone_from(&stored[from]);
    }
}

fn mismatch(adapter: &Adapter, cause: &str) -> Problem {
    let remedy = "use the model that the adapter was trained on, in the same kind of file, or merge the two with PEFT or MLX";
    Problem::new(ProblemKind::Unsupported, cause, remedy).in_file(&adapter.name)
}
