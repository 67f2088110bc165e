//! Small seeded graphs, each made to exercise one kernel in all its forms.

use std::sync::Arc;

use keel_shaders::Kernel;

use crate::format::{Format, Matrix};
use crate::gpu::{Detail, Requirement};
use crate::graph::{
    Activation, Attention, Batch, Builder, Graph, Heads, Lookup, Mask, Norm, Pairing, Pooling, Rotary,
    Routing, Scope, Shape, Value,
};

const GATES: [Activation; 3] = [Activation::Silu, Activation::GeluTanh, Activation::Gelu];

#[derive(Clone, Copy)]
pub(super) struct Recipe {
    pub requirement: Requirement,
    pub rows: usize,
    pub columns: usize,
    /// How many copies of its matrix a product goes through in turn.
    pub copies: usize,
    /// For a timing: how often to run the kernel's commonest form, instead of each form once.
    pub repeats: Option<usize>,
    pub seed: u64,
}

pub(super) struct Subject {
    pub graph: Graph,
    pub inputs: Vec<Value>,
    pub outputs: Vec<Value>,
    /// Of one run of the kernel.
    pub work: f64,
}

struct Maker {
    recipe: Recipe,
    format: Format,
    graph: Builder,
    inputs: Vec<Value>,
    random: fastrand::Rng,
}

impl Recipe {
    pub(super) fn subject(mut self, step: &Batch) -> Subject {
        let format =
            if let Detail::Weights { format, .. } = self.requirement.detail { format } else { Format::F32 };
        self.columns = self.columns.next_multiple_of(format.spec().block_weights);
        let random = fastrand::Rng::with_seed(self.seed);
        let mut maker = Maker { recipe: self, format, graph: Builder::default(), inputs: Vec::new(), random };
        let values = (step.tokens.len() * self.columns) as f64;
        let (outputs, work) = match (self.requirement.kernel, self.requirement.detail) {
            (_, Detail::Heads { size, together, .. }) => {
                let heads = Heads { query: 2 * together, kv: 2, size };
                let positions: f64 = step.tokens.iter().map(|token| f64::from(token.position) + 1.0).sum();
                (maker.attention(heads), 2.0 * positions * (heads.query * size) as f64)
            }
            (Kernel::Route | Kernel::Gather | Kernel::Combine, _)
            | (_, Detail::Weights { routed: true, .. }) => (maker.experts(), values * self.rows as f64),
            (Kernel::MatVec | Kernel::MatFew | Kernel::MatMul, _) => {
                (maker.products(), values * self.rows as f64)
            }
            (kernel, _) => (maker.vectors(kernel), values),
        };
        Subject { graph: maker.graph.finish_keeping(&outputs), inputs: maker.inputs, outputs, work }
    }
}

impl Maker {
    fn input(&mut self, width: usize, scope: Scope) -> Value {
        self.inputs.push(self.graph.input(Shape { width, scope }));
        self.inputs[self.inputs.len() - 1]
    }

    fn matrix(&mut self, rows: usize) -> Matrix {
        Matrix::random(self.format, rows, self.recipe.columns, &mut self.random)
    }

    fn vector(&mut self, length: usize) -> Arc<[f32]> {
        (0..length).map(|_| 0.5 + self.random.f32()).collect()
    }

    fn norm(&mut self, width: usize, centred: bool) -> Norm {
        Norm { gain: self.vector(width), bias: centred.then(|| self.vector(width)), epsilon: 0.5 }
    }

    fn forms(&self, count: usize) -> Vec<usize> {
        self.recipe.repeats.map_or_else(|| (0..count).collect(), |repeats| vec![0; repeats])
    }

    fn vectors(&mut self, kernel: Kernel) -> Vec<Value> {
        let Recipe { rows, columns, .. } = self.recipe;
        match kernel {
            // Loading uploads the table, which is all that the checksum needs.
            Kernel::Embed | Kernel::Checksum => {
                let table = self.matrix(rows);
                let sum = self.graph.embed(table.clone(), Lookup::Id, 1.5);
                for _ in 1..self.forms(2).len() {
                    let added = self.graph.embed(table.clone(), Lookup::Segment, 1.0);
                    self.graph.add(sum, added);
                }
                vec![sum]
            }
            Kernel::Norm => {
                let [input, sum] = [(); 2].map(|()| self.input(columns, Scope::Tokens));
                let normed = self.forms(3).into_iter().map(|form| {
                    let norm = self.norm(columns, form == 1);
                    let normed = self.graph.norm(input, norm);
                    if form == 2 { (self.graph.add(sum, normed), sum).1 } else { normed }
                });
                let normed: Vec<_> = normed.collect();
                self.inputs.retain(|input| *input != sum || normed.contains(input));
                normed
            }
            Kernel::Activate => {
                let input = self.input(2 * columns, Scope::Tokens);
                let activated = self.forms(4).into_iter().map(|form| match GATES.get(form) {
                    Some(&function) => self.graph.gated(input, function),
                    None => self.graph.activate(input, Activation::SoftCap(2.0)),
                });
                activated.collect()
            }
            Kernel::Pool => {
                let (input, poolings) =
                    (self.input(columns, Scope::Tokens), [Pooling::Mean, Pooling::First, Pooling::Last]);
                self.forms(3).into_iter().map(|form| self.graph.pool(input, poolings[form])).collect()
            }
            Kernel::Pick => {
                let logits = self.input(columns, Scope::Outputs);
                self.forms(1).into_iter().for_each(|_| self.graph.pick(logits));
                Vec::new()
            }
            _ => Vec::new(),
        }
    }

