//! A whole model, as segments that run one after another, each on the device that its nodes were placed on.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use keel_core::{Batch, Fault, Outcome, PerGroup};

use super::backend::{Backend, Results};
use super::node::Value;
use super::ops::Op;
use super::subgraph::Subgraph;
use super::times::StepTimes;

pub(crate) struct Chain<B> {
    parts: Vec<Part<B>>,
    /// Which part runs each segment.
    owners: Vec<usize>,
    can_split_batches: bool,
    /// What each step gives for a draft head.
    hidden: Option<Value>,
    announce: Announce,
    /// The steps that have not been collected, oldest first. One that is still on its device has no outcome yet.
    steps: VecDeque<Option<Outcome>>,
}

/// Told the key of a device before that is called, so that even a crash or a hang is put down to the right one.
pub(crate) type Announce = Arc<dyn Fn(&str) + Send + Sync>;

/// What one device runs.
pub(crate) struct Part<B> {
    /// What its faults are put down to.
    pub device: String,
    pub subgraph: Arc<Subgraph>,
    pub backend: B,
}

impl<B: Backend> Chain<B> {
    pub(crate) fn new(
        parts: Vec<Part<B>>,
        owners: Vec<usize>,
        can_split_batches: bool,
        announce: Announce,
    ) -> Self {
        Self { parts, owners, can_split_batches, hidden: None, announce, steps: VecDeque::new() }
    }

    pub(crate) fn giving(self, hidden: Option<Value>) -> Self {
        Self { hidden, ..self }
    }

    /// A step that one device takes whole is only queued there. Any other is run to its end.
    pub(crate) async fn submit(&mut self, mut batch: Batch) -> Result<(), Fault> {
        let is_queued = self.owners.len() == 1 && self.cut(&batch).is_none();
        for index in 0..self.steps.len() {
            if !is_queued && self.steps[index].is_none() {
                self.steps[index] = Some(self.collect_queued().await?);
            }
        }
        if let Some(Some(before)) = self.steps.back() {
            batch.resolve(&before.predictions);
        }
        if is_queued {
            self.steps.push_back(None);
            let hidden = self.hidden;
            return self.on_part(0, async |backend| backend.submit(&batch, 0, hidden.as_slice()).await).await;
        }
        let mut pieces = vec![batch];
        let mut whole = Outcome::default();
        while let Some(piece) = pieces.pop() {
            if let Some(at) = self.cut(&piece) {
                pieces.extend(piece.split_at(at).into_iter().rev());
            } else {
                let Outcome { predictions, hidden } = self.run(&piece, None).await?;
                whole.predictions.extend(predictions);
                whole.hidden.extend(hidden);
            }
        }
        self.steps.push_back(Some(whole));
        Ok(())
    }

    /// Of the oldest step.
    pub(crate) async fn collect(&mut self) -> Result<Outcome, Fault> {
        match self.steps.pop_front().ok_or_else(Fault::misunderstood)? {
            Some(outcome) => Ok(outcome),
            None => self.collect_queued().await,
        }
    }

    /// Waits for the steps in flight, and throws their predictions away.
    pub(crate) async fn drain(&mut self) -> Result<(), Fault> {
        while !self.steps.is_empty() {
            self.collect().await?;
        }
        Ok(())
    }

    pub(crate) async fn time(&mut self, batch: &Batch) -> Result<StepTimes, Fault> {
        let mut times = StepTimes { tokens: batch.tokens.len(), ..StepTimes::default() };
        self.run(batch, Some(&mut times)).await.map(|_| times)
    }

    pub(crate) async fn grow(&mut self, pages: PerGroup<usize>) -> Result<(), Fault> {
        for part in 0..self.parts.len() {
            self.on_part(part, async |backend| backend.grow(pages).await).await?;
        }
        Ok(())
    }

    pub(crate) fn backends(&self) -> impl Iterator<Item = &B> {
        self.parts.iter().map(|part| &part.backend)
    }

    /// Where to split a step, so that a dispatch that would take too long gets fewer tokens.
    fn cut(&self, batch: &Batch) -> Option<usize> {
        let is_too_long = self.can_split_batches && self.backends().any(|backend| backend.is_too_long(batch));
        is_too_long.then(|| batch.middle())?
    }

    async fn collect_queued(&mut self) -> Result<Outcome, Fault> {
        let Results { predictions, mut values } =
            self.on_part(0, async |backend| backend.collect().await).await?;
        Ok(Outcome { predictions, hidden: values.pop().unwrap_or_default() })
    }

    /// Runs every segment, and carries the values that cross between them through the host.
    async fn run(&mut self, batch: &Batch, mut times: Option<&mut StepTimes>) -> Result<Outcome, Fault> {
        let (mut carried, mut predictions) = (HashMap::<_, Vec<f32>>::new(), Vec::new());
        for (segment, part) in self.owners.clone().into_iter().enumerate() {
            let subgraph = Arc::clone(&self.parts[part].subgraph);
            let nodes = || subgraph.segment(segment).iter();
            let sent: Vec<_> =
                nodes().filter(|node| matches!(node.op, Op::Send)).map(|node| node.inputs[0]).collect();
            let receive = |backend: &mut B| {
                let mut received =
                    nodes().filter(|node| matches!(node.op, Op::Receive)).filter_map(|node| node.output);
                received.try_for_each(|value| backend.write(value, &carried[&value]))
            };
            let results = self.on_part(part, async |backend| {
                if let Some(times) = times.as_deref_mut() {
                    receive(backend)?;
                    backend.time(batch, segment, times).await?;
                }
                receive(backend)?;
                backend.step(batch, segment, &sent).await
            });
            let results = results.await?;
            carried.extend(sent.into_iter().zip(results.values));
            predictions = results.predictions;
        }
        Ok(Outcome {
            predictions,
            hidden: self.hidden.and_then(|hidden| carried.remove(&hidden)).unwrap_or_default(),
        })
    }

    async fn on_part<T>(
        &mut self,
        index: usize,
        work: impl AsyncFnOnce(&mut B) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        if self.parts.len() > 1 {
            (self.announce)(&self.parts[index].device);
        }
        let part = &mut self.parts[index];
        work(&mut part.backend).await.map_err(|fault| fault.on(&part.device))
    }
}
