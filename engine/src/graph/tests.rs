//! The passes, on random graphs: fused or not, and divided or not, a graph gives the same numbers.

use std::sync::Arc;

use keel_core::{Batch, PerGroup, Readback};
use keel_shaders::CacheFormat;

use super::*;
use crate::cpu::Cpu;
use crate::format::{Format, Matrix};

const WIDTH: usize = 16;
const CAPACITY: Capacity = Capacity {
    tokens: 8,
    outputs: 1,
    context: 64,
    pages: PerGroup([1; 3]),
    cache: CacheFormat::F32,
    image_width: 0,
};

struct Maker {
    graph: Builder,
    random: fastrand::Rng,
    /// Any of them may be read again later, which is what a pass must not overlook.
    values: Vec<Value>,
}

impl Maker {
    fn any(&mut self) -> Value {
        let latest = if self.random.bool() { 2 } else { 6 };
        self.values[self.random.usize(self.values.len().saturating_sub(latest)..self.values.len())]
    }

    fn vector(&mut self, length: usize) -> Arc<[f32]> {
        (0..length).map(|_| 0.5 + self.random.f32()).collect()
    }

    fn weight(&mut self, rows: usize, experts: usize) -> Weight {
        let matrices =
            (0..experts).map(|_| Matrix::random(Format::F32, rows, WIDTH, &mut self.random)).collect();
        self.graph.weight(&self.random.u64(..).to_string(), matrices)
    }

    fn keep(&mut self, value: Value) -> Value {
        if self.random.u8(..4) == 0 {
            self.values.push(value);
        }
        value
    }

    /// Perhaps with a bias, or a second product added to it.
    fn linear(&mut self, input: Value, form: u8) -> Value {
        let (weight, bias) = (self.weight(WIDTH, 1), self.vector(WIDTH));
        let product = self.graph.matmul(input, weight);
        let result = match form {
            0 if self.random.bool() => self.graph.bias(product, bias),
            1 => {
                let other = self.linear(input, 0);
                self.graph.add(product, other)
            }
            _ => product,
        };
        self.keep(result)
    }

    fn projections<const N: usize>(&mut self, input: Value) -> [Value; N] {
        match self.random.u8(..6) {
            5 => [(); N].map(|()| {
                let places: Vec<_> = (0..WIDTH).map(|_| self.random.usize(..WIDTH)).collect();
                self.graph.select(input, places)
            }),
            3 => [(); N].map(|()| self.any()),
            4 => {
                let weight = self.weight(N * WIDTH, 1);
                let joined = self.graph.matmul(input, weight);
                let mut parts = self.graph.split(joined, [WIDTH; N]);
                parts.rotate_left(self.random.usize(..2));
                parts
            }
            form => [(); N].map(|()| self.linear(input, form)),
        }
    }

    fn operation(&mut self) -> Value {
        let (input, other) = (self.any(), self.any());
        let norm = Norm { gain: self.vector(WIDTH), bias: None, epsilon: 0.1 };
        match self.random.u8(..11) {
            0..3 => self.graph.add(input, other),
            3 | 4 => self.graph.norm(input, norm),
            5 | 6 => self.linear(input, 0),
            7 => {
                let [gate, up] = self.projections(input);
                let function = if self.random.bool() { Activation::Silu } else { Activation::SoftCap(1.0) };
                let activated = self.graph.activate(gate, function);
                let activated = self.keep(activated);
                self.graph.mul(activated, up)
            }
            8 => {
                let [mut q, mut k, mut v] = self.projections(input);
                if self.random.bool() {
                    let gain = self.vector(8);
                    v = self.graph.head_norm(v, Norm { gain, ..norm.clone() });
                }
                for _ in 0..self.random.u8(..4) {
                    let (turns, rate) = (self.random.bool(), self.random.f64());
                    [q, k] = [q, k].map(|value| {
                        let norm = Norm { gain: self.vector(8), ..norm.clone() };
                        let rotary = Rotary { frequencies: [rate, 0.1].into(), ..Rotary::default() };
                        if turns {
                            self.graph.rope(value, &rotary, 8)
                        } else {
                            self.graph.head_norm(value, norm)
                        }
                    });
                }
                let heads = Heads { query: 2, kv: 2, size: 8 };
                self.graph.attention([q, k, v], Attention::new(heads, 0.2, Mask::Causal))
            }
            9 => self.graph.conv1d(
                input,
                Convolution {
                    taps: vec![[0.1, 0.2, 0.3, 0.4]; WIDTH],
                    biases: vec![0.0; WIDTH],
                    has_silu: false,
                },
            ),
            _ => {
                let routing = Routing { experts: 3, used: 3, normalised: true };
                let (gate, experts) = (self.weight(3, 1), self.weight(WIDTH, 3));
                let scores = self.graph.matmul(input, gate);
                let routes = self.graph.top_k(scores, routing, Gating::default());
                let results = self.graph.expert_matmul(input, routes, experts, routing);
                self.graph.combine(results, routes, routing)
            }
        }
    }
}

