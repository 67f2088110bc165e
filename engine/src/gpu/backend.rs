//! A graph on one GPU.

use std::sync::Arc;
use std::time::Instant;

use super::pace::{Load, Pace};
use super::passes::{Passes, Readout};
use super::program::{Program, stride};
use super::{Choices, Context};
use crate::graph::{Backend, Batch, Capacity, Fault, FaultKind, Graph, Prediction, Value};

pub(crate) struct Gpu {
    graph: Arc<Graph>,
    program: Program,
    passes: Passes,
    pace: Pace,
}

impl Gpu {
    pub(crate) fn new(
        context: Arc<Context>,
        graph: Arc<Graph>,
        capacity: Capacity,
        choices: &Choices,
    ) -> Result<Self, Fault> {
        let pace = Pace::new(context.is_software);
        let mut passes = Passes::new(context, capacity)?;
        let program = Program::build(&graph, capacity, choices, &mut passes)?;
        Ok(Self { graph, program, passes, pace })
    }

    fn predictions(&self, batch: &Batch, readout: Readout) -> Result<Vec<Prediction>, Fault> {
        if readout.report.overflowed != 0 {
            return Err(Fault::overflow());
        }
        let Some(logits) = self.graph.logits() else { return Ok(Vec::new()) };
        let (vocabulary, mut vectors) = (self.graph.shape(logits).width, readout.vectors.into_iter());
        let predictions = batch.outputs.iter().zip(readout.picks).map(|(output, pick)| {
            if pick.finite != 1 {
                return Err(Fault::non_finite());
            }
            let logits = if output.wants_logits { vectors.next().unwrap_or_default() } else { Vec::new() };
            let agrees = logits.get(pick.token as usize).is_none_or(|logit| *logit == pick.logit);
            if pick.token as usize >= vocabulary || !agrees {
                return Err(Fault::new(
                    FaultKind::Unproven,
                    "the device's choice of token does not match its logits",
                ));
            }
            Ok(Prediction { best: pick.token, logits })
        });
        predictions.collect()
    }
}

impl Backend for Gpu {
    fn step(&mut self, batch: &Batch) -> Result<Vec<Prediction>, Fault> {
        let (load, started) = (Load::of(batch), Instant::now());
        let allowance = self.pace.allowance(load);
        let (mut launches, mut works) = (Vec::new(), Vec::new());
        for dispatch in &self.program.dispatches {
            if let Some(launch) = dispatch.launch(batch) {
                works.push(load.work(dispatch.cost, launch.tokens));
                launches.push(launch);
            }
        }
        // A dispatch cannot be cut short, so one that would take too long gets fewer tokens.
        if batch.tokens.len() > 1
            && self.graph.starts_from_tokens()
            && works.iter().any(|work| *work > allowance)
        {
            let [first, second] = batch.split_at(batch.tokens.len().next_power_of_two() / 2);
            return Ok([self.step(&first)?, self.step(&second)?].concat());
        }

        self.passes.begin(batch);
        let (mut start, mut queued) = (0, 0.0);
        for (index, work) in works.iter().enumerate() {
            if queued > 0.0 && queued + work > allowance {
                self.passes.submit(&launches[start..index])?;
                (start, queued) = (index, 0.0);
            }
            queued += work;
        }
        let mut wanted = Vec::new();
        if let Some(logits) = self.graph.logits() {
            let (buffer, width) =
                (&self.program.values[self.graph.buffer(logits)], self.graph.shape(logits).width);
            let asking = batch.outputs.iter().enumerate().filter(|(_, output)| output.wants_logits);
            wanted.extend(
                asking.map(|(index, _)| (buffer, index * stride(width)..index * stride(width) + width)),
            );
        }
        let readout = self.passes.finish(&launches[start..], &wanted)?;
        self.pace.record(load, works.iter().sum(), started.elapsed());
        self.predictions(batch, readout)
    }

    fn write(&mut self, value: Value, vectors: &[f32]) -> Result<(), Fault> {
        let width = self.graph.shape(value).width;
        let padding = std::iter::repeat_n(&0.0, stride(width) - width);
        let padded: Vec<f32> =
            vectors.chunks(width).flat_map(|vector| vector.iter().chain(padding.clone())).copied().collect();
        let buffer = &self.program.values[self.graph.buffer(value)];
        self.passes.context.queue.write_buffer(buffer, 0, bytemuck::cast_slice(&padded));
        self.passes.context.healthy()
    }

    fn read(&mut self, value: Value, count: usize) -> Result<Vec<f32>, Fault> {
        let (buffer, width) = (&self.program.values[self.graph.buffer(value)], self.graph.shape(value).width);
        self.passes.begin(&Batch::default());
        let padded = self.passes.finish(&[], &[(buffer, 0..count * stride(width))])?.vectors.concat();
        Ok(padded.chunks(stride(width)).flat_map(|vector| &vector[..width]).copied().collect())
    }
}
