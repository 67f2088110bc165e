//! What adapters change other than beside a product: the tensors that they hold whole, and the embeddings.

use std::collections::{BTreeMap, BTreeSet};

use half::f16;
use half::slice::HalfFloatSliceExt;
use rayon::prelude::*;

use super::read::{Adapter, as_matrix, transposed};
use super::settings::MERGE;
use crate::error::{Problem, ProblemKind, quoted};
use crate::format::{Format, Matrix, Tensor, truncation};

const EMBEDDINGS: &str = "embed_tokens.weight";
const OUTPUT: &str = "lm_head.weight";
/// PEFT saves the table that a LoRA was trained on, in case it differs from the model's.
const FROZEN: &str = ".base_layer.";

/// Takes those tensors out of the adapters, and changes the model's.
pub(in crate::format) fn apply(
    adapters: &mut [Adapter],
    tensors: &mut BTreeMap<String, Tensor>,
    is_gguf: bool,
) -> Result<(), Problem> {
    let ending =
        |end: &str| tensors.keys().find(|name| name.ends_with(end)).map_or(end, String::as_str).to_string();
    let [embeddings, output] = if is_gguf {
        ["token_embd.weight", "output.weight"].map(String::from)
    } else {
        [EMBEDDINGS, OUTPUT].map(ending)
    };
    let mut model = Model { tensors, embeddings, output, trained: BTreeSet::new() };
    // Each step builds on the last, whichever adapter it is from.
    for step in [Model::take_frozen, Model::take_trained, Model::merge_embeddings] {
        for adapter in adapters.iter_mut() {
            step(&mut model, adapter).map_err(|problem| problem.in_file(&adapter.name))?;
        }
    }
    Ok(())
}

struct Model<'a> {
    tensors: &'a mut BTreeMap<String, Tensor>,
    /// The names of its two tables. It lacks the second if they are tied.
    embeddings: String,
    output: String,
    trained: BTreeSet<String>,
}

impl Model<'_> {
    fn take_frozen(&mut self, adapter: &mut Adapter) -> Result<(), Problem> {
        for (name, tensor) in
            adapter.tensors.extract_if(.., |name, _| name.contains(FROZEN) && is_whole(name))
        {
            let own = self.own_name(&name.replace(FROZEN, "."));
            let is_tied = own == self.output && !self.tensors.contains_key(&own);
            self.replace(if is_tied { self.embeddings.clone() } else { own }, &name, tensor)?;
        }
        Ok(())
    }

    fn take_trained(&mut self, adapter: &mut Adapter) -> Result<(), Problem> {
        for (name, tensor) in adapter.tensors.extract_if(.., |name, _| is_whole(name)) {
            let own = self.own_name(&name);
            if !self.trained.insert(own.clone()) {
                let cause =
                    format!("tensor {} replaces one that another adapter has replaced", quoted(&name));
                return Err(Problem::new(ProblemKind::Unsupported, cause, "apply only one of the two"));
            }
            if own == self.embeddings || own == self.output {
                self.untie();
            }
            self.replace(own, &name, tensor)?;
        }
        Ok(())
    }

    /// A lookup has no product for a change to stand beside, so the table is written anew.
    fn merge_embeddings(&mut self, adapter: &mut Adapter) -> Result<(), Problem> {
        let [down, up] = match adapter.is_gguf {
            true => ["token_embd.weight.lora_a", "token_embd.weight.lora_b"],
            false => ["embed_tokens.lora_embedding_A", "embed_tokens.lora_embedding_B"],
        }
        .map(|end| adapter.tensors.extract_if(.., |name, _| name.ends_with(end)).next());
        let Some((name, _)) = down.as_ref().or(up.as_ref()) else { return Ok(()) };
        let [down, up] = [&down, &up].map(|factor| as_matrix(&factor.as_ref()?.1));
        // GGUF has a row for each token already.
        let by_token = down.map(|down| if adapter.is_gguf { down } else { transposed(&down) });
        let table = self.tensors.get(&self.embeddings).and_then(as_matrix);
        let fitting = table.zip(by_token).zip(up).filter(|((table, by_token), up)| {
            (by_token.rows, by_token.columns, up.rows) == (table.rows, up.columns, table.columns)
        });
        let Some(((table, by_token), up)) = fitting else {
            return Err(mismatch(format!(
                "tensor {} and its pair do not fit this model's embeddings",
                quoted(name)
            )));
        };
        if !adapter.keeps_ties {
            self.untie();
        }
        let merged = merged(&table, &by_token, &transposed(&up), adapter.scale(name, up.columns));
        self.tensors.insert(self.embeddings.clone(), merged);
        Ok(())
    }

    fn own_name(&self, name: &str) -> String {
        let tables = [(EMBEDDINGS, &self.embeddings), (OUTPUT, &self.output)];
        tables.into_iter().find(|(end, _)| name.ends_with(end)).map_or(name, |(_, own)| own).into()
    }

    fn untie(&mut self) {
        if let Some(table) = self.tensors.get(&self.embeddings).cloned() {
            self.tensors.entry(self.output.clone()).or_insert(table);
        }
    }

    fn replace(&mut self, own: String, name: &str, tensor: Tensor) -> Result<(), Problem> {
        let name = quoted(name);
        let Some(old) = self.tensors.get_mut(&own) else {
            let cause =
                format!("tensor {name} is to replace one that the model does not have under that name");
            let remedy = format!("apply it to the safetensors that it was trained on, or {MERGE}");
            return Err(Problem::new(ProblemKind::Unsupported, cause, remedy));
        };
        if old.shape != tensor.shape {
            let (found, expected) = (&tensor.shape, &old.shape);
            let cause = format!("tensor {name} has the shape {found:?}, but the model's has {expected:?}");
            if found.get(1..) != expected.get(1..) || own != self.embeddings && own != self.output {
                return Err(mismatch(cause));
            }
            let remedy = format!("its vocabulary was changed, so {MERGE} with the adapter's tokenizer");
            return Err(Problem::new(ProblemKind::Unsupported, cause, remedy));
        }
        *old = tensor;
        Ok(())
    }
}

fn is_whole(name: &str) -> bool {
    !name.contains(".lora_") && (name.ends_with(".weight") || name.ends_with(".bias"))
}

fn mismatch(cause: String) -> Problem {
    Problem::new(ProblemKind::Unsupported, cause, "use the model that the adapter was trained on")
}

/// `table + scale * by_token · directions`, in F16.
fn merged(table: &Matrix, by_token: &Matrix, directions: &Matrix, scale: f32) -> Tensor {
    let (amounts, directions) = (by_token.decoded(), directions.decoded());
    let mut data = vec![0; Format::F16.bytes_for(table.rows * table.columns)];
    let merge = |(token, bytes): (usize, &mut [u8])| {
        let mut values = table.slice(token..token + 1).decoded();
        let amounts = &amounts[token * by_token.columns..];
        for (direction, amount) in directions.chunks(table.columns).zip(amounts) {
            values.iter_mut().zip(direction).for_each(|(value, part)| *value += scale * amount * part);
        }
        let mut halves = vec![f16::ZERO; values.len()];
        halves.convert_from_f32_slice(&values);
        bytes.copy_from_slice(bytemuck::cast_slice(&halves));
    };
    data.par_chunks_mut(Format::F16.bytes_for(table.columns)).enumerate().for_each(truncation::shared(merge));
    Tensor { shape: vec![table.rows, table.columns], format: Ok(Format::F16), data: data.into() }
}
