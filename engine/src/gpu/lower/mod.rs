//! Lowers a graph to dispatches. Every buffer, pipeline and bind group is made here, at load.

mod attention;
mod products;
mod slabs;

use std::collections::HashMap;
use std::ops::RangeInclusive;

use keel_shaders::{Kernel, layout};
use slabs::Slabs;
use wgpu::Buffer;

use super::context::Access::{self, Read, Write};
use super::dispatch::{ANY_COUNT, Dispatch, Extent, Over};
use super::passes::Passes;
use super::sizes::{self, stride};
use super::upload::Uploader;
use super::{Choices, Requirement};
use crate::graph::{Activation, Capacity, Fault, Graph, Norm, Op, Pooling, Routing, Scope, Value};

pub(super) struct Program {
    pub dispatches: Vec<Dispatch>,
    /// One for each of the graph's buffers.
    pub values: Vec<Buffer>,
    pub candidates: Buffer,
}

impl Program {
    pub(super) fn build(
        graph: &Graph,
        capacity: Capacity,
        choices: &Choices,
        passes: &mut Passes,
    ) -> Result<Self, Fault> {
        let context = passes.context.clone();
        let values = graph
            .buffers
            .iter()
            .map(|&shape| context.storage("an activation", sizes::value(shape, capacity)));
        let program = Self {
            dispatches: Vec::new(),
            values: values.collect::<Result<_, _>>()?,
            candidates: context.storage("the candidates", sizes::candidates(capacity))?,
        };
        let mut lowering = Lowering {
            graph,
            capacity,
            choices,
            passes,
            program,
            caches: attention::caches(&context, graph, capacity)?,
            uploader: Uploader::new(context.clone(), sizes::weights(graph)),
            slabs: Slabs::default(),
            scratch: HashMap::new(),
            gate_is_fused: false,
        };
        (0..graph.nodes.len()).try_for_each(|index| lowering.lower(index))?;
        let Lowering { uploader, program, .. } = lowering;
        uploader.verify(passes)?;
        Ok(program)
    }
}

struct Lowering<'a> {
    graph: &'a Graph,
    capacity: Capacity,
    choices: &'a Choices,
    passes: &'a Passes,
    program: Program,
    /// Keys and values, the next attention's first.
    caches: Vec<[Buffer; 2]>,
    uploader: Uploader,
    slabs: Slabs,
    scratch: HashMap<(&'static str, usize), Buffer>,
    /// Whether the product just lowered does the next node's work too, for a few tokens.
    gate_is_fused: bool,
}

/// A value's buffer and sizes.
#[derive(Clone)]
struct Operand {
    buffer: Buffer,
    width: u32,
    stride: u32,
    scope: Scope,
}

impl Operand {
    fn extent(&self, items: u32) -> Extent {
        Extent::new(items as usize, Over::Vectors(self.scope))
    }
}

