//! The dispatches of attention: RoPE, and then the kernels for decode and for prefill.

use std::f64::consts::TAU;

use keel_shaders::{Kernel, layout};
use wgpu::Buffer;

use super::{Lowering, Operand};
use crate::gpu::context::Access::{Read, Write};
use crate::gpu::dispatch::{Extent, Over};
use crate::gpu::requirements::heads_together;
use crate::gpu::{Context, Requirement, sizes};
use crate::graph::{Attention, Capacity, Fault, FaultKind, Graph, Mask, Pairing};

/// Mesa's software driver silently ends a lane's loops after 65,535 turns, which attention would
/// pass in a longer context.
const LONGEST_SOFTWARE_CONTEXT: usize = 32_768;

pub(super) fn caches(
    context: &Context,
    graph: &Graph,
    capacity: Capacity,
) -> Result<Vec<[Buffer; 2]>, Fault> {
    if context.is_software && capacity.context > LONGEST_SOFTWARE_CONTEXT {
        let detail =
            format!("a software adapter takes a context of at most {LONGEST_SOFTWARE_CONTEXT} tokens");
        return Err(Fault::new(FaultKind::Permanent, detail));
    }
    let plane = |heads| {
        context.storage("at this context size, a layer's KV cache", sizes::cache_plane(heads, capacity))
    };
    graph.caches().into_iter().map(|heads| Ok([plane(heads)?, plane(heads)?])).collect()
}

impl Lowering<'_> {
    pub(super) fn attention(
        &mut self,
        attention: &Attention,
        input: &Operand,
        output: &Operand,
    ) -> Result<(), Fault> {
        let (&Attention { heads, mask, .. }, capacity) = (attention, self.capacity);
        let requirement = |kernel| Requirement::heads(kernel, heads, capacity.cache);
        let [keys, values] = self.caches[0].clone();
        self.caches.rotate_left(1);
        let queries = self.scratch("the queries", sizes::queries(heads, capacity))?;
        let parameters = self.parameters(attention, output);

        let frequencies = attention.rotary.frequencies_for(capacity.context);
        let turns = frequencies
            .iter()
            .map(|frequency| ((frequency / TAU).rem_euclid(1.0) * 2f64.powi(32)).round() as u64 as u32);
        let gains =
            attention.norms.iter().flatten().flat_map(|norm| norm.gain.iter().map(|gain| gain.to_bits()));
        let constants = self.uploader.constant(&turns.chain(gains).collect::<Vec<_>>())?;
        let operands =
            [(Read, &constants), (Read, &input.buffer), (Write, &queries), (Write, &keys), (Write, &values)];
        let lanes = self.choices.variant(requirement(Kernel::Rope))?.tile.width;
        let workgroups = (heads.query + 2 * heads.kv).div_ceil(lanes as usize / sizes::octets(heads));
        let rope = layout::Heads { stride: input.stride, ..parameters };
        self.push(requirement(Kernel::Rope), rope, &operands, input.extent(workgroups as u32 * lanes))?;

        let operands = [(Read, &queries), (Read, &keys), (Read, &values), (Write, &output.buffer)];
        let (work, bytes) = (2 * heads.query * heads.size, 2 * sizes::cached_position(heads, capacity.cache));
        let extent = |items, over| Extent { work, bytes, ..Extent::new(items, over) };
        if self.choices.longest_single_run() < capacity.tokens || self.choices.sole.is_none() {
            self.push(
                requirement(Kernel::Flash),
                parameters,
                &operands,
                extent(heads.query, Over::Tiles(mask)),
            )?;
        }
        if self.choices.longest_single_run() > 0 {
            let partials = self.scratch("attention's partial results", sizes::partials(heads, capacity))?;
            let operands = [&operands[..], &[(Write, &partials)]].concat();
            let spans = extent(heads.query / heads_together(heads), Over::Spans(mask));
            self.push(requirement(Kernel::Attention), parameters, &operands, spans)?;
            let merges = Extent::new(heads.query * heads.size, Over::Merges(mask));
            self.push(
                requirement(Kernel::Merge),
                parameters,
                &[(Read, &partials), (Write, &output.buffer)],
                merges,
            )?;
        }
        Ok(())
    }

    fn parameters(&self, attention: &Attention, output: &Operand) -> layout::Heads {
        let Attention { heads, norms, rotary, scale, soft_cap, mask } = attention;
        layout::Heads {
            query_heads: heads.query as u32,
            kv_heads: heads.kv as u32,
            stride: output.stride,
            pairs: rotary.frequencies.len() as u32,
            paired_by_halves: (rotary.pairing == Pairing::Halves).into(),
            magnitude: rotary.magnitude,
            epsilon: norms.as_ref().map_or(0.0, |[query, _]| query.epsilon),
            score_scale: *scale,
            soft_cap: soft_cap.unwrap_or(0.0),
            window: match *mask {
                Mask::Causal => u32::MAX,
                Mask::Window(window) => window as u32,
                Mask::Whole => 0,
            },
            max_spans: sizes::max_spans(self.capacity) as u32,
        }
    }
}
