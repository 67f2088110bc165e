//! A whole model, as parts that run one after another, each on a device of its own.

use std::sync::Arc;

use super::{Backend, Batch, Fault, Graph, Prediction, StepTimes};

pub(crate) struct Chain {
    graph: Arc<Graph>,
    parts: Vec<Segment>,
    can_split_batches: bool,
    announce: Announce,
}

/// Told the key of a device before that is called, so that even a crash or a hang is put down to the right one.
pub(crate) type Announce = Arc<dyn Fn(&str) + Send + Sync>;

/// The stages that one device runs.
pub(crate) struct Segment {
    pub first_stage: usize,
    /// What its faults are put down to.
    pub device: String,
    pub backend: Box<dyn Backend>,
}

impl Chain {
    pub(crate) fn new(graph: Arc<Graph>, parts: Vec<Segment>, announce: Announce) -> Self {
        Self { can_split_batches: !graph.needs_whole_sequences(), graph, parts, announce }
    }

    fn on_part<T>(
        &mut self,
        index: usize,
        work: impl FnOnce(&mut dyn Backend) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        if self.parts.len() > 1 {
            (self.announce)(&self.parts[index].device);
        }
        let part = &mut self.parts[index];
        work(&mut *part.backend).map_err(|fault| fault.on(&part.device))
    }

    pub(crate) fn step(&mut self, batch: &Batch) -> Result<Vec<Prediction>, Fault> {
        // A dispatch cannot be cut short, so one that would take too long gets fewer tokens.
        if batch.tokens.len() > 1
            && self.can_split_batches
            && self.parts.iter().any(|part| part.backend.is_too_long(batch))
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
        let mut result = self.on_part(0, &mut work)?;
        for next in 1..self.parts.len() {
            let carried = self.graph.cuts[self.parts[next].first_stage - 1].carried;
            let vectors = self.on_part(next - 1, |backend| backend.read(carried, batch.tokens.len()))?;
            result =
                self.on_part(next, |backend| backend.write(carried, &vectors).and_then(|()| work(backend)))?;
        }
        Ok(result)
    }
}
