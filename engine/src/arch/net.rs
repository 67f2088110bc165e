//! What an architecture writes its forward pass on. Tensors go by their GGUF names, less `.weight`,
//! and inside a layer less its `blk.N.` too.

use std::sync::Arc;

use super::lora::Lora;
use super::weights::Weights;
use super::{Architecture, Export, Network, Settings, names};
use crate::error::Problem;
use crate::format::{Checkpoint, Format, Matrix, Original};
use crate::graph::{Builder, Lookup, Norm, Value};

pub(super) struct Net<'a> {
    pub checkpoint: &'a Checkpoint,
    pub architecture: &'a Architecture,
    pub settings: Settings,
    pub weights: Weights<'a>,
    pub graph: Builder,
    pub export: Export,
    lora: Lora<'a>,
    prefix: String,
}

impl<'a> Net<'a> {
    pub(super) fn new(checkpoint: &'a Checkpoint, architecture: &'a Architecture) -> Result<Self, Problem> {
        let mut net = Self {
            checkpoint,
            architecture,
            settings: Settings::default(),
            weights: Weights::new(checkpoint, architecture),
            graph: Builder::default(),
            export: Export::new(architecture.name),
            lora: Lora::new(checkpoint, architecture),
            prefix: String::new(),
        };
        net.settings = net.read_settings()?;
        Ok(net)
    }

    pub(super) fn finish(mut self) -> Result<Network, Vec<Problem>> {
        self.lora.unused().for_each(|problem| self.weights.note(problem));
        self.weights.finish()?;
        Ok(Network { graph: self.graph.finish(), settings: self.settings, export: self.export })
    }

    /// Calls `layer` with each layer's number and input, and gives the last one's result.
    pub(super) fn layers(
        &mut self,
        mut hidden: Value,
        mut layer: impl FnMut(&mut Self, usize, Value) -> Value,
    ) -> Value {
        for number in 0..self.settings.layers {
            self.graph.cut(hidden);
            self.prefix = format!("blk.{number}.");
            hidden = layer(self, number, hidden);
        }
        self.prefix.clear();
        self.graph.cut(hidden);
        hidden
    }

    pub(super) fn embed(&mut self, scale: f32) -> Value {
        let table = self.matrix("token_embd", self.settings.vocabulary, self.settings.width);
        self.graph.embed(table, Lookup::Id, scale)
    }

    pub(super) fn add_lookup(&mut self, sum: Value, name: &str, by: Lookup, rows: usize) {
        let table = self.matrix(name, rows, self.settings.width);
        let added = self.graph.embed(table, by, 1.0);
        self.add(sum, added);
    }

    /// Adds the product or norm just made to `sum`.
    pub(super) fn add(&mut self, sum: Value, added: Value) {
        self.graph.add(sum, added);
    }

    pub(super) fn rms_norm(&mut self, name: &str, input: Value) -> Value {
        let norm = self.norm(name, self.graph.width(input));
        self.graph.norm(input, norm)
    }

    pub(super) fn layer_norm(&mut self, name: &str, input: Value) -> Value {
        let width = self.graph.width(input);
        let norm =
            Norm { bias: Some(self.vector(&format!("{name}.bias"), width, 0.0)), ..self.norm(name, width) };
        self.graph.norm(input, norm)
    }

    pub(super) fn norm(&mut self, name: &str, width: usize) -> Norm {
        let offset = if self.checkpoint.is_gguf() { 0.0 } else { self.architecture.gain_offset };
        Norm {
            gain: self.vector(&format!("{name}.weight"), width, offset),
            bias: None,
            epsilon: self.settings.epsilon,
        }
    }

    /// The products with these matrices, of these many rows, side by side. Each has its bias and its
    /// adapters, if the files hold any.
    pub(super) fn linear(&mut self, input: Value, parts: &[(&str, usize)]) -> Value {
        let columns = self.graph.width(input);
        let weights = parts.iter().map(|&(name, rows)| self.matrix(name, rows, columns)).collect();
        self.product(input, parts, weights)
    }