impl Lowering<'_> {
    fn lower(&mut self, index: usize) -> Result<(), Fault> {
        let node = &self.graph.nodes[index];
        let operands: Vec<_> =
            node.inputs.iter().chain(&node.output).map(|&value| self.operand(value)).collect();
        let (input, output) = (&operands[0], &operands[operands.len() - 1]);
        let through = [(Read, &input.buffer), (Write, &output.buffer)];
        let quads = input.stride / 4;
        match &node.op {
            Op::Embed { table, by, scale } => self.embed(table, *by, *scale, node.accumulates, output),
            Op::Linear { weights, .. } => self.product(index, std::slice::from_ref(weights), input, output),
            Op::Experts { weights, .. } => self.product(index, weights, input, output),
            Op::Attention(attention) => self.attention(attention, input, output),
            Op::Norm(Norm { gain, bias, epsilon }) => {
                let counts = self.counts_unless_fused(self.norm_for(index + 1).is_some(), input.scope);
                let factors = self.factors(&[gain, bias.as_deref().unwrap_or_default()])?;
                let (centred, accumulate) = (bias.is_some().into(), node.accumulates.into());
                let parameters =
                    layout::Norm { width: input.width, quads, epsilon: *epsilon, centred, accumulate };
                let operands = [(Read, &factors), through[0], through[1]];
                self.push(
                    Requirement::plain(Kernel::Norm),
                    parameters,
                    &operands,
                    Extent { counts, ..input.extent(1) },
                )
            }
            Op::Activate { function, gated } => {
                let is_fused = std::mem::take(&mut self.gate_is_fused);
                let extent = Extent {
                    counts: self.counts_unless_fused(is_fused, input.scope),
                    ..output.extent(output.width)
                };
                let (kind, cap) = activation(*function);
                let (width, input_stride, output_stride) = (output.width, input.stride, output.stride);
                let parameters = layout::Activate {
                    width,
                    input_stride,
                    output_stride,
                    kind,
                    cap,
                    gated: (*gated).into(),
                };
                self.push(Requirement::plain(Kernel::Activate), parameters, &through, extent)
            }
            Op::Route(routing) => {
                let parameters = self.routing(*routing, input);
                self.push(Requirement::plain(Kernel::Route), parameters, &through, input.extent(1))?;
                let operands = [(Read, &output.buffer), (Write, &self.members(*routing)?)];
                self.push(
                    Requirement::plain(Kernel::Gather),
                    parameters,
                    &operands,
                    Extent::new(1, Over::Step),
                )
            }
            Op::Combine(routing) => {
                let operands = [through[0], (Read, &operands[1].buffer), through[1]];
                self.push(
                    Requirement::plain(Kernel::Combine),
                    self.routing(*routing, input),
                    &operands,
                    output.extent(quads),
                )
            }
            Op::Pool(pooling) => {
                let (from_first, to_last) =
                    ((*pooling != Pooling::Last).into(), (*pooling != Pooling::First).into());
                self.push(
                    Requirement::plain(Kernel::Pool),
                    layout::Pool { quads, from_first, to_last },
                    &through,
                    output.extent(quads),
                )
            }
            Op::Pick => {
                let parameters = layout::Logits { width: input.width, stride: input.stride };
                let operands = [through[0], (Write, &self.program.candidates.clone())];
                self.push(Requirement::plain(Kernel::Pick), parameters, &operands, input.extent(1))
            }
        }
    }

    fn counts_unless_fused(&self, is_fused: bool, scope: Scope) -> RangeInclusive<usize> {
        if is_fused { self.max_fused(scope).saturating_add(1)..=usize::MAX } else { ANY_COUNT }
    }

    fn routing(&self, Routing { experts, used, normalised }: Routing, strided: &Operand) -> layout::Routing {
        layout::Routing {
            experts: experts as u32,
            used: used as u32,
            normalised: normalised.into(),
            routes_stride: stride(2 * used) as u32,
            stride: strided.stride,
            max_tokens: self.capacity.tokens as u32,
        }
    }

    fn members(&mut self, routing: Routing) -> Result<Buffer, Fault> {
        self.scratch("the experts' routes", sizes::members(routing, self.capacity))
    }

    /// A buffer that every layer uses in turn.
    fn scratch(&mut self, what: &'static str, bytes: usize) -> Result<Buffer, Fault> {
        if !self.scratch.contains_key(&(what, bytes)) {
            self.scratch.insert((what, bytes), self.passes.context.storage(what, bytes)?);
        }
        Ok(self.scratch[&(what, bytes)].clone())
    }

    /// The vectors one after another, each padded as a value is.
    fn factors(&mut self, vectors: &[&[f32]]) -> Result<Buffer, Fault> {
        let mut padded = Vec::new();
        for vector in vectors {
            padded.extend(*vector);
            padded.resize(stride(padded.len()), 0f32);
        }
        self.uploader.constant(&padded)
    }

    fn operand(&self, value: Value) -> Operand {
        let (shape, buffer) =
            (self.graph.shape(value), self.program.values[self.graph.buffer(value)].clone());
        Operand { buffer, width: shape.width as u32, stride: stride(shape.width) as u32, scope: shape.scope }
    }

    fn push(
        &mut self,
        requirement: Requirement,
        parameters: impl bytemuck::Pod,
        operands: &[(Access, &Buffer)],
        extent: Extent,
    ) -> Result<(), Fault> {
        if *extent.counts.start() <= self.capacity.tokens {
            let bindings = self.passes.bind(Some(&self.uploader.constant(&[parameters])?), operands)?;
            let variant = self.choices.variant(requirement)?;
            let pipeline = self.passes.context.pipeline(requirement, variant, &bindings)?;
            self.program.dispatches.push(Dispatch { requirement, variant, pipeline, bindings, extent });
        }
        Ok(())
    }
}

/// Its number in `activation.wgsl`, and its cap.
fn activation(function: Activation) -> (u32, f32) {
    match function {
        Activation::Silu => (1, 0.0),
        Activation::GeluTanh => (2, 0.0),
        Activation::Gelu => (3, 0.0),
        Activation::SoftCap(cap) => (4, cap),
    }
}
