//! What an architecture writes its forward pass on. Tensors go by their GGUF names, less `.weight`,
//! and inside a layer less its `blk.N.` too.

use std::ops::Range;
use std::sync::Arc;

use keel_core::ImageTraits;

use super::loader::TensorLoader;
use super::lora::Lora;
use super::vision::Vision;
use super::{Conventions, Export, Role, Settings, names};
use crate::error::Problem;
use crate::format::{Checkpoint, Format, Matrix, Original};
use crate::graph::{Builder, Graph, Lookup, Norm, Scope, Value, Weight, Weights};

pub(crate) struct Network {
    pub graph: Graph,
    pub weights: Weights,
    pub settings: Settings,
    pub export: Export,
    /// Or why it sees no images.
    pub vision: Result<Vision, Problem>,
    pub role: Role,
    pub has_draft_head: bool,
}

pub(super) struct Net<'a> {
    pub checkpoint: &'a Checkpoint,
    pub conventions: &'a Conventions,
    pub settings: Settings,
    pub tensors: TensorLoader<'a>,
    pub graph: Builder,
    pub export: Export,
    pub lora: Lora<'a>,
    /// What the files leave to be added to each gain of a norm.
    pub gain_offset: f32,
    pub images: ImageTraits,
    pub role: Role,
    /// What each step gives for a draft head.
    pub hidden: Option<Value>,
    prefix: String,
}

impl<'a> Net<'a> {
    pub(super) fn new(checkpoint: &'a Checkpoint, conventions: &'a Conventions) -> Self {
        Self {
            checkpoint,
            conventions,
            settings: Settings::default(),
            tensors: TensorLoader::new(checkpoint, conventions),
            graph: Builder::default(),
            export: Export::new(conventions.name, conventions.is_exported),
            lora: Lora::new(checkpoint, conventions),
            gain_offset: if checkpoint.is_gguf() { 0.0 } else { conventions.gain_offset },
            images: ImageTraits::default(),
            role: Role::Model,
            hidden: None,
            prefix: String::new(),
        }
    }

    pub(super) fn finish(mut self, vision: Result<Vision, Problem>) -> Result<Network, Vec<Problem>> {
        let (role, has_draft_head) = (self.role, self.has_draft_head());
        if role == Role::Head {
            self.images.width = self.settings.width;
            self.tensors.ignore_all();
        } else {
            self.lora.unused().for_each(|problem| self.tensors.note(problem));
        }
        self.tensors.finish()?;
        let (mut graph, weights) = self.graph.finish(self.hidden.as_slice());
        (graph.images, graph.hidden) = (self.images, self.hidden);
        Ok(Network {
            graph,
            weights,
            settings: self.settings,
            export: self.export,
            vision,
            role,
            has_draft_head,
        })
    }

    /// Calls `layer` with each layer's number and input, and gives the last one's result.
    pub(super) fn layers(
        &mut self,
        mut hidden: Value,
        mut layer: impl FnMut(&mut Self, usize, Value) -> Value,
    ) -> Value {
        let (is_head, count) = (self.role == Role::Head, self.settings.layers);
        for number in if is_head { count..count + 1 } else { 0..count } {
            self.graph.next_stage();
            self.prefix = format!("blk.{number}.");
            if is_head {
                hidden = self.enter_head(hidden);
            }
            hidden = layer(self, number, hidden);
            hidden = self.splice(hidden, number + 1);
        }
        self.prefix.clear();
        self.graph.next_stage();
        hidden
    }

    pub(super) fn embed(&mut self, scale: f32) -> Value {
        let table = self.matrix("token_embd", self.settings.vocabulary, self.settings.width);
        let embedded = self.graph.embed(table, Lookup::Id, scale);
        self.splice(embedded, 0)
    }

    /// Brings in this plane of images' vectors, if they have so many. Qwen3-VL's DeepStack has one for each of its first layers.
    fn splice(&mut self, hidden: Value, plane: usize) -> Value {
        if plane * self.settings.width < self.images.width {
            self.graph.splice(hidden, plane)
        } else {
            hidden
        }
    }

    /// In these `rows` of a table, which are its last.
    pub(super) fn lookup(&mut self, name: &str, by: Lookup, rows: Range<usize>) -> Value {
        let name = self.full_name(&format!("{name}.weight"));
        let shape = vec![rows.len(), self.settings.width];
        let whole = self.tensors.take(&name, &[rows.end, shape[1]]);
        let table = whole.map_or_else(|| placeholder(shape[0], shape[1]), |whole| whole.slice(rows));
        self.export.tensors.push(Original {
            name: name.clone(),
            shape,
            format: table.format,
            pieces: vec![table.data.clone()],
        });
        let table = self.graph.weight(&name, vec![table]);
        self.graph.embed(table, by, 1.0)
    }

