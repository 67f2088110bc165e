//! Lowers a graph to dispatches. Every buffer, pipeline and bind group is made here, at load.

use std::collections::HashMap;
use std::f64::consts::TAU;

use keel_shaders::Kernel;
use keel_shaders::layout::{self, GROUP, PAGE_TOKENS};
use wgpu::Buffer;

use super::context::Access::{self, Read, Write};
use super::context::{Bindings, Pipeline};
use super::needs::{PRODUCTS, heads_together};
use super::pace::Cost;
use super::passes::{Launch, Passes};
use super::repack::SlabLayout;
use super::upload::Uploader;
use super::{Choices, Need};
use crate::format::{Format, Matrix};
use crate::graph::{
    Batch, Capacity, Fault, FaultKind, Graph, Heads, Node, Op, Pairing, Rotary, Scope, Value,
};

/// Keeps the grid of the narrowest tile under the limit of 65,535 workgroups.
const MOST_SLAB_ROWS: usize = 1 << 18;
/// Keeps every word's index within 32 bits, and one dispatch short.
const MOST_SLAB_BYTES: usize = 512 << 20;
/// Mesa's software driver silently ends a lane's loops after 65,535 turns, which attention would
/// pass in a longer context.
const LONGEST_SOFTWARE_CONTEXT: usize = 32_768;

pub(super) struct Program {
    pub dispatches: Vec<Dispatch>,
    /// One for each of the graph's buffers.
    pub values: Vec<Buffer>,
}

pub(super) struct Dispatch {
    /// From the one for the fewest tokens to the one for the most.
    pipelines: Vec<Pipeline>,
    bindings: Bindings,
    items: usize,
    scope: Scope,
    pub cost: Cost,
}

impl Dispatch {
    pub(super) fn launch(&self, batch: &Batch) -> Option<Launch<'_>> {
        let tokens = batch.count(self.scope);
        // A wider tile is worth its idle lanes once it saves a few passes over the weights.
        let worthwhile = |pipeline: &&Pipeline| 2 * tokens > pipeline.tile.tokens.min(16) as usize;
        let pipeline = self.pipelines.iter().rev().find(worthwhile).unwrap_or(&self.pipelines[0]);
        (tokens > 0).then_some(Launch { pipeline, bindings: &self.bindings, items: self.items, tokens })
    }
}

/// Values are padded with zeros to whole groups, so that kernels need no tail.
pub(super) fn stride(width: usize) -> usize {
    width.next_multiple_of(GROUP)
}

impl Program {
    pub(super) fn build(
        graph: &Graph,
        capacity: Capacity,
        choices: &Choices,
        passes: &mut Passes,
    ) -> Result<Self, Fault> {
        let context = passes.context.clone();
        if context.is_software && capacity.pages * PAGE_TOKENS > LONGEST_SOFTWARE_CONTEXT {
            let detail =
                format!("a software adapter takes a context of at most {LONGEST_SOFTWARE_CONTEXT} tokens");
            return Err(Fault::new(FaultKind::Permanent, detail));
        }
        let values = graph.buffers.iter().map(|shape| {
            context.storage(
                "an activation",
                capacity.count(shape.scope) * stride(shape.width) * size_of::<f32>(),
            )
        });
        let plane = |heads: &Heads| {
            let values = capacity.pages * PAGE_TOKENS * heads.kv * heads.padded_size();
            context.storage(
                "at this context size, a layer's KV cache",
                values * if capacity.wide_cache { 4 } else { 2 },
            )
        };
        let mut lowering = Lowering {
            values: values.collect::<Result<_, _>>()?,
            caches: graph
                .caches
                .iter()
                .map(|heads| Ok([plane(heads)?, plane(heads)?]))
                .collect::<Result<_, _>>()?,
            graph,
            wide_cache: capacity.wide_cache,
            choices,
            passes,
            uploader: Uploader::new(context.clone()),
            slabs: HashMap::new(),
            dispatches: Vec::new(),
        };
        graph.nodes.iter().try_for_each(|node| lowering.lower(node))?;
        let Lowering { uploader, values, dispatches, .. } = lowering;
        uploader.verify(passes)?;
        Ok(Self { dispatches, values })
    }
}

#[derive(Clone)]
struct Slab {
    format: Format,
    buffer: Buffer,
    parameters: layout::Slab,
}

