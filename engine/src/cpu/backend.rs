//! A subgraph on the CPU.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use keel_core::{Batch, CacheGroup, Fault, FaultKind, PerGroup, Prediction};
use web_time::Instant;

use super::cache::{Cache, enlarge};
use super::experts::{self, Product};
use super::precision::CpuPrecision;
use super::products::Multiplier;
use super::team::Team;
use super::{attention, ceilings, conv, plain, rope, scan, stateless, vectors};
use crate::format::Matrix;
use crate::graph::{
    Backend, CacheShape, Capacity, KernelTime, Node, Op, Results, ScoreBiases, StepTimes, Subgraph, Value,
    Weights,
};

/// The bytes that a subgraph takes in host memory besides its weights: its caches, and its scratch.
pub(crate) fn footprint(graph: &Subgraph, capacity: Capacity) -> [u64; 2] {
    let values =
        graph.buffers.iter().map(|shape| capacity.count(shape.scope) * shape.width * size_of::<f32>());
    let caches = graph.caches.iter().map(|&shape| match shape {
        CacheShape::KeysAndValues(heads, group) => Cache::bytes(heads, capacity.cache, capacity.pages[group]),
        CacheShape::State(size) => capacity.pages[CacheGroup::State] * size * size_of::<f32>(),
    });
    // Products keep a transposed copy of their input and their output.
    [caches.map(|bytes| bytes as u64).sum(), 2 * values.map(|bytes| bytes as u64).sum::<u64>()]
}

enum Kept {
    KeysAndValues(Cache),
    State { size: usize, pages: Vec<f32> },
}

pub(crate) struct Cpu {
    graph: Arc<Subgraph>,
    /// For each node, the matrices of each expert.
    matrices: Vec<Vec<Vec<Matrix>>>,
    buffers: Vec<Vec<f32>>,
    caches: Vec<Kept>,
    /// A step is done when it is submitted.
    results: VecDeque<Results>,
    /// The oracle has none.
    multiplier: Option<Multiplier>,
    /// Its own, so that a caller who waits for an answer inside rayon's pool cannot starve it.
    pub(super) threads: Arc<Team>,
}

impl Cpu {
    pub(crate) fn new(
        graph: Arc<Subgraph>,
        weights: &Weights,
        capacity: Capacity,
        precision: CpuPrecision,
    ) -> Result<Self, Fault> {
        let threads = Team::start()
            .map_err(|error| Fault::new(FaultKind::OutOfMemory, format!("cannot start threads: {error}")))?;
        let caches = graph.caches.iter().map(|&shape| match shape {
            CacheShape::KeysAndValues(heads, group) => {
                Kept::KeysAndValues(Cache::new(heads, group, capacity.cache))
            }
            CacheShape::State(size) => Kept::State { size, pages: Vec::new() },
        });
        let mut cpu = Self {
            matrices: graph.nodes.iter().map(|node| weights.by_expert(node.op.weights())).collect(),
            buffers: vec![Vec::new(); graph.buffers.len()],
            caches: caches.collect(),
            results: VecDeque::new(),
            multiplier: Some(Multiplier::new(precision)),
            threads: Arc::new(threads),
            graph,
        };
        cpu.resize(capacity.pages).map(|()| cpu)
    }

    /// With products and attention as they are defined, and no thought for speed.
    pub(crate) fn oracle(graph: Arc<Subgraph>, weights: &Weights, capacity: Capacity) -> Result<Self, Fault> {
        Ok(Self { multiplier: None, ..Self::new(graph, weights, capacity, CpuPrecision::F32)? })
    }

    fn resize(&mut self, pages: PerGroup<usize>) -> Result<(), Fault> {
        self.caches.iter_mut().try_for_each(|cache| match cache {
            Kept::KeysAndValues(cache) => cache.grow(pages[cache.group]),
            Kept::State { size, pages: states } => enlarge(states, pages[CacheGroup::State] * *size),
        })
    }

