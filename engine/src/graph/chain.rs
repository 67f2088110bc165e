//! A whole model, as parts that run one after another, each on a device of its own.

use std::sync::Arc;

use super::{Backend, Batch, Fault, Graph, Prediction, StepTimes};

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
        self.run(batch, |backend| backend.step(batch))
    }

    pub(crate) fn time(&mut self, batch: &Batch) -> Result<StepTimes, Fault> {
        let mut times = StepTimes { tokens: batch.tokens.len(), ..StepTimes::default() };
        self.run(batch, |backend| backend.time(batch, &mut times)).map(|()| times)
    }

    /// Has each part `work` on what the one before left, and gives the last one's result.
    fn run<T>(
        &mut self,
        batch: &Batch,
        mut work: impl FnMut(&mut dyn Backend) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let mut result = work(&mut *self.parts[0].1)?;
        for next in 1..self.parts.len() {
            let carried = self.graph.cuts[self.parts[next].0 - 1].carried;
            let vectors = self.parts[next - 1].1.read(carried, batch.tokens.len())?;
            let backend = &mut *self.parts[next].1;
            backend.write(carried, &vectors)?;
            result = work(backend)?;
        }
        Ok(result)
    }
}
