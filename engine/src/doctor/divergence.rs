//! Finds the first dispatch of a real model at which a device leaves the CPU.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use keel_core::{Batch, Fault, FaultKind, PerGroup, Readback, StepBudget};
use keel_shaders::CacheFormat;
use keel_shaders::layout::PAGE_TOKENS;
use pollster::block_on;

use super::cases::Case;
use super::chart::Observer;
use super::examiner::Examiner;
use super::report::{Outcome, Report};
use super::reproduction::Origin;
use super::subject::{Finding, Trials};
use super::survey::Doctor;
use crate::cpu::{Cpu, CpuPrecision};
use crate::device::Job;
use crate::error::{Error, Result};
use crate::format::Source;
use crate::gpu::trial::{Rehearsal, Site, Trial, Visitor};
use crate::gpu::{Choices, Profile, Requirement};
use crate::graph::{Op, Subgraph, Weights};
use crate::model::{LoadOptions, TokenizeOptions, Tokenizer, job_and_weights};

/// Tokens that are decoded after the prompt, which takes other kernels.
const DECODED: usize = 2;
const TIME_TO_SHRINK: Duration = Duration::from_secs(30);

/// A model, with the kernels that an adapter would give it.
struct Run<'a> {
    job: &'a Job,
    weights: &'a Weights,
    graph: Arc<Subgraph>,
    budget: StepBudget,
    cache: CacheFormat,
    choices: Choices,
    profile: Profile,
}

/// Keeps each kernel's result up to date as its dispatches pass.
struct Following<'e, 'a> {
    examiner: &'e mut Examiner<'a>,
    finding: Option<Finding>,
}

impl Doctor {
    /// Runs `prompt`, as plain text, and a few tokens after it on the best adapter, each dispatch on the CPU's numbers.
    pub fn find_divergence(
        mut self,
        source: Source,
        options: &LoadOptions,
        prompt: &str,
        observer: &mut Observer<'_>,
    ) -> Result<Report> {
        let tokenizing = TokenizeOptions { add_special: true, parse_special: true };
        let tokens = Tokenizer::load(source.clone())?.tokenize(prompt, &tokenizing);
        let options =
            LoadOptions { context: Some(tokens.len() + DECODED), parallel: Some(1), ..options.clone() };
        let (job, weights) = job_and_weights(source, &options)?;
        if tokens.is_empty() {
            return Err(Error::Invalid("the prompt is empty".into()));
        } else if tokens.len() + DECODED > job.max_context {
            return Err(Error::PromptTooLong {
                tokens: tokens.len(),
                image_tokens: 0,
                context: job.max_context,
            });
        }
        self.keep_the_first();
        let graph = Arc::new(job.graph.whole(self.policy.fusion));
        block_on(self.on_each_adapter(observer, async |examiner| {
            // As in a load, the cache moves to f32 if a key is beyond f16.
            match examiner.follow(&job, &weights, &graph, job.cache, &tokens).await {
                Err(fault) if fault.kind == FaultKind::Overflow => {
                    examiner.follow(&job, &weights, &graph, CacheFormat::F32, &tokens).await
                }
                followed => followed,
            }
        }))?;
        self.forget_passes_after_failures();
        Ok(block_on(self.finish()))
    }
}

