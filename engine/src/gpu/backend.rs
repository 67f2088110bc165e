//! A graph on one GPU.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use keel_core::{Batch, Fault, FaultKind, PerGroup, Prediction, Readback};
use keel_shaders::layout::{MAX_CANDIDATES, MAX_OUTPUTS, Pick};
use web_time::Instant;

use super::audit::{Audit, Auditor, Planned};
use super::context::Context;
use super::dispatch::{Bound, Over};
use super::lower::lower;
use super::pace::Pace;
use super::passes::{Passes, Sent, Wanted};
use super::program::Program;
use super::requirements::Choices;
use super::sizes::stride;
use super::split::{AttentionSplit, Splitter};
use crate::graph::{Backend, Capacity, KernelTime, Results, StepTimes, Subgraph, Value, Weights};

pub(crate) struct Gpu {
    graph: Arc<Subgraph>,
    capacity: Capacity,
    program: Program,
    passes: Passes,
    pace: Pace,
    /// A probe has none, since it checks every number itself.
    auditor: Option<Auditor>,
    splitter: Splitter,
    /// Oldest first.
    in_flight: VecDeque<Step>,
}

/// A step that has been submitted.
struct Step {
    sent: Sent,
    tokens: usize,
    /// The logits and what each output asks of them, if its segment has any.
    outputs: Option<(Value, Vec<Readback>)>,
    reads: Vec<Value>,
    audit: Option<Audit>,
    /// Zero if its time says nothing of the pace.
    work: f64,
    /// When the device could begin it.
    started: Instant,
    /// Whether none came before it, so that its time is known from its start.
    is_first: bool,
}

impl Gpu {
    pub(crate) async fn new(
        context: Arc<Context>,
        graph: Arc<Subgraph>,
        weights: &Weights,
        capacity: Capacity,
        choices: &Choices,
    ) -> Result<Self, Fault> {
        let pace = Pace::new(context.is_software()).within(context.time_budget);
        let plan = lower(&graph, weights, capacity, choices, context.profile())?;
        let splitter = plan.splitter(context.class, choices, capacity);
        let mut passes = Passes::new(context, capacity)?;
        let program = Program::load(plan, capacity, &mut passes).await?;
        let auditor = choices.sole.is_none().then(|| Auditor::new(&graph, weights));
        Ok(Self { graph, capacity, program, passes, pace, auditor, splitter, in_flight: VecDeque::new() })
    }

    /// Audits even a probe, and every step of it.
    #[cfg(test)]
    pub(super) fn audit_all(&mut self, weights: &Weights) {
        self.auditor = Some(Auditor::new(&self.graph, weights).every(1));
    }

    /// Goes on after a fault, with whatever that left in the caches.
    #[cfg(test)]
    pub(super) async fn forget_steps(&mut self) {
        while !self.in_flight.is_empty() {
            let _ = self.collect().await;
        }
        self.passes.clear_receipt();
    }

    /// What the driver has really handed over, where wgpu knows.
    pub(crate) fn allocated(&self) -> Option<u64> {
        self.passes.context.allocated()
    }

    #[cfg(test)]
    pub(super) fn dispatches(&self, batch: &Batch) -> usize {
        self.program.launches(batch, &self.splitter.split(batch), 0).0.len()
    }

    fn vectors(&self, value: Value, range: Range<usize>) -> Wanted {
        let width = self.graph.shape(value).width;
        let floats = range.start * stride(width)..(range.end - 1) * stride(width) + width;
        (self.program.buffers[self.graph.buffer(value)].clone(), floats)
    }

    /// What to read back for the outputs, besides the report.
    fn wanted(&self, logits: Value, readbacks: &[Readback]) -> Vec<Wanted> {
        let listed = |index: usize| 2 * MAX_CANDIDATES * index..2 * MAX_CANDIDATES * (index + 1);
        let wanted = readbacks.iter().enumerate().filter_map(|(index, readback)| match readback {
            Readback::Best => None,
            Readback::Candidates(_) => {
                Some((self.program.buffers[self.program.candidates].clone(), listed(index)))
            }
            Readback::Logits => Some(self.vectors(logits, index..index + 1)),
        });
        wanted.collect()
    }

