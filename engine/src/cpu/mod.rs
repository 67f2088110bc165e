//! Every operation in Rust: the oracle for the kernels, and the device of last resort.

mod attention;
mod cache;
mod experts;
mod plain;
mod precision;
mod products;
mod rope;
mod tiles;
mod vectors;

use std::sync::Arc;
use std::time::Instant;

use cache::Cache;
pub use precision::CpuPrecision;
pub(crate) use products::Multiplier;

use crate::format::Matrix;
use crate::graph::{
    Backend, Batch, Capacity, Fault, FaultKind, Graph, KernelTime, Node, Op, Prediction, StepTimes, Value,
};

/// The bytes that a graph takes in host memory besides its weights: its KV cache, and its scratch.
pub(crate) fn footprint(graph: &Graph, capacity: Capacity) -> [usize; 2] {
    let values =
        graph.buffers.iter().map(|shape| capacity.count(shape.scope) * shape.width * size_of::<f32>());
    // Products keep a transposed copy of their input and their output.
    [graph.caches().into_iter().map(|heads| Cache::bytes(heads, capacity)).sum(), 2 * values.sum::<usize>()]
}

pub(crate) struct Cpu {
    graph: Arc<Graph>,
    buffers: Vec<Vec<f32>>,
    caches: Vec<Cache>,
    context: usize,
    /// The oracle has none.
    multiplier: Option<Multiplier>,
    /// Its own, so that a caller who waits for an answer inside rayon's pool cannot starve it.
    threads: Arc<rayon::ThreadPool>,
}

type Product<'a> = &'a dyn Fn(&[f32], &[Matrix], &mut [f32]);

impl Cpu {
    pub(crate) fn new(graph: Arc<Graph>, capacity: Capacity, precision: CpuPrecision) -> Result<Self, Fault> {
        let threads =
            rayon::ThreadPoolBuilder::new().thread_name(|index| format!("keel-cpu-{index}")).build();
        let threads = threads
            .map_err(|error| Fault::new(FaultKind::OutOfMemory, format!("cannot start threads: {error}")))?;
        Ok(Self {
            buffers: vec![Vec::new(); graph.buffers.len()],
            caches: graph
                .caches()
                .into_iter()
                .map(|heads| Cache::new(heads, capacity))
                .collect::<Result<_, _>>()?,
            context: capacity.context,
            multiplier: Some(Multiplier::new(precision)),
            threads: Arc::new(threads),
            graph,
        })
    }

    /// With products and attention as they are defined, and no thought for speed.
    pub(crate) fn oracle(graph: Arc<Graph>, capacity: Capacity) -> Result<Self, Fault> {
        Ok(Self { multiplier: None, ..Self::new(graph, capacity, CpuPrecision::F32)? })
    }

    /// Calls `finished` after each node.
    fn run(&mut self, batch: &Batch, mut finished: impl FnMut(&Node)) -> Result<Vec<Prediction>, Fault> {
        let (graph, mut predictions) = (Arc::clone(&self.graph), Vec::new());
        let (mut caches, mut result) = ((0..self.caches.len()).cycle(), Vec::new());
        for node in &graph.nodes {
            let Some(output) = node.output else {
                let logits = node.inputs[0];
                predictions =
                    vectors::pick(&self.buffers[graph.buffer(logits)], graph.shape(logits).width, batch)?;
                finished(node);
                continue;
            };
            let shape = graph.shape(output);
            result.resize(batch.count(shape.scope) * shape.width, 0.0);
            if !result.is_empty() {
                self.compute(node, batch, &mut caches, &mut result)?;
            }
            let buffer = &mut self.buffers[graph.buffer(output)];
            if node.accumulates {
                buffer.iter_mut().zip(&result).for_each(|(sum, added)| *sum += added);
            } else {
                result.clone_into(buffer);
            }
            finished(node);
        }
        Ok(predictions)
    }

    fn compute(
        &mut self,
        node: &Node,
        batch: &Batch,
        caches: &mut impl Iterator<Item = usize>,
        output: &mut [f32],
    ) -> Result<(), Fault> {
        let operand =
            |index: usize| node.inputs.get(index).map_or(&[][..], |&at| &self.buffers[self.graph.buffer(at)]);
        let (input, routes) = (operand(0), operand(1));
        let width = node.output.map_or(0, |value| self.graph.shape(value).width);
        let product: Product<'_> = &|input, weights, output| match self.multiplier {
            Some(multiplier) => multiplier.product(input, weights, output),
            None => plain::product(input, weights, output),
        };
        match &node.op {
            Op::Embed { table, by, scale } => vectors::embed(table, *by, *scale, batch, output),
            Op::Norm(norm) => vectors::normalise_each(norm, input, width, output),
            Op::Linear { weights, bias } => {
                product(input, weights, output);
                let biases = bias.iter().flat_map(|bias| bias.iter()).cycle();
                output.iter_mut().zip(biases).for_each(|(sum, bias)| *sum += bias);
            }
            Op::Attention(attention) => {
                let cache = &mut self.caches[caches.next().unwrap_or_default()];
                let turned = rope::turn_and_store(input, attention, self.context, batch, cache)?;
                let attend = if self.multiplier.is_none() { plain::attend } else { attention::attend };
                attend(&turned, attention, batch, cache, output);
            }
            Op::Activate { function, gated } => vectors::activate(input, *function, *gated, width, output),
            Op::Route(routing) => experts::route(input, *routing, output),
            Op::Experts { weights, routing } => {
                experts::multiply(input, routes, weights, *routing, product, output)
            }
            Op::Combine(routing) => experts::combine(input, routes, *routing, width, output),
            Op::Pool(pooling) => vectors::pool(input, *pooling, width, batch, output),
            Op::Pick => {}
        }
        Ok(())
    }
}

impl Backend for Cpu {
    fn step(&mut self, batch: &Batch) -> Result<Vec<Prediction>, Fault> {
        Arc::clone(&self.threads).install(|| self.run(batch, |_| ()))
    }

    fn time(&mut self, batch: &Batch, times: &mut StepTimes) -> Result<(), Fault> {
        let (graph, mut started) = (Arc::clone(&self.graph), Instant::now());
        let finished = |node: &Node| {
            let seconds = started.elapsed().as_secs_f64();
            let (mut name, mut bytes, mut flops) = (format!("cpu {}", node.op.name()), 0.0, 0.0);
            if let (Op::Linear { weights, .. }, Some(output)) = (&node.op, node.output) {
                let shape = graph.shape(output);
                name = format!("{name} {}", weights[0].format.spec().name);
                bytes = weights.iter().map(|matrix| matrix.data.len() as f64).sum();
                flops = (2 * batch.count(shape.scope) * shape.width * weights[0].columns) as f64;
            }
            times.add(KernelTime { name, dispatches: 1, seconds, bytes, flops });
            started = Instant::now();
        };
        Arc::clone(&self.threads).install(|| self.run(batch, finished)).map(drop)
    }

    fn write(&mut self, value: Value, vectors: &[f32]) -> Result<(), Fault> {
        vectors.clone_into(&mut self.buffers[self.graph.buffer(value)]);
        Ok(())
    }

    fn read(&mut self, value: Value, count: usize) -> Result<Vec<f32>, Fault> {
        Ok(self.buffers[self.graph.buffer(value)][..count * self.graph.shape(value).width].to_vec())
    }
}