struct Lowering<'a> {
    graph: &'a Graph,
    wide_cache: bool,
    choices: &'a Choices,
    passes: &'a Passes,
    uploader: Uploader,
    values: Vec<Buffer>,
    /// Keys and values.
    caches: Vec<[Buffer; 2]>,
    /// By the memory that the matrices came from, so that tied weights are uploaded once.
    slabs: HashMap<Vec<(usize, usize)>, Vec<Slab>>,
    dispatches: Vec<Dispatch>,
}

/// A value's buffer and sizes.
struct Operand {
    buffer: Buffer,
    width: u32,
    stride: u32,
    scope: Scope,
}

impl Lowering<'_> {
    fn lower(&mut self, node: &Node) -> Result<(), Fault> {
        let operands: Vec<Operand> =
            node.inputs.iter().chain(&node.output).map(|&value| self.operand(value)).collect();
        let (input, output) = (&operands[0], &operands[operands.len() - 1]);
        let through = [(Read, &input.buffer), (Write, &output.buffer)];
        let plain = |kernel| [Need::plain(kernel)];
        match &node.op {
            Op::Embed { table } => self.embed(table, output),
            Op::Linear { weights, accumulate } => self.linear(weights, *accumulate, input, output),
            Op::Rope { heads, rotary, cache } => self.rope(*heads, rotary, *cache, input, output),
            Op::Attention { heads, scale, cache } => self.attention(*heads, *scale, *cache, input, output),
            Op::RmsNorm { gain, epsilon } => {
                let mut padded = gain.to_vec();
                padded.resize(input.stride as usize, 0.0);
                let gain = self.uploader.constant(&padded)?;
                let parameters =
                    layout::RmsNorm { width: input.width, quads: input.stride / 4, epsilon: *epsilon };
                self.push(
                    &plain(Kernel::RmsNorm),
                    parameters,
                    &[(Read, &gain), through[0], through[1]],
                    1,
                    input.scope,
                )
            }
            Op::Gated => {
                let parameters = layout::Gated {
                    width: output.width,
                    input_stride: input.stride,
                    output_stride: output.stride,
                };
                self.push(&plain(Kernel::Gated), parameters, &through, output.width, output.scope)
            }
            Op::Select => {
                let quads = input.stride / 4;
                self.push(&plain(Kernel::Select), layout::Select { quads }, &through, quads, output.scope)
            }
            Op::Argmax => {
                let parameters = layout::Argmax { width: input.width, stride: input.stride };
                self.push(&plain(Kernel::Argmax), parameters, &through[..1], 1, input.scope)
            }
        }
    }

    fn embed(&mut self, table: &Matrix, output: &Operand) -> Result<(), Fault> {
        for Slab { format, buffer, parameters } in self.slabs(std::slice::from_ref(table))? {
            let operands = [(Read, &buffer), (Read, &buffer), (Write, &output.buffer)];
            self.push(
                &[Need::weights(Kernel::Embed, format)],
                parameters,
                &operands,
                parameters.groups,
                output.scope,
            )?;
        }
        Ok(())
    }

    fn linear(
        &mut self,
        weights: &[Matrix],
        accumulate: bool,
        input: &Operand,
        output: &Operand,
    ) -> Result<(), Fault> {
        for Slab { format, buffer, parameters } in self.slabs(weights)? {
            let (output_stride, scope) = (output.stride, input.scope as u32);
            let parameters =
                layout::Slab { output_stride, scope, accumulate: accumulate.into(), ..parameters };
            let operands = [(Read, &buffer), (Read, &buffer), (Read, &input.buffer), (Write, &output.buffer)];
            let needs = PRODUCTS.map(|kernel| Need::weights(kernel, format));
            self.push(&needs, parameters, &operands, parameters.rows, input.scope)?;
            self.set_cost(Cost::PerToken(f64::from(parameters.rows) * f64::from(input.width)));
        }
        Ok(())
    }

    fn rope(
        &mut self,
        heads: Heads,
        rotary: &Rotary,
        cache: usize,
        input: &Operand,
        output: &Operand,
    ) -> Result<(), Fault> {
        let in_turns =
            |frequency: &f64| ((frequency / TAU).rem_euclid(1.0) * 2f64.powi(32)).round() as u64 as u32;
        let turns = self.uploader.constant(&rotary.frequencies.iter().map(in_turns).collect::<Vec<_>>())?;
        let parameters = layout::Heads {
            pairs: rotary.frequencies.len() as u32,
            paired_by_halves: (rotary.pairing == Pairing::Halves).into(),
            ..head_parameters(heads, input)
        };
        let [keys, values] = self.caches[cache].clone();
        let operands = [
            (Read, &turns),
            (Read, &input.buffer),
            (Write, &output.buffer),
            (Write, &keys),
            (Write, &values),
        ];
        let octets = (heads.query + 2 * heads.kv) * heads.padded_size() / 8;
        self.push(
            &[Need::heads(Kernel::Rope, heads, self.wide_cache)],
            parameters,
            &operands,
            octets as u32,
            input.scope,
        )
    }

    fn attention(
        &mut self,
        heads: Heads,
        scale: f32,
        cache: usize,
        input: &Operand,
        output: &Operand,
    ) -> Result<(), Fault> {
        let parameters = layout::Heads { score_scale: scale, ..head_parameters(heads, output) };
        let [keys, values] = self.caches[cache].clone();
        let operands = [(Read, &input.buffer), (Read, &keys), (Read, &values), (Write, &output.buffer)];
        let need = Need::heads(Kernel::Attention, heads, self.wide_cache);
        self.push(&[need], parameters, &operands, (heads.query / heads_together(heads)) as u32, input.scope)?;
        self.set_cost(Cost::PerPosition(2.0 * (heads.query * heads.size) as f64));
        Ok(())
    }

    /// Neighbouring matrices of one format are joined, then cut by rows to fit a binding.
    fn slabs(&mut self, weights: &[Matrix]) -> Result<Vec<Slab>, Fault> {
        let identity: Vec<_> = weights.iter().map(|matrix| matrix.data.identity()).collect();
        if let Some(slabs) = self.slabs.get(&identity) {
            return Ok(slabs.clone());
        }
        let (mut slabs, mut first_row) = (Vec::new(), 0);
        for run in weights.chunk_by(|a, b| a.format == b.format) {
            let Matrix { format, columns, .. } = run[0];
            let rows: Vec<&[u8]> =
                run.iter().flat_map(|matrix| matrix.data.chunks(matrix.row_bytes())).collect();
            let bytes = self.passes.context.largest_binding().min(MOST_SLAB_BYTES);
            for rows in
                rows.chunks(SlabLayout::new(format, 0, columns).rows_within(bytes).min(MOST_SLAB_ROWS))
            {
                let layout = SlabLayout::new(format, rows.len(), columns);
                let parameters = layout::Slab { first_row, ..layout.parameters() };
                slabs.push(Slab { format, buffer: self.uploader.slab(&layout, rows)?, parameters });
                first_row += parameters.rows;
            }
        }
        self.slabs.insert(identity, slabs.clone());
        Ok(slabs)
    }

    fn operand(&self, value: Value) -> Operand {
        let shape = self.graph.shape(value);
        let buffer = self.values[self.graph.buffer(value)].clone();
        Operand { buffer, width: shape.width as u32, stride: stride(shape.width) as u32, scope: shape.scope }
    }

    fn push(
        &mut self,
        needs: &[Need],
        parameters: impl bytemuck::Pod,
        operands: &[(Access, &Buffer)],
        items: u32,
        scope: Scope,
    ) -> Result<(), Fault> {
        let bindings = self.passes.bind(Some(&self.uploader.constant(&[parameters])?), operands)?;
        let pipeline =
            |&need: &Need| self.passes.context.pipeline(need, self.choices.variant(need)?, &bindings);
        let pipelines = needs.iter().map(pipeline).collect::<Result<_, _>>()?;
        self.dispatches.push(Dispatch {
            pipelines,
            bindings,
            items: items as usize,
            scope,
            cost: Cost::PerToken(0.0),
        });
        Ok(())
    }

    fn set_cost(&mut self, cost: Cost) {
        if let Some(dispatch) = self.dispatches.last_mut() {
            dispatch.cost = cost;
        }
    }
}

fn head_parameters(heads: Heads, strided: &Operand) -> layout::Heads {
    let (query_heads, kv_heads) = (heads.query as u32, heads.kv as u32);
    layout::Heads { query_heads, kv_heads, stride: strided.stride, ..layout::Heads::default() }
}