    /// `read` is what was read back for the output at `index`.
    async fn prediction(
        &mut self,
        logits: Value,
        index: usize,
        readback: Readback,
        pick: Pick,
        read: Vec<f32>,
    ) -> Result<Prediction, Fault> {
        if pick.finite != 1 {
            return Err(Fault::non_finite());
        }
        let best = pick.token;
        let count = pick.candidates as usize;
        let prediction = match readback {
            Readback::Best => Prediction::default(),
            Readback::Logits => Prediction { logits: read, ..Prediction::default() },
            Readback::Candidates(wanted) if count <= MAX_CANDIDATES => {
                let listed =
                    read.as_chunks().0.iter().take(count).map(|&[token, logit]| (token as u32, logit));
                Prediction::of_candidates(best, listed.collect(), wanted)
            }
            // Ties, or a crowd of large logits in one lane, can overfill the list. A later step has overwritten the logits.
            Readback::Candidates(_) if !self.in_flight.is_empty() => Prediction::default(),
            Readback::Candidates(wanted) => {
                self.passes.begin(&Batch::default(), &AttentionSplit::default());
                let all = self
                    .passes
                    .finish(&[], &[self.vectors(logits, index..index + 1)])
                    .await?
                    .vectors
                    .concat();
                Prediction::of_candidates(best, (0..).zip(all).collect(), wanted)
            }
        };
        let mut tokens = prediction.candidates.iter().map(|(token, _)| *token).chain([best, pick.drawn]);
        let agrees = prediction.logits.get(best as usize).is_none_or(|logit| *logit == pick.logit)
            && prediction.candidates.first().is_none_or(|first| *first == (best, pick.logit))
            && (count > 0 || !matches!(readback, Readback::Candidates(_)))
            && tokens.all(|token| (token as usize) < self.graph.shape(logits).width);
        if !agrees {
            return Err(Fault::new(
                FaultKind::Unproven,
                "the device's choice of token does not match its logits",
            ));
        }
        Ok(Prediction { best, drawn: pick.drawn, ..prediction })
    }
}

impl Backend for Gpu {
    async fn submit(&mut self, batch: &Batch, segment: usize, reads: &[Value]) -> Result<(), Fault> {
        let started = Instant::now();
        if batch.outputs.len() > MAX_OUTPUTS {
            return Err(Fault::misunderstood());
        }
        let split = self.splitter.split(batch);
        self.program.reserve_marks(batch, &split, &mut self.passes)?;
        let tokens = batch.tokens.len();
        let pick = self.graph.pick().filter(|pick| pick.segment == segment);
        let readbacks = || batch.outputs.iter().map(|output| output.readback).collect::<Vec<_>>();
        let outputs = pick.map(|pick| (pick.inputs[0], readbacks()));
        let mut wanted: Vec<_> = reads
            .iter()
            .map(|&value| self.vectors(value, 0..self.graph.shape(value).scope.count_in(batch)))
            .collect();
        wanted.extend(outputs.iter().flat_map(|(logits, readbacks)| self.wanted(*logits, readbacks)));

        let (mut launches, costs) = self.program.launches(batch, &split, segment);
        let dispatches: Vec<&Bound> = costs.iter().map(|(dispatch, _)| *dispatch).collect();
        let planned = Planned {
            graph: &self.graph,
            values: &self.program.buffers,
            capacity: self.capacity,
            batch,
            split: &split,
            dispatches: &dispatches,
            first_segment: self.program.dispatches.first().map_or(0, |first| first.dispatch.segment),
        };
        let audit = self.auditor.as_mut().and_then(|auditor| auditor.plan(planned, &mut launches));
        if let Some(audit) = &audit {
            self.passes.reserve_taps(audit.words)?;
            wanted.push((self.passes.taps.clone(), 0..audit.words));
        }
        let works = || costs.iter().map(|(_, cost)| Pace::work(*cost));
        self.passes.begin(batch, &split);
        if self.graph.begins_with(segment) {
            self.program.copy_states(&batch.state_copies, &mut self.passes);
        }
        let allowance = self.pace.allowance(tokens);
        let mut start = 0;
        let mut queued = 0.0;
        for (index, work) in works().enumerate() {
            // No shorter step could be had, as of an image. So the dispatch itself is cut.
            let is_cut = work > allowance && matches!(dispatches[index].dispatch.extent.over, Over::Tiles(_));
            if (queued > 0.0 && queued + work > allowance) || (is_cut && start < index) {
                self.passes.submit(&launches[start..index]).await?;
                (start, queued) = (index, 0.0);
            }
            queued += work;
            if is_cut {
                self.passes
                    .submit_by_tiles(&mut launches[index], ((work / allowance) as u32).saturating_add(1))
                    .await?;
                (start, queued) = (index + 1, 0.0);
            }
        }
        let is_alone = self.graph.nodes.iter().all(|node| node.segment == segment);
        let will_repeat = is_alone && start == 0 && batch.outputs.len() == tokens;
        // The waits above may have hidden the end of the step before, whose time is then not known.
        if start > 0 {
            self.in_flight.iter_mut().for_each(|earlier| earlier.work = 0.0);
        }
        self.passes.context.take_turn().await?;
        let sent = self.passes.submit_last(&launches[start..], &wanted, will_repeat)?;
        self.in_flight.push_back(Step {
            sent,
            tokens,
            outputs,
            reads: reads.into(),
            audit,
            work: works().sum(),
            started,
            is_first: self.in_flight.is_empty(),
        });
        Ok(())
    }

