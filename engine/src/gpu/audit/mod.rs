//! Checks samples of a running model's numbers against the CPU.
//!
//! Layers repeat a few kinds of work. An audit takes one of each kind, copies aside what its kernels read and wrote for
//! one token, and does the same work on the CPU before the step's results are handed on.

mod attention;
mod recurrent;
mod rows;
mod site;
mod vectors;

use std::collections::HashSet;
use std::hash::BuildHasher;
use std::ops::Range;

use keel_core::{Fault, FaultKind};
use rows::KeptRows;
use rustc_hash::{FxBuildHasher, FxHashSet};
pub(super) use site::Planned;
use site::{Check, Site};

use super::dispatch::{Bound, Launch};
use crate::graph::{Node, Op, Subgraph, Weights};

/// Every kind of work is due again after this many steps.
const INTERVAL: usize = 8;

pub(super) struct Auditor {
    /// One for each of the subgraph's groups of nodes.
    subjects: Vec<Subject>,
    /// The kinds of work, each with the kernels that did it, that are not due.
    audited: FxHashSet<u64>,
    steps_since_due: usize,
    interval: usize,
}

struct Subject {
    nodes: Range<usize>,
    /// The same for each layer's counterpart.
    kind: u64,
    rows: KeptRows,
}

/// The checks of one step, which wait for its results.
#[derive(Default)]
pub(super) struct Audit {
    /// How many words its taps fill.
    pub words: usize,
    /// Each with the names of its kernels.
    checks: Vec<(String, Check)>,
}

impl Auditor {
    pub(super) fn new(graph: &Subgraph, weights: &Weights) -> Self {
        let subjects = graph.groups().scan(0, |end, nodes| {
            *end += nodes.len();
            let kind = FxBuildHasher.hash_one(nodes.iter().map(|node| kind(graph, node)).collect::<Vec<_>>());
            Some(Subject { nodes: *end - nodes.len()..*end, kind, rows: KeptRows::of(nodes, weights) })
        });
        Self {
            subjects: subjects.collect(),
            audited: HashSet::default(),
            steps_since_due: 0,
            interval: INTERVAL,
        }
    }

    #[cfg(test)]
    pub(super) fn every(self, interval: usize) -> Self {
        Self { interval, ..self }
    }

    /// Adds taps to the launches that are due. None if there are none.
    pub(super) fn plan(&mut self, planned: Planned<'_>, launches: &mut [Launch<'_>]) -> Option<Audit> {
        if planned.dispatches.first()?.dispatch.segment == planned.first_segment {
            self.steps_since_due += 1;
            if planned.batch.needs_audit || self.steps_since_due >= self.interval {
                self.steps_since_due = 0;
                self.audited.clear();
            }
        }
        let mut due = Vec::new();
        let mut end = 0;
        for dispatches in planned.dispatches.chunk_by(|one, next| one.dispatch.group == next.dispatch.group) {
            end += dispatches.len();
            let kind = self.subjects[dispatches[0].dispatch.group].kind;
            let key = dispatches
                .iter()
                .fold(kind, |key, one| FxBuildHasher.hash_one((key, one.dispatch.variant.name)));
            if !self.audited.contains(&key) {
                due.push((key, end - dispatches.len()..end));
            }
        }
        fastrand::shuffle(&mut due);

        let mut audit = Audit::default();
        for (key, range) in due {
            if self.audited.contains(&key) {
                continue;
            }
            let dispatches = &planned.dispatches[range.clone()];
            let Subject { nodes, rows, .. } = &self.subjects[dispatches[0].dispatch.group];
            let mut site = Site::new(planned, &planned.graph.nodes[nodes.clone()], dispatches, audit.words);
            let Some(check) = check_of(&mut site, rows) else { continue };
            self.audited.insert(key);
            audit.words = site.words;
            audit.checks.push((names(dispatches), check));
            launches[range.start].before = site.before;
            launches[range.end - 1].after = site.after;
        }
        (!audit.checks.is_empty()).then_some(audit)
    }
}

impl Audit {
    pub(super) fn check(self, tapped: &[f32]) -> Result<(), Fault> {
        let mut wrong =
            self.checks.into_iter().filter_map(|(names, check)| (!check(tapped)).then_some(names));
        wrong.next().map_or(Ok(()), |names| {
            Err(Fault::new(
                FaultKind::Wrong,
                format!("the audit found that {names} gave other numbers than the CPU"),
            ))
        })
    }
}

/// None if this step has nothing that it could be checked on.
fn check_of(site: &mut Site<'_>, rows: &KeptRows) -> Option<Check> {
    match &site.nodes[0].op {
        Op::Embed { .. } => rows.lookup(site),
        _ if site.nodes.iter().any(|node| matches!(node.op, Op::MatMul { .. })) => rows.product(site),
        Op::Attention { .. } => attention::check(site),
        Op::Conv1d(convolution) => recurrent::convolution(site, convolution.clone()),
        Op::Scan(recurrence) => recurrent::scan(site, recurrence.clone()),
        _ => vectors::check(site),
    }
}

/// All that makes a node's kernels take other paths.
fn kind(graph: &Subgraph, node: &Node) -> String {
    let detail = match &node.op {
        Op::MatMul { bias, .. } => format!("{}", bias.is_some()),
        Op::Embed { by, .. } => format!("{by:?}"),
        Op::Splice(plane) => format!("{}", *plane == 0),
        Op::Norm(norm) => format!("{}", norm.bias.is_some()),
        Op::Activate { function, gated } => format!("{function:?} {gated} {}", node.inputs.len()),
        Op::Attention { attention, norms, rotary, .. } => {
            format!("{attention:?} {} {}", norms.len(), rotary.frequencies.len())
        }
        _ => String::new(),
    };
    let formats: Vec<_> = node.op.weights().iter().map(|weight| (weight.format, weight.columns)).collect();
    let shape = node.output.map(|output| graph.shape(output));
    format!("{:?}", (std::mem::discriminant(&node.op), detail, formats, shape, node.onto.is_some()))
}

fn names(dispatches: &[&Bound]) -> String {
    let mut names: Vec<_> = dispatches
        .iter()
        .map(|Bound { dispatch, .. }| dispatch.requirement.label(dispatch.variant.name))
        .collect();
    names.dedup();
    names.join(" or ")
}