    pub(super) fn product(&mut self, input: Value, parts: &[(&str, usize)], weights: Vec<Matrix>) -> Value {
        let biases = parts.iter().map(|(name, rows)| {
            let name = format!("{name}.bias");
            (*rows, self.has(&name).then(|| self.vector(&name, *rows, 0.0)))
        });
        let biases: Vec<_> = biases.collect();
        // Sizes are believed only while the tensors bear them out.
        let has_bias = biases.iter().any(|(_, bias)| bias.is_some()) && self.weights.is_sound();
        let joined =
            biases.iter().flat_map(|(rows, bias)| bias.as_deref().map_or(vec![0.0; *rows], <[f32]>::to_vec));
        let sum = self.graph.linear(input, weights, has_bias.then(|| joined.collect()));

        let named: Vec<_> =
            parts.iter().map(|&(name, rows)| (self.full_name(&format!("{name}.weight")), rows)).collect();
        match self.lora.factors(
            &named,
            self.graph.width(input),
            self.settings.heads.size,
            self.weights.is_sound(),
        ) {
            Ok(Some([down, up])) => {
                let narrow = self.graph.linear(input, vec![down], None);
                let added = self.graph.linear(narrow, vec![up], None);
                self.add(sum, added);
            }
            Ok(None) => {}
            Err(problem) => self.weights.note(problem),
        }
        sum
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.weights.has(&self.full_name(name))
    }

    pub(super) fn matrix(&mut self, name: &str, rows: usize, columns: usize) -> Matrix {
        let name = self.full_name(&format!("{name}.weight"));
        let Some(matrix) = self.weights.take(&name, &[rows, columns]) else {
            return placeholder(rows, columns);
        };
        let pieces = match self.reordering(&name, rows) {
            Some(order) => order.map(|row| matrix.slice(row..row + 1).data).collect(),
            None => vec![matrix.data.clone()],
        };
        self.export.tensors.push(Original {
            name,
            shape: vec![rows, columns],
            format: matrix.format,
            pieces,
        });
        matrix
    }

    /// One matrix for each expert: from one tensor, or from one each as in folders and old GGUFs.
    pub(super) fn expert_matrices(
        &mut self,
        name: &str,
        experts: usize,
        rows: usize,
        columns: usize,
    ) -> Vec<Matrix> {
        let (stacked, shape) = (self.full_name(&format!("{name}_exps.weight")), vec![experts, rows, columns]);
        let matrices: Option<Vec<Matrix>> =
            if self.checkpoint.is_gguf() && !self.has(&format!("{name}.0.weight")) {
                let whole = self.weights.take(&stacked, &shape);
                whole.map(|whole| {
                    (0..experts).map(|expert| whole.slice(expert * rows..(expert + 1) * rows)).collect()
                })
            } else {
                let each = (0..experts).map(|expert| {
                    self.weights.take(&format!("{}{name}.{expert}.weight", self.prefix), &shape[1..])
                });
                each.collect::<Vec<_>>().into_iter().collect()
            };
        let Some(matrices) = matrices else { return vec![placeholder(rows, columns); experts] };
        let (format, pieces) =
            (matrices[0].format, matrices.iter().map(|matrix| matrix.data.clone()).collect());
        if matrices.iter().any(|matrix| matrix.format != format) {
            self.weights.note(Problem::unsupported(
                "a layer whose experts differ in format",
                "layers whose experts are alike",
            ));
        }
        self.export.tensors.push(Original { name: stacked, shape, format, pieces });
        matrices
    }

    fn vector(&mut self, name: &str, length: usize, offset: f32) -> Arc<[f32]> {
        let name = self.full_name(name);
        let Some(vector) = self.weights.take(&name, &[length]) else { return Arc::default() };
        let values: Arc<[f32]> = vector.decoded().into_iter().map(|value| value + offset).collect();
        match self.reordering(&name, length) {
            Some(order) => self.export.vector(&name, &order.map(|row| values[row]).collect::<Vec<_>>()),
            None => self.export.vector(&name, &values),
        }
        values
    }

    fn reordering(&self, name: &str, rows: usize) -> Option<impl Iterator<Item = usize> + use<>> {
        let is_needed =
            self.architecture.reorders_heads && !self.checkpoint.is_gguf() && names::is_query_or_key(name);
        is_needed.then(|| names::reordered_rows(rows, self.settings.heads.size))
    }

    fn full_name(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }
}

pub(super) fn placeholder(rows: usize, columns: usize) -> Matrix {
    Matrix { format: Format::F32, rows, columns, data: Vec::new().into() }
}
