//! A graph on one GPU.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use keel_shaders::layout::MAX_CANDIDATES;

use super::dispatch::{Launch, Shares};
use super::lower::Program;
use super::pace::Pace;
use super::passes::{Passes, Readout, Wanted};
use super::sizes::stride;
use super::{Choices, Context};
use crate::graph::{
    Backend, Batch, Capacity, Fault, FaultKind, Graph, KernelTime, Prediction, Readback, StepTimes, Value,
};

pub(crate) struct Gpu {
    graph: Arc<Graph>,
    pub(super) program: Program,
    pub(super) passes: Passes,
    pace: Pace,
    longest_single_run: usize,
    max_singles: usize,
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
        let (longest_single_run, max_singles) = (choices.longest_single_run(), capacity.outputs);
        Ok(Self { graph, program, passes, pace, longest_single_run, max_singles })
    }

    pub(super) fn shares(&self, batch: &Batch) -> Shares {
        Shares::of(batch, self.longest_single_run, self.max_singles)
    }

    fn vectors(&self, value: Value, range: Range<usize>) -> Wanted {
        let width = self.graph.shape(value).width;
        let floats = range.start * stride(width)..(range.end - 1) * stride(width) + width;
        (self.program.values[self.graph.buffer(value)].clone(), floats)
    }

    /// What to read back besides the report.
    fn wanted(&self, batch: &Batch) -> Vec<Wanted> {
        let Some(logits) = self.graph.logits() else { return Vec::new() };
        let listed = |index: usize| 2 * MAX_CANDIDATES * index..2 * MAX_CANDIDATES * (index + 1);
        let wanted = batch.outputs.iter().enumerate().filter_map(|(index, output)| match output.readback {
            Readback::Best => None,
            Readback::Candidates(_) => Some((self.program.candidates.clone(), listed(index))),
            Readback::Logits => Some(self.vectors(logits, index..index + 1)),
        });
        wanted.collect()
    }

    fn fetch(&mut self, wanted: Wanted) -> Result<Vec<f32>, Fault> {
        self.passes.begin(&Batch::default(), &Shares::default());
        Ok(self.passes.finish(&[], &[wanted], false)?.vectors.concat())
    }

    fn predictions(&mut self, batch: &Batch, readout: Readout) -> Result<Vec<Prediction>, Fault> {
        if readout.report.overflowed != 0 {
            return Err(Fault::overflow());
        }
        let Some(logits) = self.graph.logits() else { return Ok(Vec::new()) };
        let (vocabulary, mut vectors) = (self.graph.shape(logits).width, readout.vectors.into_iter());
        let predictions =
            batch.outputs.iter().zip(readout.picks).enumerate().map(|(index, (output, pick))| {
                if pick.finite != 1 {
                    return Err(Fault::non_finite());
                }
                let (best, count) = (pick.token, pick.candidates as usize);
                let mut next = || vectors.next().unwrap_or_default();
                let prediction = match output.readback {
                    Readback::Best => Prediction { best, ..Prediction::default() },
                    Readback::Logits => Prediction { best, logits: next(), ..Prediction::default() },
                    Readback::Candidates(wanted) => {
                        let listed = next()
                            .as_chunks()
                            .0
                            .iter()
                            .take(count)
                            .map(|&[token, logit]| (token as u32, logit))
                            .collect();
                        // Ties, or a crowd of large logits in one lane, can overfill the list.
                        let listed = match count {
                            ..=MAX_CANDIDATES => listed,
                            _ => (0..).zip(self.fetch(self.vectors(logits, index..index + 1))?).collect(),
                        };
                        Prediction::of_candidates(best, listed, wanted)
                    }
                };
                let Prediction { logits, candidates, .. } = &prediction;
                let agrees = logits.get(best as usize).is_none_or(|logit| *logit == pick.logit)
                    && candidates.first().is_none_or(|first| *first == (best, pick.logit))
                    && candidates
                        .iter()
                        .map(|(token, _)| token)
                        .chain([&best])
                        .all(|&token| (token as usize) < vocabulary);
                let disagreement = || {
                    Fault::new(FaultKind::Unproven, "the device's choice of token does not match its logits")
                };
                agrees.then_some(prediction).ok_or_else(disagreement)
            });
        predictions.collect()
    }
}

impl Backend for Gpu {
    fn step(&mut self, batch: &Batch) -> Result<Vec<Prediction>, Fault> {
        let (shares, wanted, started) = (self.shares(batch), self.wanted(batch), Instant::now());
        let planned = self.program.dispatches.iter().filter_map(|dispatch| dispatch.launch(batch, &shares));
        let (launches, works): (Vec<Launch<'_>>, Vec<f64>) =
            planned.map(|(launch, cost)| (launch, Pace::work(cost))).unzip();

        self.passes.begin(batch, &shares);
        let (allowance, mut start, mut queued) = (self.pace.allowance(batch), 0, 0.0);
        for (index, work) in works.iter().enumerate() {
            if queued > 0.0 && queued + work > allowance {
                self.passes.submit(&launches[start..index])?;
                (start, queued) = (index, 0.0);
            }
            queued += work;
        }
        let will_repeat = start == 0 && batch.outputs.len() == batch.tokens.len();
        let readout = self.passes.finish(&launches[start..], &wanted, will_repeat)?;
        self.pace.record(batch, works.iter().sum(), started.elapsed());
        self.predictions(batch, readout)
    }

    fn time(&mut self, batch: &Batch, times: &mut StepTimes) -> Result<(), Fault> {
        let shares = self.shares(batch);
        let plan = || -> (Vec<_>, Vec<_>) {
            let planned = self.program.dispatches.iter().filter_map(|dispatch| {
                dispatch.launch(batch, &shares).map(|(launch, cost)| (launch, (dispatch, cost)))
            });
            planned.unzip()
        };
        let mut encodings = [(); 9].map(|()| {
            let started = Instant::now();
            let _commands = self.passes.encode(&plan().0, None).finish();
            started.elapsed()
        });
        encodings.sort();
        times.encode_seconds += encodings[encodings.len() / 2].as_secs_f64();

        let (launches, costs) = plan();
        self.passes.begin(batch, &shares);
        for (seconds, (dispatch, cost)) in self.passes.time(&launches)?.into_iter().zip(costs) {
            let name = dispatch.requirement.label(dispatch.variant.name);
            times.add(KernelTime { name, dispatches: 1, seconds, bytes: cost.bytes, flops: 2.0 * cost.work });
        }
        times.ceilings = Some(self.passes.ceilings()?);
        Ok(())
    }

    fn is_too_long(&self, batch: &Batch) -> bool {
        let (shares, allowance) = (self.shares(batch), self.pace.allowance(batch));
        let mut planned =
            self.program.dispatches.iter().filter_map(|dispatch| dispatch.launch(batch, &shares));
        planned.any(|(_, cost)| Pace::work(cost) > allowance)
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
        let (padded, width) = (self.fetch(self.vectors(value, 0..count))?, self.graph.shape(value).width);
        Ok(padded.chunks(stride(width)).flat_map(|vector| &vector[..width]).copied().collect())
    }
}