    fn products(&mut self) -> Vec<Value> {
        let Recipe { rows, columns, seed, requirement, copies, repeats } = self.recipe;
        let (input, whole) = (self.input(columns, Scope::Tokens), self.matrix(rows));
        let (parts, bias) = (vec![self.matrix(rows / 3), self.matrix(rows - rows / 3)], self.vector(rows));
        let sum = self.graph.linear(input, parts, Some(bias.clone()));
        let copies: Vec<_> =
            (0..copies).map(|_| Matrix { data: whole.data.to_vec().into(), ..whole }).collect();
        for copy in copies.iter().cycle().take(self.forms(2).len() - 1) {
            let added = self.graph.linear(input, vec![copy.clone()], None);
            self.graph.add(sum, added);
        }
        if requirement.kernel == Kernel::MatMul || repeats.is_some() {
            return vec![sum];
        }
        let [first, second] = [(); 2].map(|()| self.norm(columns, false));
        let normed = self.graph.norm(input, first);
        let biased = self.graph.linear(normed, vec![whole.clone()], Some(bias));
        let (normed, up) = (self.graph.norm(input, second), self.matrix(rows));
        let gate_and_up = self.graph.linear(normed, vec![whole, up], None);
        vec![sum, biased, self.graph.gated(gate_and_up, GATES[seed as usize % 3])]
    }

    fn experts(&mut self) -> Vec<Value> {
        let Recipe { rows, columns, seed, repeats, .. } = self.recipe;
        let routing = Routing { experts: 5, used: 2, normalised: seed.is_multiple_of(2) };
        let [input, scores] = [columns, routing.experts].map(|width| self.input(width, Scope::Tokens));
        let routes = self.graph.route(scores, routing);
        let mut weights = |parts: usize, rows| -> Vec<Vec<Matrix>> {
            (0..routing.experts).map(|_| (0..parts).map(|_| self.matrix(rows)).collect()).collect()
        };
        let (whole, halves) = (weights(1, rows / 2), weights(2, rows / 2));
        let sum = self.input(rows / 2, Scope::Tokens);
        if let Some(repeats) = repeats {
            for _ in 0..repeats {
                let results = self.graph.experts([input, routes], whole.clone(), routing);
                self.graph.add_combined(sum, [results, routes], routing);
            }
            return vec![sum];
        }
        let gate_and_up = self.graph.experts([input, routes], halves, routing);
        let activated = self.graph.gated(gate_and_up, Activation::Silu);
        let each = self.input(columns, Scope::Routes(routing.used));
        let results = self.graph.experts([each, routes], whole, routing);
        [activated, results]
            .into_iter()
            .for_each(|added| self.graph.add_combined(sum, [added, routes], routing));
        vec![sum]
    }

    /// The second form has all that the first lacks. Seeds take turns at pairings and reaches.
    fn attention(&mut self, heads: Heads) -> Vec<Value> {
        let (input, seed) = (self.input(heads.input_width(), Scope::Tokens), self.recipe.seed);
        let attended = self.forms(2).into_iter().map(|form| {
            let pairs = if form == 0 { heads.size / 2 } else { heads.size.div_ceil(4) };
            let rotary = Rotary {
                frequencies: (0..pairs).map(|pair| 1000f64.powf(-(pair as f64) / pairs as f64)).collect(),
                pairing: [Pairing::Neighbours, Pairing::Halves][(form + seed as usize / 2) % 2],
                magnitude: [1.0, 1.2][form],
                long: None,
            };
            let attention = Attention {
                heads,
                rotary,
                norms: (form == 1).then(|| [(); 2].map(|()| self.norm(heads.size, false))),
                scale: 0.6 * (heads.size as f32).powf(-0.5),
                soft_cap: (form == 1).then_some(2.0),
                mask: [Mask::Causal, if seed.is_multiple_of(2) { Mask::Window(45) } else { Mask::Whole }]
                    [form],
            };
            self.graph.attention(input, attention)
        });
        attended.collect()
    }
}