    fn copy_states(&mut self, copies: &[[u32; 2]]) {
        for cache in &mut self.caches {
            let Kept::State { size, pages } = cache else { continue };
            for [from, to] in copies.iter().map(|copy| copy.map(|page| page as usize * *size)) {
                pages.copy_within(from..from + *size, to);
            }
        }
    }

    /// Calls `finished` after each node.
    fn run(
        &mut self,
        batch: &Batch,
        segment: usize,
        finished: &mut (dyn FnMut(&Node, &[Vec<Matrix>]) + Send),
    ) -> Result<Vec<Prediction>, Fault> {
        let graph = Arc::clone(&self.graph);
        let mut predictions = Vec::new();
        let mut result = Vec::new();
        for (index, node) in graph.nodes.iter().enumerate().filter(|(_, node)| node.segment == segment) {
            match (&node.op, node.output) {
                (Op::Pick, _) => {
                    predictions =
                        vectors::pick(self.value(node.inputs[0]), graph.shape(node.inputs[0]).width, batch)?;
                }
                (Op::Receive, _) | (_, None) => continue,
                (_, Some(output)) => self.make(index, output, batch, &mut result)?,
            }
            finished(node, &self.matrices[index]);
        }
        Ok(predictions)
    }

    /// Runs only those of these nodes that make a value.
    pub(crate) fn run_nodes(&mut self, nodes: Range<usize>, batch: &Batch) -> Result<(), Fault> {
        let graph = Arc::clone(&self.graph);
        let computed = nodes.filter(|&index| !matches!(graph.nodes[index].op, Op::Receive));
        let mut outputs = computed.filter_map(|index| Some((index, graph.nodes[index].output?)));
        let make = |(index, output)| self.make(index, output, batch, &mut Vec::new());
        outputs.try_for_each(make)
    }

    /// Its vectors, for as long as it is alive.
    pub(crate) fn value(&self, value: Value) -> &[f32] {
        &self.buffers[self.graph.buffer(value)]
    }

    /// Every page of a recurrent state.
    pub(crate) fn states(&self, cache: usize) -> &[f32] {
        if let Kept::State { pages, .. } = &self.caches[cache] { pages } else { &[] }
    }

    /// `result` is only scratch.
    fn make(
        &mut self,
        index: usize,
        output: Value,
        batch: &Batch,
        result: &mut Vec<f32>,
    ) -> Result<(), Fault> {
        let shape = self.graph.shape(output);
        if let Op::Splice(plane) = self.graph.nodes[index].op {
            vectors::splice(plane, shape.width, batch, &mut self.buffers[self.graph.buffer(output)]);
            return Ok(());
        }
        result.resize(shape.scope.count_in(batch) * shape.width, 0.0);
        if !result.is_empty() {
            self.compute(index, batch, shape.width, result)?;
        }
        let buffer = &mut self.buffers[self.graph.buffer(output)];
        if self.graph.nodes[index].onto.is_some() {
            buffer.iter_mut().zip(&*result).for_each(|(sum, added)| *sum += added);
        } else {
            buffer.clone_from(result);
        }
        Ok(())
    }