fn random_graph(seed: u64) -> (Graph, Weights) {
    let mut maker =
        Maker { graph: Builder::default(), random: fastrand::Rng::with_seed(seed), values: Vec::new() };
    let table = maker.weight(8, 1);
    maker.values.push(maker.graph.embed(table, Lookup::Id, 1.0));
    for _ in 0..14 {
        if maker.random.u8(..4) == 0 {
            maker.graph.next_stage();
        }
        let value = maker.operation();
        maker.values.push(value);
    }
    let Maker { mut graph, values, .. } = maker;
    let last = graph.concat(&values[values.len() - 3..]);
    let pooled = graph.pool(last, Pooling::Last);
    graph.pick(pooled);
    graph.finish(&[])
}

fn logits(
    (graph, weights): &(Graph, Weights),
    fusion: Fusion,
    owner_of: impl Fn(&Node) -> usize,
) -> Vec<f32> {
    let parts = (0..3).map(|owner| {
        let subgraph = Arc::new(graph.subgraph(&owner_of, owner, fusion));
        let backend = Cpu::oracle(Arc::clone(&subgraph), weights, CAPACITY).unwrap();
        Part { device: String::new(), subgraph, backend }
    });
    let mut chain = Chain::new(parts.collect(), graph.segments(&owner_of), true, Arc::new(|_| ()));
    let steps = [(&[1, 5, 2][..], 0), (&[7], 3)].map(|(ids, start)| {
        let mut batch = Batch::default();
        batch.push_run(ids, start, &[PerGroup::default()]);
        batch.push_outputs(1, Readback::Logits);
        pollster::block_on(chain.submit(batch)).unwrap();
        pollster::block_on(chain.collect()).unwrap().predictions.remove(0).logits
    });
    steps.concat()
}

#[test]
fn fusing_and_placing_change_no_result() {
    let (mut written, mut fused) = (0, 0);
    for seed in 0..400 {
        let model = random_graph(seed);
        let expected = logits(&model, Fusion::Off, |_| 0);
        let size = expected.iter().fold(1e-6f32, |size, value| size.max(value.abs()));
        let scattered = |node: &Node| if node.is_expert { 2 } else { node.stage % 2 };
        let all = [
            logits(&model, Fusion::On, |_| 0),
            logits(&model, Fusion::On, scattered),
            logits(&model, Fusion::Off, scattered),
        ];
        for (way, found) in all.iter().enumerate() {
            let is_near =
                found.iter().zip(&expected).all(|(found, expected)| (found - expected).abs() < 1e-4 * size);
            assert!(is_near && found.len() == expected.len(), "seed {seed}, way {way}");
        }
        written += model.0.nodes.len();
        fused += model.0.whole(Fusion::On).groups().count();
    }
    // The graphs must give the passes enough to do.
    assert!(fused < written * 4 / 5, "{fused} of {written}");
}

#[test]
fn values_share_a_buffer_only_when_they_are_not_alive_together() {
    let mut builder = Builder::default();
    let norm = Norm { gain: [1.0; 4].into(), bias: None, epsilon: 0.1 };
    let kept = builder.input(Shape { width: 4, scope: Scope::Tokens });
    let first = builder.norm(kept, norm.clone());
    let second = builder.norm(first, norm.clone());
    let third = builder.norm(second, norm.clone());
    let fourth = builder.norm(kept, norm);
    let graph = builder.finish(&[]).0.whole(Fusion::On);
    assert_eq!([kept, first, second, third, fourth].map(|value| graph.buffer(value)), [0, 1, 2, 1, 1]);
}