    async fn collect(&mut self) -> Result<Results, Fault> {
        let Step { sent, tokens, outputs, reads, audit, work, started, is_first } =
            self.in_flight.pop_front().ok_or_else(Fault::misunderstood)?;
        let mut readout = self.passes.collect(sent).await?;
        self.pace.record(tokens, work, started.elapsed(), is_first);
        if let Some(next) = self.in_flight.front_mut().filter(|_| work > 0.0) {
            next.started = Instant::now();
        }
        if readout.report.overflowed != 0 {
            return Err(Fault::overflow());
        }
        if let Some(audit) = audit {
            audit.check(&readout.vectors.pop().unwrap_or_default())?;
        }

        let mut results = Results::default();
        let mut vectors = readout.vectors.into_iter();
        for (value, padded) in reads.into_iter().zip(&mut vectors) {
            let width = self.graph.shape(value).width;
            results
                .values
                .push(padded.chunks(stride(width)).flat_map(|vector| &vector[..width]).copied().collect());
        }
        let Some((logits, readbacks)) = outputs else { return Ok(results) };
        for (index, (readback, pick)) in readbacks.into_iter().zip(readout.picks).enumerate() {
            let read = if readback == Readback::Best { None } else { vectors.next() };
            results
                .predictions
                .push(self.prediction(logits, index, readback, pick, read.unwrap_or_default()).await?);
        }
        Ok(results)
    }

    async fn time(&mut self, batch: &Batch, segment: usize, times: &mut StepTimes) -> Result<(), Fault> {
        let split = self.splitter.split(batch);
        self.program.reserve_marks(batch, &split, &mut self.passes)?;
        let mut encodings = [(); 9].map(|()| {
            let started = Instant::now();
            let _commands =
                self.passes.encode(&self.program.launches(batch, &split, segment).0, None).finish();
            started.elapsed()
        });
        encodings.sort();
        times.encode_seconds += encodings[encodings.len() / 2].as_secs_f64();

        let (launches, costs) = self.program.launches(batch, &split, segment);
        self.passes.begin(batch, &split);
        for (seconds, (Bound { dispatch, .. }, cost)) in
            self.passes.time(&launches).await?.into_iter().zip(costs)
        {
            let name = dispatch.requirement.label(dispatch.variant.name);
            times.add(KernelTime { name, dispatches: 1, seconds, bytes: cost.bytes, flops: 2.0 * cost.work });
        }
        if self.graph.nodes.last().is_some_and(|last| last.segment == segment) {
            times.ceilings = Some(self.passes.ceilings().await?);
        }
        Ok(())
    }

    async fn grow(&mut self, pages: PerGroup<usize>) -> Result<(), Fault> {
        self.capacity.pages = pages;
        self.program.grow(self.capacity, &mut self.passes).await
    }

    fn is_too_long(&self, batch: &Batch) -> bool {
        let split = self.splitter.split(batch);
        let allowance = self.pace.allowance(batch.tokens.len());
        let mut planned =
            self.program.dispatches.iter().filter_map(|bound| bound.dispatch.grid(batch, &split));
        planned.any(|(_, cost)| Pace::work(cost) > allowance)
    }

    fn write(&mut self, value: Value, vectors: &[f32]) -> Result<(), Fault> {
        let width = self.graph.shape(value).width;
        let padding = std::iter::repeat_n(&0.0, stride(width) - width);
        let padded: Vec<f32> =
            vectors.chunks(width).flat_map(|vector| vector.iter().chain(padding.clone())).copied().collect();
        let buffer = &self.program.buffers[self.graph.buffer(value)];
        self.passes.context.queue.write_buffer(buffer, 0, bytemuck::cast_slice(&padded));
        self.passes.context.healthy()
    }
}