    pub(super) fn add(&mut self, left: Value, right: Value) -> Value {
        self.graph.add(left, right)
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

    pub(super) fn head_norm(&mut self, name: &str, input: Value) -> Value {
        let norm = self.norm(name, self.settings.heads.size);
        self.graph.head_norm(input, norm)
    }

    /// The `count` values at these places of each token, cut evenly into as many vectors as `scope` gives it.
    pub(super) fn select(
        &mut self,
        input: Value,
        scope: Scope,
        count: usize,
        place: impl Fn(usize) -> usize,
    ) -> Value {
        if !self.tensors.is_sound() {
            return self.graph.split(input, [count / scope.vectors_each()])[0];
        }
        self.graph.select_into(input, scope, (0..count).map(place))
    }

    /// Sizes are believed only while the tensors bear them out.
    pub(super) fn filled(&self, value: f32, length: usize) -> Vec<f32> {
        vec![value; if self.tensors.is_sound() { length } else { 0 }]
    }

    /// The rows and columns of a matrix whose size no setting gives.
    pub(super) fn measure(&mut self, name: &str) -> [usize; 2] {
        self.tensors
            .shape(&self.full_name(name))
            .map_err(|problem| self.tensors.note(problem))
            .unwrap_or([1; 2])
    }

    pub(super) fn norm(&mut self, name: &str, width: usize) -> Norm {
        let name = format!("{name}.weight");
        // Ollama's converter leaves the gains that only a draft head has as the folder had them.
        let found = self.tensors.name_in_file(&self.full_name(&name));
        let is_unconverted =
            self.checkpoint.is_gguf() && found.starts_with("mtp.") && !found.ends_with("_norm.weight");
        let offset = if is_unconverted { self.conventions.gain_offset } else { self.gain_offset };
        Norm { gain: self.vector(&name, width, offset), bias: None, epsilon: self.settings.epsilon }
    }

    /// The product with a matrix of this many rows, with its bias and its adapters if the files hold any.
    pub(super) fn linear(&mut self, input: Value, name: &str, rows: usize) -> Value {
        let [product] = self.linears(input, [(name, rows)]);
        product
    }

    /// Several projections of one input. Their adapters are applied together.
    pub(super) fn linears<const N: usize>(&mut self, input: Value, parts: [(&str, usize); N]) -> [Value; N] {
        let columns = self.graph.width(input);
        let weights = parts.map(|(name, rows)| (name, self.matrix(name, rows, columns)));
        self.products(input, weights)
    }

    pub(super) fn products<const N: usize>(
        &mut self,
        input: Value,
        weights: [(&str, Weight); N],
    ) -> [Value; N] {
        let named =
            weights.each_ref().map(|(name, weight)| (self.full_name(&format!("{name}.weight")), weight.rows));
        let products = weights.map(|(name, weight)| {
            let bias = format!("{name}.bias");
            let rows = weight.rows;
            let product = self.graph.matmul(input, weight);
            let bias = self.has(&bias).then(|| self.vector(&bias, rows, 0.0));
            bias.map_or(product, |bias| self.graph.bias(product, bias))
        });
        let columns = self.graph.width(input);
        let is_sound = self.tensors.is_sound();
        let factors = self.lora.factors(&named, columns, self.settings.heads.size, is_sound);
        let Ok(Some(factors)) = factors.map_err(|problem| self.tensors.note(problem)) else {
            return products;
        };
        let mut change = input;
        for (side, factor) in ["a", "b"].into_iter().zip(factors) {
            let weight = self.graph.weight(&format!("{}.lora_{side}", named[0].0), vec![factor]);
            change = self.graph.matmul(change, weight);
        }
        let changes =
            if N == 1 { [change; N] } else { self.graph.split(change, named.map(|(_, rows)| rows)) };
        std::array::from_fn(|part| self.add(products[part], changes[part]))
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.tensors.has(&self.full_name(name))
    }

    pub(super) fn matrix(&mut self, name: &str, rows: usize, columns: usize) -> Weight {
        let name = self.full_name(&format!("{name}.weight"));
        let Some(matrix) = self.tensors.take(&name, &[rows, columns]) else {
            return self.graph.weight(&name, vec![placeholder(rows, columns)]);
        };
        let pieces = match self.reordering(&name, rows) {
            Some(order) => order.map(|row| matrix.slice(row..row + 1).data).collect(),
            None => vec![matrix.data.clone()],
        };
        self.export.tensors.push(Original {
            name: name.clone(),
            shape: vec![rows, columns],
            format: matrix.format,
            pieces,
        });
        self.graph.weight(&name, vec![matrix])
    }

    /// All the numbers of a small tensor. Empty if it is wrong.
    pub(super) fn numbers(&mut self, name: &str, shape: &[usize]) -> Vec<f32> {
        self.tensors.take(&self.full_name(name), shape).map(|matrix| matrix.decoded()).unwrap_or_default()
    }

    pub(super) fn vector(&mut self, name: &str, length: usize, offset: f32) -> Arc<[f32]> {
        let name = self.full_name(name);
        let Some(vector) = self.tensors.take(&name, &[length]) else { return Arc::default() };
        let values: Arc<[f32]> = vector.decoded().into_iter().map(|value| value + offset).collect();
        match self.reordering(&name, length) {
            Some(order) => self.export.vector(&name, &order.map(|row| values[row]).collect::<Vec<_>>()),
            None => self.export.vector(&name, &values),
        }
        values
    }

    fn reordering(&self, name: &str, rows: usize) -> Option<impl Iterator<Item = usize> + use<>> {
        let is_needed =
            self.conventions.reorders_heads && !self.checkpoint.is_gguf() && names::is_query_or_key(name);
        is_needed.then(|| names::reordered_rows(rows, self.settings.heads.size))
    }

    pub(super) fn full_name(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }
}

pub(super) fn placeholder(rows: usize, columns: usize) -> Matrix {
    Matrix { format: Format::F32, rows, columns, data: Vec::new().into() }
}
