//! One group of nodes in one step, and what is copied aside to check it.

use std::ops::Range;

use keel_core::Batch;
use keel_shaders::Kernel;
use wgpu::Buffer;

use crate::gpu::dispatch::{Bound, Tap};
use crate::gpu::sizes::stride;
use crate::gpu::split::AttentionSplit;
use crate::graph::{Capacity, Node, Subgraph, Value};

/// The most words of a cache or of a sequence that one check reads.
pub(super) const MAX_WORDS: usize = 2 << 20;

/// Whether the words that a step's taps copied are right.
pub(super) type Check = Box<dyn FnOnce(&[f32]) -> bool>;

/// A step that is about to be submitted.
#[derive(Clone, Copy)]
pub(in crate::gpu) struct Planned<'a> {
    pub graph: &'a Subgraph,
    pub values: &'a [Buffer],
    pub capacity: Capacity,
    pub batch: &'a Batch,
    pub split: &'a AttentionSplit,
    /// Those that it launches.
    pub dispatches: &'a [&'a Bound],
    /// The segment with which this device starts a step.
    pub first_segment: usize,
}

pub(super) struct Site<'a> {
    pub step: Planned<'a>,
    pub nodes: &'a [Node],
    pub dispatches: &'a [&'a Bound],
    pub before: Vec<Tap>,
    pub after: Vec<Tap>,
    /// Where the next tap goes.
    pub words: usize,
}

/// Where a result is among the tapped words, and what it was added to.
pub(super) struct Outcome {
    found: Range<usize>,
    onto: Option<Range<usize>>,
}

impl<'a> Site<'a> {
    pub(super) fn new(
        step: Planned<'a>,
        nodes: &'a [Node],
        dispatches: &'a [&'a Bound],
        words: usize,
    ) -> Self {
        Self { step, nodes, dispatches, before: Vec::new(), after: Vec::new(), words }
    }

    /// How many vectors a value has in this step.
    pub(super) fn count(&self, value: Value) -> usize {
        self.step.graph.shape(value).scope.count_in(self.step.batch)
    }

    /// A buffer of one of the kernels that are launched.
    pub(super) fn binding(&self, kernel: Kernel, binding: u32) -> Option<&'a Buffer> {
        self.dispatches.iter().find(|bound| bound.dispatch.variant.kernel == kernel)?.bindings.buffer(binding)
    }

    pub(super) fn tap_before(&mut self, buffer: &Buffer, start: usize, length: usize) -> Range<usize> {
        self.before.push(Tap { buffer: buffer.clone(), words: start..start + length, to: self.words });
        self.take(length)
    }

    pub(super) fn tap_after(&mut self, buffer: &Buffer, start: usize, length: usize) -> Range<usize> {
        self.after.push(Tap { buffer: buffer.clone(), words: start..start + length, to: self.words });
        self.take(length)
    }

    pub(super) fn input(&mut self, value: Value, vector: usize) -> Range<usize> {
        let (buffer, width) = self.value(value);
        self.tap_before(buffer, vector * stride(width), width)
    }

    /// Several vectors, one after another with no padding.
    pub(super) fn inputs(&mut self, value: Value, vectors: Range<usize>) -> Range<usize> {
        let start = self.words;
        let (buffer, width) = self.value(value);
        let together = if stride(width) == width { vectors.len() } else { 1 };
        for vector in vectors.step_by(together) {
            self.tap_before(buffer, vector * stride(width), together * width);
        }
        start..self.words
    }

    /// One vector of the last node's result.
    pub(super) fn outcome(&mut self, vector: usize) -> Option<Outcome> {
        let node = self.nodes.last()?;
        let (buffer, width) = self.value(node.output?);
        let onto = node.onto.map(|onto| self.input(onto, vector));
        Some(Outcome { found: self.tap_after(buffer, vector * stride(width), width), onto })
    }

    fn value(&self, value: Value) -> (&'a Buffer, usize) {
        (&self.step.values[self.step.graph.buffer(value)], self.step.graph.shape(value).width)
    }

    fn take(&mut self, length: usize) -> Range<usize> {
        self.words += length;
        self.words - length..self.words
    }
}

impl Outcome {
    pub(super) fn agrees_at(&self, tapped: &[f32], at: usize, expected: f32, tolerance: f32) -> bool {
        let onto = self.onto.as_ref().map_or(0.0, |onto| tapped[onto.start + at]);
        is_close(tapped[self.found.start + at], expected + onto, tolerance + 1e-5 * onto.abs())
    }

    pub(super) fn agrees(&self, tapped: &[f32], expected: &[f32], tolerance: f32) -> bool {
        expected.iter().enumerate().all(|(at, &expected)| self.agrees_at(tapped, at, expected, tolerance))
    }
}

/// What is not finite on the CPU either is left to the check of the logits, which blames the model.
pub(super) fn is_close(found: f32, expected: f32, tolerance: f32) -> bool {
    (found - expected).abs() <= tolerance || !(expected + tolerance).is_finite()
}