    fn compute(
        &mut self,
        index: usize,
        batch: &Batch,
        width: usize,
        output: &mut [f32],
    ) -> Result<(), Fault> {
        let node = &self.graph.nodes[index];
        let matrices = &self.matrices[index];
        let operand =
            |at: usize| node.inputs.get(at).map_or(&[][..], |&value| &self.buffers[self.graph.buffer(value)]);
        let input = operand(0);
        let other = operand(1);
        let multiplier = self.multiplier;
        let product: Product<'_> = &|input, weights, output| match multiplier {
            Some(multiplier) => multiplier.product(input, weights, output),
            None => plain::product(input, weights, output),
        };
        match (&node.op, self.caches.get_mut(node.cache)) {
            (Op::Embed { by, scale, .. }, _) => vectors::embed(&matrices[0][0], *by, *scale, batch, output),
            (Op::MatMul { routing: Some(routing), .. }, _) => {
                experts::multiply(input, other, matrices, *routing, product, output);
            }
            (Op::MatMul { bias, .. }, _) => {
                product(input, &matrices[0], output);
                let biases = bias.iter().flat_map(|bias| bias.iter()).cycle();
                output.iter_mut().zip(biases).for_each(|(sum, bias)| *sum += bias);
            }
            (Op::Attention { attention, biases, norms, rotary }, Some(Kept::KeysAndValues(cache))) => {
                let turned = rope::turn_and_store(input, *attention, norms, rotary, batch, cache)?;
                let attend = if self.multiplier.is_none() { plain::attend } else { attention::attend };
                attend(
                    &turned,
                    attention,
                    biases.as_deref().unwrap_or(&ScoreBiases::default()),
                    batch,
                    cache,
                    output,
                );
            }
            (Op::Conv1d(convolution), Some(Kept::State { pages, .. })) => {
                conv::convolve(convolution, input, batch, pages, output)
            }
            (Op::Scan(recurrence), Some(Kept::State { pages, .. })) => {
                scan::scan(recurrence, [input, other], batch, pages, output)
            }
            (Op::Pool(pooling), _) => vectors::pool(input, *pooling, width, batch, output),
            (op, _) => {
                let inputs: Vec<&[f32]> = (0..node.inputs.len()).map(operand).collect();
                stateless::compute(op, &inputs, batch, width, output).ok_or_else(Fault::misunderstood)?;
            }
        }
        Ok(())
    }
}

impl Backend for Cpu {
    async fn submit(&mut self, batch: &Batch, segment: usize, reads: &[Value]) -> Result<(), Fault> {
        let mut batch = batch.clone();
        batch.resolve(self.results.back().map_or(&[], |before| &before.predictions));
        if self.graph.begins_with(segment) {
            self.copy_states(&batch.state_copies);
        }
        let predictions = Arc::clone(&self.threads).awake(|| self.run(&batch, segment, &mut |_, _| ()))?;
        let values = reads.iter().map(|&value| self.value(value).to_vec()).collect();
        self.results.push_back(Results { predictions, values });
        Ok(())
    }

    async fn collect(&mut self) -> Result<Results, Fault> {
        self.results.pop_front().ok_or_else(Fault::misunderstood)
    }

    async fn time(&mut self, batch: &Batch, segment: usize, times: &mut StepTimes) -> Result<(), Fault> {
        let graph = Arc::clone(&self.graph);
        let mut started = Instant::now();
        let mut finished = |node: &Node, matrices: &[Vec<Matrix>]| {
            let seconds = started.elapsed().as_secs_f64();
            let name = format!("cpu {}", node.op.name());
            let mut time = KernelTime { name, dispatches: 1, seconds, bytes: 0.0, flops: 0.0 };
            if let (Op::MatMul { weights, routing: None, .. }, Some(output)) = (&node.op, node.output) {
                let shape = graph.shape(output);
                time.name += &format!(" {}", weights[0].format.spec().name);
                time.bytes = matrices[0].iter().map(|matrix| matrix.data.len() as f64).sum();
                time.flops = (2 * shape.scope.count_in(batch) * shape.width * weights[0].columns) as f64;
            }
            times.add(time);
            started = Instant::now();
        };
        Arc::clone(&self.threads).awake(|| self.run(batch, segment, &mut finished))?;
        // Beside a GPU, the ceilings are that one's.
        if graph.nodes.iter().all(|node| !matches!(node.op, Op::Send | Op::Receive)) {
            let products = graph
                .nodes
                .iter()
                .zip(&self.matrices)
                .filter(|(node, _)| matches!(node.op, Op::MatMul { .. }));
            let weights: Vec<&[u8]> =
                products.flat_map(|(_, each)| each.iter().flatten()).map(|matrix| &matrix.data[..]).collect();
            times.ceilings = Some(self.threads.install(|| ceilings::measure(&weights)));
        }
        Ok(())
    }

    async fn grow(&mut self, pages: PerGroup<usize>) -> Result<(), Fault> {
        self.resize(pages)
    }

    fn write(&mut self, value: Value, vectors: &[f32]) -> Result<(), Fault> {
        vectors.clone_into(&mut self.buffers[self.graph.buffer(value)]);
        Ok(())
    }
}