impl Examiner<'_> {
    async fn follow(
        &mut self,
        job: &Job,
        weights: &Weights,
        graph: &Arc<Subgraph>,
        cache: CacheFormat,
        tokens: &[u32],
    ) -> Result<(), Fault> {
        if self.subject.stopped.is_some() {
            return Ok(());
        }
        let mut choices = Choices::default();
        for requirement in Requirement::of(graph, cache) {
            choices.variants.push((requirement, self.variant_in_use(requirement).await?.name.into()));
        }
        let adapter = &self.subject.target.adapter;
        let budget =
            job.budget(if adapter.is_software() { StepBudget::SOFTWARE } else { StepBudget::HARDWARE });
        let run = Run {
            job,
            weights,
            graph: Arc::clone(graph),
            budget,
            cache,
            choices,
            profile: adapter.profile(),
        };

        let mut following = Following { examiner: self, finding: None };
        let positions = run.rehearse(tokens, &mut following).await?;
        let Some(finding) = following.finding else {
            let note =
                format!("no divergence: every dispatch agrees with the CPU, on {} tokens", positions.end);
            self.chart.report.notes.push(note);
            return Ok(());
        };
        let Site { requirement, variant, stage, operation, group } = finding.site;
        let weights = graph.groups().nth(group).into_iter().flatten().flat_map(|node| node.op.weights());
        let operation = match weights.map(|weight| &*weight.name).collect::<Vec<_>>().join(" and ") {
            none if none.is_empty() => operation.into(),
            names => format!("{operation} with {names}"),
        };
        let layer = match stage {
            0 => "the embedding".into(),
            _ if stage + 1 == job.graph.stages() => "the head".into(),
            _ => format!("layer {}", stage - 1),
        };
        let phase = if positions.start < tokens.len() { "prefill" } else { "decode" };
        let place = format!(
            "{layer}, {operation}, in {phase} of positions {} to {}",
            positions.start,
            positions.end - 1
        );
        let mut result = Case { requirement, variant, sizes: None }.untried();
        finding.describe(&mut result);
        result.cause = result.cause.map(|cause| format!("the first divergence is at {place}: {cause}"));
        let (length, finding) = self.shorten(&run, tokens, finding).await;
        let model = job.location.path().file_name().unwrap_or_default().display();
        let problem = format!("{layer}, {operation}, of {model}, on the first {length} token(s) of a prompt");
        self.reproduce(Origin { needs: variant.needs, seed: None, problem }, &finding.attempt, &mut result);
        self.chart.record(result);
        Ok(())
    }

    /// The shortest start of the prompt that was found to fail at the same place.
    async fn shorten(&mut self, run: &Run<'_>, tokens: &[u32], finding: Finding) -> (usize, Finding) {
        let started = Instant::now();
        let lengths = std::iter::successors(Some(1), |length| Some(2 * length));
        let is_open = |length: &usize| {
            !finding.is_flaky && *length < tokens.len() && started.elapsed() < TIME_TO_SHRINK
        };
        let is_same = |site: Site| (site.group, site.variant) == (finding.site.group, finding.site.variant);
        for length in lengths.take_while(is_open) {
            let mut trials = Trials::new(&mut self.subject, &is_same);
            if run.rehearse(&tokens[..length], &mut trials).await.is_ok()
                && let Some(found) = trials.finding.filter(|found| !found.is_flaky)
            {
                return (length, found);
            }
        }
        (tokens.len(), finding)
    }
}

impl Run<'_> {
    /// Whether its outputs are logits over the vocabulary, and not embeddings or scores.
    fn generates(&self) -> bool {
        let tokens =
            self.graph.nodes.iter().find_map(|node| {
                if let Op::Embed { table, .. } = &node.op { Some(table.rows) } else { None }
            });
        !self.job.traits.needs_whole_sequences
            && self.graph.pick().map(|pick| self.graph.shape(pick.inputs[0]).width) == tokens
    }

    /// It gives the positions of the last step that it began.
    async fn rehearse(
        &self,
        prompt: &[u32],
        visitor: &mut impl Visitor,
    ) -> Result<std::ops::Range<usize>, Fault> {
        let capacity = self.job.capacity(self.budget, self.cache, prompt.len() + DECODED);
        let cpu = Cpu::new(Arc::clone(&self.graph), self.weights, capacity, CpuPrecision::F32)?;
        let mut rehearsal = Rehearsal::new(
            Arc::clone(&self.graph),
            self.weights,
            capacity,
            &self.choices,
            self.profile,
            cpu,
        )?;
        // A group that has fewer pages than the context uses them round and round.
        let row = |page: usize| PerGroup::from_fn(|group| (page % capacity.pages[group].max(1)) as u32);
        let pages: Vec<_> = (0..capacity.context.div_ceil(PAGE_TOKENS)).map(row).collect();
        let last = prompt.len() + if self.generates() { DECODED } else { 0 };
        let mut tokens = prompt.to_vec();
        let mut start = 0;
        loop {
            let end = tokens.len().min(start + self.budget.prefill);
            let mut batch = Batch::default();
            batch.push_run(&tokens[start..end], start, &pages);
            batch.push_outputs(1, Readback::Candidates(40));
            if rehearsal.step(&batch, visitor).await?.is_break() || end == last {
                return Ok(start..end);
            }
            if end == tokens.len() {
                tokens.push(rehearsal.likeliest_token().ok_or_else(Fault::misunderstood)?);
            }
            start = end;
        }
    }
}

impl Visitor for Following<'_, '_> {
    fn wants(&self, _: Site) -> bool {
        true
    }

    async fn visit(&mut self, site: Site, trial: Trial) -> ControlFlow<()> {
        let started = Instant::now();
        let mut trials = Trials::new(&mut self.examiner.subject, &|_| true);
        let _ = trials.visit(site, trial).await;
        let Trials { strain, finding, .. } = trials;
        if finding.is_some() {
            self.finding = finding;
            return ControlFlow::Break(());
        }
        let untried = Case { requirement: site.requirement, variant: site.variant, sizes: None }.untried();
        let mut result = self.examiner.chart.find(&untried.name()).map_or(untried, |known| known.clone());
        result.outcome = Outcome::Passed;
        result.error = Some(result.error.unwrap_or(0.0).max(strain as f32 * result.error_budget));
        result.seconds += started.elapsed().as_secs_f64();
        self.examiner.chart.record(result);
        ControlFlow::Continue(())
    }
}
