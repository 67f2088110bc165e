//! Applies LoRA adapters as two small products beside the one they adapt, so no weight is requantised.

use std::collections::BTreeSet;

use super::{Conventions, loader, names};
use crate::error::{Problem, ProblemKind, quoted};
use crate::format::{Adapter, Checkpoint, Matrix};

pub(super) struct Lora<'a> {
    checkpoint: &'a Checkpoint,
    conventions: &'a Conventions,
    used: BTreeSet<(usize, String)>,
}

/// One adapter's change to one matrix: `up · down`.
struct Change {
    first_row: usize,
    down: Matrix,
    up: Vec<Vec<f32>>,
}

impl<'a> Lora<'a> {
    pub(super) fn new(checkpoint: &'a Checkpoint, conventions: &'a Conventions) -> Self {
        Self { checkpoint, conventions, used: BTreeSet::new() }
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
                let values = up.decoded();
                let mut up: Vec<Vec<f32>> = values
                    .chunks(down.rows)
                    .map(|row| row.iter().map(|value| value * scale).collect())
                    .collect();
                if self.conventions.reorders_heads
                    && names::is_query_or_key(name)
                    && adapter.is_gguf != self.checkpoint.is_gguf()
                {
                    let stored = up.clone();
                    for (in_gguf, in_folder) in names::reordered_rows(*rows, head_size).enumerate() {
                        let (to, from) =
                            if adapter.is_gguf { (in_folder, in_gguf) } else { (in_gguf, in_folder) };
                        up[to].clone_from(&stored[from]);
                    }
                }
                changes.push(Change { first_row, down, up });
            }
            first_row += rows;
        }
        if changes.is_empty() || !is_sound {
            return Ok(None);
        }
        let downs: Vec<f32> = changes.iter().flat_map(|change| change.down.decoded()).collect();
        let rank = downs.len() / columns;
        let mut first_column = 0;
        let mut ups = vec![0.0; first_row * rank];
        for Change { first_row, down, up } in &changes {
            for (line, values) in ups.chunks_mut(rank).skip(*first_row).zip(up) {
                line[first_column..][..down.rows].copy_from_slice(values);
            }
            first_column += down.rows;
        }
        Ok(Some([Matrix::of_floats(columns, &downs), Matrix::of_floats(rank, &ups)]))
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

fn mismatch(adapter: &Adapter, cause: &str) -> Problem {
    let remedy = "use the model that the adapter was trained on, or merge the two with PEFT or MLX";
    Problem::new(ProblemKind::Unsupported, cause, remedy).in_file(&adapter.name)
}
