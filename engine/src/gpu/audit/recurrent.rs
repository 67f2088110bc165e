//! Checks the operations that carry a state, from the device's own state before a run of tokens.

use std::ops::Range;
use std::sync::Arc;

use keel_core::CacheGroup;
use keel_shaders::Kernel;
use keel_shaders::layout::{MAX_TAPS, PAGE_TOKENS};

use super::site::{Check, Site, is_close};
use super::vectors::tolerance;
use crate::cpu::single;
use crate::gpu::scanned::Scanned;
use crate::graph::{Convolution, Recurrence};

/// The tokens of one run that are on its first page, and where part of the state before and after them is tapped.
struct Stretch {
    tokens: Range<usize>,
    before: Option<Range<usize>>,
    after: Range<usize>,
}

impl Stretch {
    /// A page has `size` numbers.
    fn tap(
        site: &mut Site<'_>,
        (kernel, binding): (Kernel, u32),
        size: usize,
        part: Range<usize>,
    ) -> Option<Self> {
        let batch = site.step.batch;
        let run = fastrand::choice(batch.runs().collect::<Vec<_>>())?;
        let first = batch.tokens[run.start];
        let position = first.position as usize;
        let states = site.binding(kernel, binding)?;
        let start =
            |position| batch.slot(CacheGroup::State, first, position) / PAGE_TOKENS * size + part.start;
        Some(Self {
            tokens: run.start..run.end.min(run.start + PAGE_TOKENS - position % PAGE_TOKENS),
            before: position.checked_sub(1).map(|before| site.tap_before(states, start(before), part.len())),
            after: site.tap_after(states, start(position), part.len()),
        })
    }
}

pub(super) fn convolution(site: &mut Site<'_>, convolution: Arc<Convolution>) -> Option<Check> {
    let width = convolution.taps.len();
    let Stretch { tokens, before, after } =
        Stretch::tap(site, (Kernel::Conv, 5), width * MAX_TAPS, 0..width * MAX_TAPS)?;
    // These are all that the last token reads.
    let read = tokens.start.max(tokens.end.saturating_sub(MAX_TAPS))..tokens.end;
    let inputs = site.inputs(site.nodes[0].inputs[0], read);
    let outcome = site.outcome(tokens.end - 1)?;
    Some(Box::new(move |tapped| {
        let mut state = before.map_or_else(|| vec![0.0; after.len()], |before| tapped[before].to_vec());
        let outputs =
            tapped[inputs].chunks(width).map(|input| single::convolved(&convolution, &mut state, input));
        let expected = outputs.reduce(|_, later| later).unwrap_or_default();
        outcome.agrees(tapped, &expected, tolerance(&expected))
            && tapped[after].iter().zip(state).all(|(&found, expected)| is_close(found, expected, 1e-30))
    }))
}

/// One head.
pub(super) fn scan(site: &mut Site<'_>, recurrence: Arc<Recurrence>) -> Option<Check> {
    let shape = recurrence.shape;
    let head = fastrand::usize(..shape.value_heads);
    let own = head * shape.head_state()..(head + 1) * shape.head_state();
    let Stretch { tokens, before, after } =
        Stretch::tap(site, (Kernel::Scan, 6), shape.value_heads * own.len(), own)?;
    let [input, gates] = [0, 1].map(|at| site.inputs(site.nodes[0].inputs[at], tokens.clone()));
    let outcome = site.outcome(tokens.end - 1)?;
    Some(Box::new(move |tapped| {
        let mut scanned = Scanned::new(&recurrence, head, before.map(|before| &tapped[before]));
        let inputs = tapped[input].chunks(shape.input_width()).zip(tapped[gates].chunks(shape.gates_width()));
        let expected = inputs.map(|(input, gates)| scanned.advance([input, gates])).reduce(|_, later| later);
        let mut outputs = (head * shape.value_size..).zip(expected.unwrap_or_default());
        outputs.all(|(at, (expected, tolerance))| outcome.agrees_at(tapped, at, expected, tolerance))
            && tapped[after]
                .iter()
                .zip(scanned.state())
                .all(|(&found, (expected, tolerance))| is_close(found, expected, tolerance))
    }))
}
