//! Small seeded graphs, each made to exercise one kernel in all its forms.

use std::sync::Arc;

use keel_core::Batch;
use keel_shaders::Kernel;

use super::sizes::Sizes;
use super::sketch::Sketch;
use crate::format::Matrix;
use crate::gpu::requirements::Detail;
use crate::graph::{
    Activation, Attention, Builder, Graph, Heads, Lookup, Mask, Norm, Pairing, Pooling, Rotary, Routing,
    Scope, Shape, Value, Weight, Weights,
};

const GATES: [Activation; 3] = [Activation::Silu, Activation::GeluTanh, Activation::Gelu];

pub(super) struct Subject {
    pub graph: Graph,
    pub weights: Weights,
    pub inputs: Vec<Value>,
    pub outputs: Vec<Value>,
    /// Of one run of the kernel.
    pub work: f64,
}

struct Maker {
    sketch: Sketch,
    graph: Builder,
    inputs: Vec<Value>,
    random: fastrand::Rng,
}

impl Subject {
    /// Its work is that of this `step`.
    pub(super) fn new(sketch: &Sketch, step: &Batch) -> Self {
        let Sketch { requirement, repeats, seed, .. } = *sketch;
        let sizes = Sizes { columns: sketch.columns(), ..sketch.sizes };
        let sketch = Sketch { sizes, ..sketch.clone() };
        let mut maker = Maker {
            sketch,
            graph: Builder::default(),
            inputs: Vec::new(),
            random: fastrand::Rng::with_seed(seed),
        };
        let values = (step.tokens.len() * sizes.columns) as f64;
        let (outputs, work) = match (requirement.kernel, requirement.detail) {
            (_, Detail::Heads { size, together, .. }) => {
                let heads =
                    Heads { query: sizes.kv_heads * sizes.shares * together, kv: sizes.kv_heads, size };
                let positions: f64 = step.tokens.iter().map(|token| f64::from(token.position) + 1.0).sum();
                (maker.attention(heads), 2.0 * positions * (heads.query * size) as f64)
            }
            _ if requirement.has_experts() => {
                (maker.experts(), values * (sizes.used_experts * sizes.rows) as f64)
            }
            (Kernel::MatVec | Kernel::MatFew | Kernel::MatMul, _) => {
                let outputs =
                    if repeats.is_some() { vec![maker.repeated_product()] } else { maker.products() };
                (outputs, values * sizes.rows as f64)
            }
            (kernel, _) => (maker.vectors(kernel), values),
        };
        let (graph, weights) = maker.graph.finish(&outputs);
        Self { graph, weights, inputs: maker.inputs, outputs, work }
    }
}

impl Maker {
    fn input(&mut self, width: usize, scope: Scope) -> Value {
        self.inputs.push(self.graph.input(Shape { width, scope }));
        self.inputs[self.inputs.len() - 1]
    }

    fn matrix(&mut self, rows: usize) -> Matrix {
        Matrix::random(self.sketch.requirement.format(), rows, self.sketch.sizes.columns, &mut self.random)
    }

    fn name(&mut self, experts: Vec<Matrix>) -> Weight {
        self.graph.weight(&self.random.u64(..).to_string(), experts)
    }

    fn weight(&mut self, rows: usize, experts: usize) -> Weight {
        let matrices = (0..experts).map(|_| self.matrix(rows)).collect();
        self.name(matrices)
    }

    fn gated(&mut self, [gate, up]: [Value; 2], function: Activation) -> Value {
        let activated = self.graph.activate(gate, function);
        self.graph.mul(activated, up)
    }

    /// The second form turns only part of each head, and has factors of its own for long sequences.
    fn rotary(&self, size: usize, form: usize) -> Rotary {
        let pairs = if form == 0 { size / 2 } else { size.div_ceil(4) };
        let frequencies =
            |base: f64| (0..pairs).map(|pair| base.powf(-(pair as f64) / pairs as f64)).collect();
        Rotary {
            frequencies: frequencies(1000.0),
            pairing: [Pairing::Neighbours, Pairing::Halves][(form + self.sketch.seed as usize / 2) % 2],
            magnitude: [1.0, 1.2][form],
            long: (form == 1).then(|| (0, frequencies(30.0))),
        }
    }

