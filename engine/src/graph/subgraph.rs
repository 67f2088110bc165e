//! The nodes that one device runs, with their buffers and caches.

use keel_core::CacheGroup;
use keel_shaders::layout::MAX_TAPS;

use super::attention::{Attention, Heads};
use super::node::{Node, Shape, Value};
use super::ops::Op;

pub(crate) struct Subgraph {
    pub nodes: Vec<Node>,
    /// The buffers that a backend allocates. Values that are never alive together share one.
    pub buffers: Vec<Shape>,
    pub caches: Vec<CacheShape>,
    shapes: Vec<Shape>,
    buffer_of: Vec<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CacheShape {
    KeysAndValues(Heads, CacheGroup),
    /// A recurrent state of this many numbers, such as a convolution's latest inputs.
    State(usize),
}

impl Subgraph {
    pub(super) fn new(nodes: Vec<Node>, shapes: Vec<Shape>) -> Self {
        let buffer_of = vec![usize::MAX; shapes.len()];
        let mut subgraph = Self { nodes, buffers: Vec::new(), caches: Vec::new(), shapes, buffer_of };
        subgraph.assign_buffers();
        subgraph.assign_caches();
        subgraph
    }

    /// The runs of nodes that a kernel may do in one dispatch.
    pub(crate) fn groups(&self) -> impl Iterator<Item = &[Node]> {
        self.nodes.chunk_by(|node, _| node.joins_next)
    }

    pub(crate) fn buffer(&self, value: Value) -> usize {
        self.buffer_of[value.0]
    }

    pub(crate) fn shape(&self, value: Value) -> Shape {
        self.shapes[value.0]
    }

    pub(crate) fn segment(&self, segment: usize) -> &[Node] {
        let [start, end] =
            [segment, segment + 1].map(|first| self.nodes.partition_point(|node| node.segment < first));
        &self.nodes[start..end]
    }

    pub(crate) fn begins_with(&self, segment: usize) -> bool {
        self.nodes.first().is_some_and(|first| first.segment == segment)
    }

    pub(crate) fn attentions(&self) -> impl Iterator<Item = Attention> {
        self.nodes.iter().filter_map(|node| node.op.attention())
    }

    /// The node that makes the predictions.
    pub(crate) fn pick(&self) -> Option<&Node> {
        self.nodes.iter().rev().find(|node| matches!(node.op, Op::Pick))
    }

    /// All the values of a group are alive together.
    fn assign_buffers(&mut self) {
        let groups = || self.nodes.chunk_by(|node, _| node.joins_next).enumerate();
        let timed = || groups().flat_map(|(time, group)| group.iter().map(move |node| (time, node)));
        let mut last_use = vec![0; self.shapes.len()];
        for (time, node) in timed() {
            node.reads().chain(node.output).for_each(|value| last_use[value.0] = time);
        }
        let mut busy_until: Vec<usize> = Vec::new();
        for (time, node) in timed() {
            let Some(output) = node.output else { continue };
            let shape = self.shapes[output.0];
            let free =
                || (0..busy_until.len()).find(|&at| self.buffers[at] == shape && busy_until[at] < time);
            let buffer =
                node.onto.map(|onto| self.buffer_of[onto.0]).or_else(free).unwrap_or(busy_until.len());
            if buffer == busy_until.len() {
                self.buffers.push(shape);
                busy_until.push(0);
            }
            busy_until[buffer] = last_use[output.0];
            self.buffer_of[output.0] = buffer;
        }
    }

    /// Attentions that look ahead keep nothing from step to step, so they share a cache too.
    fn assign_caches(&mut self) {
        // What the sharers of each cache have in common. None if it has one user.
        let mut marks = Vec::new();
        for node in &mut self.nodes {
            let (shape, mark) = match &node.op {
                Op::Attention { attention: Attention { heads, mask, shared_cache, .. }, .. } => {
                    let mark = (mask.looks_ahead() || shared_cache.is_some()).then_some(*shared_cache);
                    (CacheShape::KeysAndValues(*heads, mask.group()), mark)
                }
                Op::Conv1d(convolution) => (CacheShape::State(convolution.taps.len() * MAX_TAPS), None),
                Op::Scan(scan) => (CacheShape::State(scan.heads.len() * scan.shape.head_state()), None),
                _ => continue,
            };
            let is_shared = |&at: &usize| mark.is_some() && (self.caches[at], marks[at]) == (shape, mark);
            node.cache = (0..self.caches.len()).find(is_shared).unwrap_or(self.caches.len());
            if node.cache == self.caches.len() {
                self.caches.push(shape);
                marks.push(mark);
            }
        }
    }
}
