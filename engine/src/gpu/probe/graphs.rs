//! Small seeded graphs, each made to exercise one kernel in all its forms.

use std::sync::Arc;

use keel_core::Batch;
use keel_shaders::Kernel;
use keel_shaders::layout::MAX_STATE_ROWS;

use super::sizes::Sizes;
use super::sketch::Sketch;
use crate::format::Matrix;
use crate::gpu::requirements::Detail;
use crate::graph::{
    Activation, Attention, Builder, Convolution, Decay, Gating, Graph, Groups, Heads, Lookup, Mask, Norm,
    Pairing, Pooling, Recurrence, RecurrentHeads, Rotary, Routing, Scope, ScoreBiases, Shape, Temperature,
    UpdateRule, Value, Weight, Weights,
};

const GATES: [Activation; 3] = [Activation::Silu, Activation::GeluTanh, Activation::Gelu];

pub(super) const SPLICED_PLANES: usize = 2;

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
            (_, Detail::Heads { size, together, biased, .. }) => {
                let heads =
                    Heads { query: sizes.kv_heads * sizes.shares * together, kv: sizes.kv_heads, size };
                let positions: f64 = step.tokens.iter().map(|token| f64::from(token.position) + 1.0).sum();
                (maker.attention(heads, biased), 2.0 * positions * (heads.query * size) as f64)
            }
            _ if requirement.has_experts() => {
                (maker.experts(), values * (sizes.used_experts * sizes.rows) as f64)
            }
            (Kernel::MatVec | Kernel::MatFew | Kernel::MatMul, _) => {
                let outputs =
                    if repeats.is_some() { vec![maker.repeated_product()] } else { maker.products() };
                (outputs, values * sizes.rows as f64)
            }
            (Kernel::Scan, _) => (maker.each_form(3, Maker::scan), values * 3.0 * MAX_STATE_ROWS as f64),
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

    /// The second form turns only part of each head, by three axes, and has factors of its own for long sequences.
    fn rotary(&self, size: usize, form: usize) -> Rotary {
        let pairs = if form == 0 { size / 2 } else { size.div_ceil(4) };
        let frequencies =
            |base: f64| (0..pairs).map(|pair| base.powf(-(pair as f64) / pairs as f64)).collect();
        Rotary {
            frequencies: frequencies(1000.0),
            pairing: [Pairing::Neighbours, Pairing::Halves][(form + self.sketch.seed as usize / 2) % 2],
            magnitude: [1.0, 1.2][form],
            axes: (0..pairs * form).map(|pair| (pair % 3) as u8).collect(),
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
                self.each_form(2, |maker, form| {
                    let taps =
                        (0..columns).map(|_| std::array::from_fn(|_| maker.random.f32() - 0.5)).collect();
                    let biases = maker.vector(columns).to_vec();
                    maker.graph.conv1d(input, Convolution { taps, biases, has_silu: form == 0 })
                })
            }
            Kernel::Select => {
                let scopes = [Scope::Tokens, Scope::Routes(3)];
                let inputs = scopes.map(|scope| self.input(columns, scope));
                self.each_form(2, |maker, form| {
                    let choices = columns * scopes[form].vectors_each();
                    let places: Vec<_> =
                        (0..3 * (columns - 5)).map(|_| maker.random.usize(..choices)).collect();
                    maker.graph.select_into(inputs[form], scopes[1 - form], places)
                })
            }
            Kernel::Splice => self.each_form(SPLICED_PLANES, |maker, plane| {
                let input = maker.input(columns, Scope::Tokens);
                maker.graph.splice(input, plane)
            }),
            // Any numbers serve as routes.
            Kernel::ExpertBias => {
                let routing = Routing { experts: 3, used: 2, normalised: true };
                let input = self.input(columns, Scope::Routes(routing.used));
                let routes = self.input(2 * routing.used, Scope::Tokens);
                self.each_form(1, |maker, _| {
                    let biases = maker.vector(routing.experts * columns);
                    maker.graph.expert_bias(input, routes, routing, biases)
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
                let ups = self.input(2 * columns, Scope::Tokens);
                self.each_form(8, |maker, form| match form {
                    0..3 => maker.graph.gate_halves(input, GATES[form]),
                    3 => maker.graph.gate_halves(input, Activation::ClampedSwiglu(2.0)),
                    4 => maker.gated([input, ups], Activation::Sigmoid),
                    5 => maker.graph.activate(input, Activation::ReluSquared),
                    6 => maker.graph.activate(input, Activation::Clamp(-0.3, 0.6)),
                    _ => maker.graph.activate(input, Activation::SoftCap(2.0)),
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
        // Their routes are results of their own. Each top_k lists its routes where the last one did.
        let gatings = if repeats.is_some() { Vec::new() } else { self.gatings(routing) };
        let mut outputs: Vec<_> =
            gatings.into_iter().map(|gating| self.graph.top_k(scores, routing, gating)).collect();
        let routes = self.graph.top_k(scores, routing, Gating::default());
        let matrices = if repeats.is_some() { 1 } else { 3 };
        let weights: Vec<_> = (0..matrices).map(|_| self.weight(rows, experts)).collect();
        let mut sum = None;
        for form in self.forms(2) {
            let results = if form == 0 {
                let each =
                    if repeats.is_some() { input } else { self.input(columns, Scope::Routes(routing.used)) };
                self.graph.expert_matmul(each, routes, weights[0].clone(), routing)
            } else if self.sketch.requirement.kernel == Kernel::MatMul {
                // It takes in no gate, which would only magnify its rounding.
                self.graph.expert_matmul(input, routes, weights[1].clone(), routing)
            } else {
                let both =
                    [1, 2].map(|at| self.graph.expert_matmul(input, routes, weights[at].clone(), routing));
                self.gated(both, Activation::Silu)
            };
            let combined = self.graph.combine(results, routes, routing);
            sum = Some(sum.map_or(combined, |sum| self.graph.add(sum, combined)));
        }
        outputs.extend(sum);
        outputs
    }

    /// Biases are far enough apart that no share, however it is rounded, changes a choice.
    fn gatings(&mut self, Routing { experts, used, .. }: Routing) -> Vec<Gating> {
        let count = (2..=experts / 2)
            .find(|&count| experts.is_multiple_of(count) && (count - 1) * (experts / count) >= used);
        let mut gating = |is_sigmoid: bool| {
            let mut biases: Vec<f32> = (0..experts).map(|expert| 2.5 * expert as f32).collect();
            self.random.shuffle(&mut biases);
            let groups =
                count.map(|count| Groups { count, used: count - 1, leaders: 1 + usize::from(is_sigmoid) });
            Gating { is_sigmoid, biases: Some(biases.into()), scales: Some(self.vector(experts)), groups }
        };
        vec![gating(true), gating(false)]
    }

    /// The first form has the largest keys. The others have odd sizes, and each way of sharing key heads.
    fn scan(&mut self, form: usize) -> Value {
        let Sketch { sizes: Sizes { columns, .. }, repeats, .. } = self.sketch;
        let rule = if form == 1 { UpdateRule::Mamba2 } else { UpdateRule::GatedDelta };
        let (key_heads, key_size, value_size) = match (form, repeats) {
            (0, Some(_)) => (columns.div_ceil(2 * MAX_STATE_ROWS), MAX_STATE_ROWS, MAX_STATE_ROWS),
            (0, None) => (1, MAX_STATE_ROWS, columns.div_ceil(128) * 4),
            _ => (2, 20, 12 + 8 * form),
        };
        let shape = RecurrentHeads {
            rule,
            key_heads,
            value_heads: 2 * key_heads,
            key_size,
            value_size,
            is_tiled: form == 2,
        };
        let [input, gates] =
            [shape.input_width(), shape.gates_width()].map(|width| self.input(width, Scope::Tokens));
        // Mamba's outputs are kept to the size of the others', so that they hide no error in those.
        let time_bias = if form == 1 { -7.0 } else { -1.0 };
        let mut decay =
            |_| Decay { growth: -self.random.f32().powi(3), time_bias, skip: 0.1 * self.random.f32() };
        let heads = (0..shape.value_heads).map(&mut decay).collect();
        self.graph.scan(input, gates, Recurrence { shape, heads })
    }

    /// The second form has all that the first lacks. Seeds take turns at pairings and masks.
    fn attention(&mut self, heads: Heads, is_biased: bool) -> Vec<Value> {
        let input = self.input(heads.input_width(), Scope::Tokens);
        let other_mask = [Mask::Window(45), Mask::Whole, Mask::Window(45), Mask::Around(30)]
            [self.sketch.seed as usize % 4];
        self.each_form(2, |maker, form| {
            let parts =
                maker.graph.split(input, [heads.query, heads.kv, heads.kv].map(|count| count * heads.size));
            let [q, k, v] = parts.map(|value| {
                let norm = (form == 1).then(|| maker.norm(heads.size, false));
                norm.map_or(value, |norm| maker.graph.head_norm(value, norm))
            });
            let [q, k] =
                [q, k].map(|value| maker.graph.rope(value, &maker.rotary(heads.size, form), heads.size));
            let plain = Attention::new(heads, 0.6 * (heads.size as f32).powf(-0.5), Mask::Causal);
            let temperature = Some(Temperature { growth: 0.1, period: 50 });
            let attention =
                [plain, Attention { soft_cap: Some(2.0), mask: other_mask, temperature, ..plain }][form];
            let mut scores = |count| (0..count).map(|_| 4.0 * maker.random.f32() - 1.0).collect::<Vec<_>>();
            let biases = is_biased.then(|| match form {
                0 => ScoreBiases { sinks: scores(heads.query), ..ScoreBiases::default() },
                _ => ScoreBiases {
                    relative: (0..heads.query).map(|_| scores(19)).collect(),
                    ..ScoreBiases::default()
                },
            });
            maker.graph.biased_attention([q, k, v], attention, biases.map(Arc::new))
        })
    }
}