    fn vector(&mut self, length: usize) -> Arc<[f32]> {
        (0..length).map(|_| 0.5 + self.random.f32()).collect()
    }

    fn norm(&mut self, width: usize, centred: bool) -> Norm {
        Norm { gain: self.vector(width), bias: centred.then(|| self.vector(width)), epsilon: 0.5 }
    }

    fn forms(&self, count: usize) -> Vec<usize> {
        self.sketch.repeats.map_or_else(|| (0..count).collect(), |repeats| vec![0; repeats])
    }

    fn each_form(&mut self, count: usize, mut make: impl FnMut(&mut Self, usize) -> Value) -> Vec<Value> {
        self.forms(count).into_iter().map(|form| make(self, form)).collect()
    }

    fn vectors(&mut self, kernel: Kernel) -> Vec<Value> {
        let Sizes { rows, columns, head_size, .. } = self.sketch.sizes;
        match kernel {
            // Loading uploads the table, which is all that the checksum needs.
            Kernel::Embed | Kernel::Checksum => {
                let table = self.weight(rows, 1);
                let mut sum = self.graph.embed(table.clone(), Lookup::Id, 1.5);
                for _ in 1..self.forms(2).len() {
                    let added = self.graph.embed(table.clone(), Lookup::Segment, 1.0);
                    sum = self.graph.add(sum, added);
                }
                vec![sum]
            }
            Kernel::Norm => {
                let input = self.input(columns, Scope::Tokens);
                self.each_form(3, |maker, form| {
                    let norm = maker.norm(columns, form == 1);
                    let normed = maker.graph.norm(input, norm);
                    let sum = (form == 2).then(|| maker.input(columns, Scope::Tokens));
                    sum.map_or(normed, |sum| maker.graph.add(sum, normed))
                })
            }
            Kernel::HeadNorm => {
                let input = self.input(columns.next_multiple_of(head_size), Scope::Tokens);
                self.each_form(1, |maker, _| {
                    let norm = maker.norm(head_size, false);
                    maker.graph.head_norm(input, norm)
                })
            }
            Kernel::Rotate => {
                let input = self.input(columns.next_multiple_of(head_size), Scope::Tokens);
                self.each_form(2, |maker, form| {
                    maker.graph.rope(input, &maker.rotary(head_size, form), head_size)
                })
            }
            Kernel::Conv => {
                let input = self.input(columns, Scope::Tokens);
                self.each_form(1, |maker, _| {
                    let taps =
                        (0..columns).map(|_| std::array::from_fn(|_| maker.random.f32() - 0.5)).collect();
                    maker.graph.conv1d(input, taps)
                })
            }
            Kernel::Elementwise => {
                let [left, right] = [(); 2].map(|()| self.input(columns, Scope::Tokens));
                self.each_form(4, |maker, form| match form {
                    0 => maker.graph.add(left, right),
                    1 => maker.graph.mul(left, right),
                    2 => {
                        let bias = maker.vector(columns);
                        maker.graph.bias(left, bias)
                    }
                    _ => {
                        let [first, rest] = maker.graph.split(left, [7, columns - 7]);
                        maker.graph.concat(&[rest, right, first])
                    }
                })
            }
            Kernel::Activate => {
                let input = self.input(2 * columns, Scope::Tokens);
                self.each_form(4, |maker, form| match GATES.get(form) {
                    Some(&function) => {
                        let halves = maker.graph.split(input, [columns; 2]);
                        maker.gated(halves, function)
                    }
                    None => maker.graph.activate(input, Activation::SoftCap(2.0)),
                })
            }
            Kernel::Pool => {
                let input = self.input(columns, Scope::Tokens);
                let poolings = [Pooling::Mean, Pooling::First, Pooling::Last];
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

    /// The first is stored, and the rest are added to it.
    fn repeated_product(&mut self) -> Value {
        let Sketch { sizes: Sizes { rows, columns, .. }, copies, repeats, .. } = self.sketch;
        let input = self.input(columns, Scope::Tokens);
        let matrix = self.matrix(rows);
        let copies: Vec<_> = (0..copies)
            .map(|_| self.name(vec![Matrix { data: matrix.data.to_vec().into(), ..matrix }]))
            .collect();
        let mut sum = self.graph.matmul(input, copies[0].clone());
        for copy in copies.iter().cycle().take(repeats.unwrap_or(1)).skip(1) {
            let added = self.graph.matmul(input, copy.clone());
            sum = self.graph.add(sum, added);
        }
        sum
    }

    fn products(&mut self) -> Vec<Value> {
        let Sketch { sizes: Sizes { rows, columns, .. }, seed, requirement, .. } = self.sketch;
        let input = self.input(columns, Scope::Tokens);
        let parts = [rows / 3, rows - rows / 3].map(|rows| {
            let weight = self.weight(rows, 1);
            let bias = self.vector(rows);
            let product = self.graph.matmul(input, weight);
            self.graph.bias(product, bias)
        });
        let joined = self.graph.concat(&parts);
        let weight = self.weight(rows, 1);
        let added = self.graph.matmul(input, weight.clone());
        let sum = self.graph.add(joined, added);
        let [first, second] = [(); 2].map(|()| self.norm(columns, false));
        let up = self.weight(rows, 1);
        let bias = self.vector(rows);
        let normed = self.graph.norm(input, first);
        let product = self.graph.matmul(normed, weight.clone());
        let biased = self.graph.bias(product, bias);
        if requirement.kernel == Kernel::MatMul {
            return vec![sum, biased];
        }
        let normed = self.graph.norm(input, second);
        let gate_and_up = [weight, up].map(|weight| self.graph.matmul(normed, weight));
        vec![sum, biased, self.gated(gate_and_up, GATES[seed as usize % 3])]
    }

    fn experts(&mut self) -> Vec<Value> {
        let Sketch { sizes: Sizes { rows, columns, experts, used_experts, .. }, seed, repeats, .. } =
            self.sketch;
        let routing = Routing { experts, used: used_experts, normalised: seed.is_multiple_of(2) };
        let [input, scores] = [columns, routing.experts].map(|width| self.input(width, Scope::Tokens));
        let routes = self.graph.top_k(scores, routing);
        let matrices = if repeats.is_some() { 1 } else { 3 };
        let weights: Vec<_> = (0..matrices).map(|_| self.weight(rows, experts)).collect();
        let mut sum = None;
        for form in self.forms(2) {
            let results = if form == 0 {
                let each =
                    if repeats.is_some() { input } else { self.input(columns, Scope::Routes(routing.used)) };
                self.graph.expert_matmul(each, routes, weights[0].clone(), routing)
            } else {
                let both =
                    [1, 2].map(|at| self.graph.expert_matmul(input, routes, weights[at].clone(), routing));
                self.gated(both, Activation::Silu)
            };
            let combined = self.graph.combine(results, routes, routing);
            sum = Some(sum.map_or(combined, |sum| self.graph.add(sum, combined)));
        }
        Vec::from_iter(sum)
    }

    /// The second form has all that the first lacks. Seeds take turns at pairings and masks.
    fn attention(&mut self, heads: Heads) -> Vec<Value> {
        let input = self.input(heads.input_width(), Scope::Tokens);
        let other_mask = if self.sketch.seed.is_multiple_of(2) { Mask::Window(45) } else { Mask::Whole };
        self.each_form(2, |maker, form| {
            let [q, k, v] =
                maker.graph.split(input, [heads.query, heads.kv, heads.kv].map(|count| count * heads.size));
            let [q, k] = [q, k].map(|value| {
                let norm = (form == 1).then(|| maker.norm(heads.size, false));
                let normed = norm.map_or(value, |norm| maker.graph.head_norm(value, norm));
                maker.graph.rope(normed, &maker.rotary(heads.size, form), heads.size)
            });
            let scale = 0.6 * (heads.size as f32).powf(-0.5);
            let (soft_cap, mask) = [(None, Mask::Causal), (Some(2.0), other_mask)][form];
            maker.graph.attention([q, k, v], Attention { heads, scale, soft_cap, mask })
        })
    }
}
