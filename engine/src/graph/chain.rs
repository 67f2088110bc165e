//! A whole model, as parts that run one after another, each on a device of its own.

use std::sync::Arc;

use super::{Backend, Batch, Fault, Graph, Prediction};

pub(crate) struct Chain {
    graph: Arc<Graph>,
    /// Each with its first stage.
    parts: Vec<(usize, Box<dyn Backend>)>,
    can_split_batches: bool,
}

impl Chain {
    pub(crate) fn new(graph: Arc<Graph>, parts: Vec<(usize, Box<dyn Backend>)>) -> Self {
        Self { can_split_batches: !graph.needs_whole_sequences(), graph, parts }
    }

    pub(crate) fn step(&mut self, batch: &Batch) -> Result<Vec<Prediction>, Fault> {
        // A dispatch cannot be cut short, so one that would take too long gets fewer tokens.
        if batch.tokens.len() > 1
            && self.can_split_batches
            && self.parts.iter().any(|(_, backend)| backend.is_too_long(batch))
        {
            let [first, second] = batch.split_at(batch.tokens.len().next_power_of_two() / 2);
            return Ok([self.step(&first)?, self.step(&second)?].concat());
        }
        let mut predictions = self.parts[0].1.step(batch)?;
        for next in 1..self.parts.len() {
            let carried = self.graph.cuts[self.parts[next].0 - 1].carried;
            let vectors = self.parts[next - 1].1.read(carried, batch.tokens.len())?;
            let backend = &mut self.parts[next].1;
            backend.write(carried, &vectors)?;
            predictions = backend.step(batch)?;
        }
        Ok(predictions)
    }
}
