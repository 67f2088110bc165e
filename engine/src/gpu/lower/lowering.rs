//! What every operation is lowered with.

use std::collections::HashMap;
use std::sync::Arc;

use keel_core::{Fault, FaultKind};
use keel_shaders::Variant;

use super::slabs::Slabs;
use crate::gpu::adapter::{Class, Profile};
use crate::gpu::context::Access;
use crate::gpu::dispatch::{BufferId, Dispatch, Extent, Over};
use crate::gpu::plan::{Contents, Plan, Zeros};
use crate::gpu::requirements::{Choices, Requirement};
use crate::gpu::sizes::{self, MAX_SOFTWARE_CONTEXT, stride};
use crate::graph::{Capacity, Node, Routing, Scope, Subgraph, Value, Weights};

pub(super) struct Lowering<'a> {
    pub graph: &'a Subgraph,
    pub weights: &'a Weights,
    pub capacity: Capacity,
    pub choices: &'a Choices,
    pub profile: Profile,
    pub plan: Plan,
    /// Where every product's rounded input goes.
    pub prepared: BufferId,
    /// The buffers of each of the subgraph's caches.
    pub caches: Vec<Vec<BufferId>>,
    pub slabs: Slabs,
    /// Those of the node being lowered.
    pub segment: usize,
    pub group: usize,
    /// By their purpose, and their sizes now and at the most.
    scratch: HashMap<(&'static str, [usize; 2]), BufferId>,
    /// Layers have the same parameters, and share one buffer for them.
    constants: HashMap<Arc<[u32]>, BufferId>,
}

/// A value's buffer and sizes.
#[derive(Clone, Copy)]
pub(super) struct Operand {
    pub buffer: BufferId,
    pub width: u32,
    pub stride: u32,
    pub scope: Scope,
}

impl Operand {
    pub(super) fn extent(&self, items: u32) -> Extent {
        Extent::new(items as usize, Over::Vectors(self.scope))
    }
}

impl<'a> Lowering<'a> {
    pub(super) fn new(
        graph: &'a Subgraph,
        weights: &'a Weights,
        capacity: Capacity,
        choices: &'a Choices,
        profile: Profile,
    ) -> Result<Self, Fault> {
        if profile.class == Class::Software && capacity.context > MAX_SOFTWARE_CONTEXT {
            let detail =
                format!("a software adapter takes a context of at most {MAX_SOFTWARE_CONTEXT} tokens");
            return Err(Fault::new(FaultKind::Permanent, detail));
        }
        let mut lowering = Self {
            graph,
            weights,
            capacity,
            choices,
            profile,
            plan: Plan { buffers: Vec::new(), dispatches: Vec::new(), candidates: 0, states: Vec::new() },
            prepared: 0,
            caches: Vec::new(),
            slabs: Slabs::default(),
            segment: 0,
            group: 0,
            scratch: HashMap::new(),
            constants: HashMap::new(),
        };
        for &shape in &graph.buffers {
            lowering.zeros("an activation", move |capacity| sizes::value(shape, capacity));
        }
        let prepared_bytes = sizes::prepared(graph, capacity);
        lowering.prepared = lowering.zeros("a product's input", move |_| prepared_bytes);
        lowering.plan.candidates = lowering.zeros("the candidates", sizes::candidates);
        for &shape in &graph.caches {
            let planes = (0..sizes::cache_planes(shape, capacity).len()).map(|plane| {
                let what = "at this context size, a layer's KV cache";
                lowering.zeros(what, move |capacity| sizes::cache_planes(shape, capacity)[plane])
            });
            let planes: Vec<_> = planes.collect();
            if let crate::graph::CacheShape::State(size) = shape {
                lowering.plan.states.push((planes[0], (size * size_of::<f32>()) as u64));
            }
            lowering.caches.push(planes);
        }
        Ok(lowering)
    }

    fn buffer(&mut self, contents: Contents) -> BufferId {
        self.plan.buffers.push(contents);
        self.plan.buffers.len() - 1
    }

    fn zeros(&mut self, what: &'static str, bytes: impl Fn(Capacity) -> usize + 'static) -> BufferId {
        self.buffer(Contents::Zeros(Zeros { what, bytes: Box::new(bytes) }))
    }

    pub(super) fn constant<T: bytemuck::Pod>(&mut self, data: &[T]) -> BufferId {
        let words: Arc<[u32]> = bytemuck::cast_slice(data).into();
        if !self.constants.contains_key(&words) {
            let buffer = self.buffer(Contents::Constant(Arc::clone(&words)));
            self.constants.insert(Arc::clone(&words), buffer);
        }
        self.constants[&words]
    }

    /// A buffer that every layer uses in turn.
    pub(super) fn scratch(
        &mut self,
        what: &'static str,
        bytes: impl Fn(Capacity) -> usize + 'static,
    ) -> BufferId {
        let largest =
            Capacity { pages: keel_core::PerGroup::from_fn(|_| self.capacity.context), ..self.capacity };
        let key = (what, [self.capacity, largest].map(&bytes));
        if !self.scratch.contains_key(&key) {
            let buffer = self.zeros(what, bytes);
            self.scratch.insert(key, buffer);
        }
        self.scratch[&key]
    }

    pub(super) fn members(&mut self, routing: Routing) -> BufferId {
        self.scratch("the experts' routes", move |capacity| sizes::members(routing, capacity))
    }

    /// The vectors one after another, each padded as a value is.
    pub(super) fn factors(&mut self, vectors: &[&[f32]]) -> BufferId {
        let mut padded = Vec::new();
        for vector in vectors {
            padded.extend(*vector);
            padded.resize(stride(padded.len()), 0f32);
        }
        self.constant(&padded)
    }

    pub(super) fn operand(&self, value: Value) -> Operand {
        let shape = self.graph.shape(value);
        let buffer = self.graph.buffer(value);
        Operand { buffer, width: shape.width as u32, stride: stride(shape.width) as u32, scope: shape.scope }
    }

    /// A node's first input and its output. One that lacks either has the other twice.
    pub(super) fn ends(&self, node: &Node) -> [Operand; 2] {
        let values: Vec<_> = node.inputs.iter().chain(&node.output).collect();
        [values[0], values[values.len() - 1]].map(|&value| self.operand(value))
    }

    pub(super) fn push(
        &mut self,
        requirement: Requirement,
        parameters: impl bytemuck::Pod,
        operands: &[(Access, BufferId)],
        extent: Extent,
    ) -> Result<(), Fault> {
        self.push_variant(requirement, self.choices.variant(requirement)?, parameters, operands, extent);
        Ok(())
    }

    pub(super) fn push_variant(
        &mut self,
        requirement: Requirement,
        variant: &'static Variant,
        parameters: impl bytemuck::Pod,
        operands: &[(Access, BufferId)],
        extent: Extent,
    ) {
        if *extent.counts.start() <= self.capacity.tokens {
            let parameters = self.constant(&[parameters]);
            self.plan.dispatches.push(Dispatch {
                requirement,
                variant,
                parameters,
                operands: operands.into(),
                extent,
                segment: self.segment,
                group: self.group,
            });
        }
    }
}
