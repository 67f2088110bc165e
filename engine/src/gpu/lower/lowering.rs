//! What every operation is lowered with.

use std::collections::HashMap;

use keel_core::{Fault, FaultKind};
use keel_shaders::Variant;
use wgpu::Buffer;

use super::program::{Growing, Program};
use super::slabs::Slabs;
use crate::gpu::context::Access;
use crate::gpu::dispatch::{Dispatch, Extent, Over};
use crate::gpu::passes::Passes;
use crate::gpu::requirements::{Choices, Requirement};
use crate::gpu::sizes::{self, MAX_SOFTWARE_CONTEXT, stride};
use crate::gpu::upload::Uploader;
use crate::graph::{Capacity, Node, Routing, Scope, Subgraph, Value, Weights};

pub(super) struct Lowering<'a> {
    pub graph: &'a Subgraph,
    pub weights: &'a Weights,
    pub capacity: Capacity,
    pub choices: &'a Choices,
    pub passes: &'a Passes,
    pub program: Program,
    /// Where every product's rounded input goes.
    pub prepared: Buffer,
    /// The buffers of each of the subgraph's caches.
    pub caches: Vec<Vec<Buffer>>,
    pub uploader: Uploader,
    pub slabs: Slabs,
    /// Those of the node being lowered.
    pub segment: usize,
    pub group: usize,
    /// By their purpose, and their sizes now and at the most.
    scratch: HashMap<(&'static str, [usize; 2]), Buffer>,
}

/// A value's buffer and sizes.
#[derive(Clone)]
pub(super) struct Operand {
    pub buffer: Buffer,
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
        passes: &'a Passes,
    ) -> Result<Self, Fault> {
        let context = &passes.context;
        if context.is_software() && capacity.context > MAX_SOFTWARE_CONTEXT {
            let detail =
                format!("a software adapter takes a context of at most {MAX_SOFTWARE_CONTEXT} tokens");
            return Err(Fault::new(FaultKind::Permanent, detail));
        }
        let values = graph
            .buffers
            .iter()
            .map(|&shape| context.storage("an activation", sizes::value(shape, capacity)));
        let program = Program {
            dispatches: Vec::new(),
            values: values.collect::<Result<_, _>>()?,
            candidates: context.storage("the candidates", sizes::candidates(capacity))?,
            growing: Vec::new(),
        };
        let mut lowering = Self {
            graph,
            weights,
            capacity,
            choices,
            passes,
            program,
            prepared: context.storage("a product's input", sizes::prepared(graph, capacity))?,
            caches: Vec::new(),
            uploader: Uploader::new(context.clone(), sizes::weights(graph)),
            slabs: Slabs::default(),
            segment: 0,
            group: 0,
            scratch: HashMap::new(),
        };
        for &shape in &graph.caches {
            let planes = (0..sizes::cache_planes(shape, capacity).len()).map(|plane| {
                let what = "at this context size, a layer's KV cache";
                lowering.growing(what, move |capacity| sizes::cache_planes(shape, capacity)[plane])
            });
            let planes = planes.collect::<Result<_, _>>()?;
            lowering.caches.push(planes);
        }
        Ok(lowering)
    }

    pub(super) fn growing(
        &mut self,
        what: &'static str,
        bytes: impl Fn(Capacity) -> usize + 'static,
    ) -> Result<Buffer, Fault> {
        let buffer = self.passes.context.storage(what, bytes(self.capacity))?;
        self.program.growing.push(Growing { what, buffer: buffer.clone(), bytes: Box::new(bytes) });
        Ok(buffer)
    }

    /// A buffer that every layer uses in turn.
    pub(super) fn scratch(
        &mut self,
        what: &'static str,
        bytes: impl Fn(Capacity) -> usize + 'static,
    ) -> Result<Buffer, Fault> {
        let largest =
            Capacity { pages: keel_core::PerGroup::from_fn(|_| self.capacity.context), ..self.capacity };
        let key = (what, [self.capacity, largest].map(&bytes));
        if !self.scratch.contains_key(&key) {
            let buffer = self.growing(what, bytes)?;
            self.scratch.insert(key, buffer);
        }
        Ok(self.scratch[&key].clone())
    }

    pub(super) fn members(&mut self, routing: Routing) -> Result<Buffer, Fault> {
        self.scratch("the experts' routes", move |capacity| sizes::members(routing, capacity))
    }

    /// The vectors one after another, each padded as a value is.
    pub(super) fn factors(&mut self, vectors: &[&[f32]]) -> Result<Buffer, Fault> {
        let mut padded = Vec::new();
        for vector in vectors {
            padded.extend(*vector);
            padded.resize(stride(padded.len()), 0f32);
        }
        self.uploader.constant(&padded)
    }

    pub(super) fn operand(&self, value: Value) -> Operand {
        let shape = self.graph.shape(value);
        let buffer = self.program.values[self.graph.buffer(value)].clone();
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
        operands: &[(Access, &Buffer)],
        extent: Extent,
    ) -> Result<(), Fault> {
        self.push_variant(requirement, self.choices.variant(requirement)?, parameters, operands, extent)
    }

    pub(super) fn push_variant(
        &mut self,
        requirement: Requirement,
        variant: &'static Variant,
        parameters: impl bytemuck::Pod,
        operands: &[(Access, &Buffer)],
        extent: Extent,
    ) -> Result<(), Fault> {
        if *extent.counts.start() <= self.capacity.tokens {
            let bindings = self.passes.bind(Some(&self.uploader.constant(&[parameters])?), operands)?;
            let pipeline = self.passes.context.pipeline(requirement, variant, &bindings)?;
            self.program.dispatches.push(Dispatch {
                requirement,
                variant,
                pipeline,
                bindings,
                extent,
                segment: self.segment,
                group: self.group,
            });
        }
        Ok(())
    }
}
