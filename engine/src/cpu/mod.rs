//! Every operation in Rust: the oracle for the kernels, and the device of last resort.

mod attention;
mod cache;
mod linear;
mod rope;
mod vectors;

use std::sync::Arc;

use cache::Cache;

use crate::graph::{Backend, Batch, Capacity, Fault, Graph, Node, Op, Prediction, Value};

pub(crate) struct Cpu {
    graph: Arc<Graph>,
    buffers: Vec<Vec<f32>>,
    caches: Vec<Cache>,
    /// Its own, so that a caller who waits for an answer inside rayon's pool cannot starve it.
    threads: Arc<rayon::ThreadPool>,
}

impl Cpu {
    pub(crate) fn new(graph: Arc<Graph>, capacity: Capacity) -> Result<Self, Fault> {
        let threads =
            rayon::ThreadPoolBuilder::new().thread_name(|index| format!("keel-cpu-{index}")).build();
        let threads =
            threads.map_err(|error| cache::out_of_memory(format!("cannot start threads: {error}")))?;
        let caches =
            graph.caches.iter().map(|&heads| Cache::new(heads, capacity)).collect::<Result<_, _>>()?;
        Ok(Self { buffers: vec![Vec::new(); graph.buffers.len()], caches, threads: Arc::new(threads), graph })
    }

    fn run(&mut self, node: &Node, batch: &Batch) -> Result<Option<Vec<Prediction>>, Fault> {
        let mut output = Vec::new();
        if let Some(value) = node.output {
            let shape = self.graph.shape(value);
            output = std::mem::take(&mut self.buffers[self.graph.buffer(value)]);
            output.resize(batch.count(shape.scope) * shape.width, 0.0);
        }
        let (input, width) = node.inputs.first().map_or((&[][..], 0), |&value| {
            (&self.buffers[self.graph.buffer(value)][..], self.graph.shape(value).width)
        });
        match &node.op {
            Op::Embed { table } => vectors::embed(table, batch, &mut output),
            Op::RmsNorm { gain, epsilon } => vectors::rms_norm(input, gain, *epsilon, &mut output),
            Op::Linear { weights, accumulate } => linear::linear(input, weights, *accumulate, &mut output),
            Op::Rope { heads, rotary, cache } => {
                rope::rope(input, *heads, rotary, batch, &mut self.caches[*cache], &mut output)?;
            }
            Op::Attention { heads, scale, cache } => {
                attention::attention(input, *heads, *scale, batch, &self.caches[*cache], &mut output);
            }
            Op::Gated => vectors::gated(input, width / 2, &mut output),
            Op::Select => vectors::select(input, width, batch, &mut output),
            Op::Argmax => return vectors::argmax(input, width, batch).map(Some),
        }
        if let Some(value) = node.output {
            self.buffers[self.graph.buffer(value)] = output;
        }
        Ok(None)
    }
}

impl Backend for Cpu {
    fn step(&mut self, batch: &Batch) -> Result<Vec<Prediction>, Fault> {
        let (graph, threads) = (Arc::clone(&self.graph), Arc::clone(&self.threads));
        threads.install(|| {
            graph.nodes.iter().try_fold(Vec::new(), |found, node| Ok(self.run(node, batch)?.unwrap_or(found)))
        })
    }

    fn write(&mut self, value: Value, vectors: &[f32]) -> Result<(), Fault> {
        vectors.clone_into(&mut self.buffers[self.graph.buffer(value)]);
        Ok(())
    }

    fn read(&mut self, value: Value, count: usize) -> Result<Vec<f32>, Fault> {
        Ok(self.buffers[self.graph.buffer(value)][..count * self.graph.shape(value).width].to_vec())
    }
}
