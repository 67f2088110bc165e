//! The dispatches of attention: RoPE, and then the kernels for decode and for prefill.

use keel_core::Fault;
use keel_shaders::{Kernel, layout};

use super::lowering::Lowering;
use super::vectors::rates;
use crate::gpu::context::Access::{Read, Write};
use crate::gpu::dispatch::{Extent, Over};
use crate::gpu::requirements::{Requirement, heads_together};
use crate::gpu::sizes;
use crate::graph::{Attention, Mask, Node, Norm, Pairing, Rotary, ScoreBiases};

/// As in `attend.wgsl`.
const MASKED: f32 = -1e30;

impl Lowering<'_> {
    pub(super) fn attention(
        &mut self,
        node: &Node,
        attention: Attention,
        biases: Option<&ScoreBiases>,
        norms: &[Norm],
        rotary: &Rotary,
    ) -> Result<(), Fault> {
        let Attention { heads, scale, soft_cap, mask, temperature, .. } = attention;
        let [input, output] = self.ends(node);
        let capacity = self.capacity;
        let requirement = |kernel| Requirement::heads(kernel, heads, capacity.cache, biases.is_some());
        let [keys, values] = [0, 1].map(|plane| self.caches[node.cache][plane]);
        let queries = self.scratch("the queries", move |capacity| sizes::queries(heads, capacity));
        let (window, ahead) = match mask {
            Mask::Causal => (u32::MAX, 0),
            Mask::Window(window) => (window as u32, 0),
            Mask::Whole => (u32::MAX, u32::MAX / 2),
            Mask::Around(reach) => (reach as u32 + 1, reach as u32),
        };
        let parameters = layout::Heads {
            query_heads: heads.query as u32,
            kv_heads: heads.kv as u32,
            stride: output.stride,
            pairs: rotary.frequencies.len() as u32,
            paired_by_halves: (rotary.pairing == Pairing::Halves).into(),
            magnitude: rotary.magnitude,
            epsilon: norms.first().map_or(0.0, |norm| norm.epsilon),
            normed_heads: [heads.query, heads.kv, heads.kv][..norms.len()].iter().sum::<usize>() as u32,
            score_scale: scale,
            soft_cap: soft_cap.unwrap_or(0.0),
            window,
            ahead,
            reach: biases.map_or(0, ScoreBiases::reach) as u32,
            max_singles: capacity.outputs as u32,
            cache_group: mask.group() as u32,
            growth: temperature.map_or(0.0, |temperature| temperature.growth),
            period: temperature.map_or(1, |temperature| temperature.period),
        };

        let gains = norms.iter().flat_map(|norm| norm.gain.iter().map(|gain| gain.to_bits()));
        let constants = self.constant(&rates(rotary).chain(gains).collect::<Vec<_>>());
        let operands =
            [(Read, constants), (Read, input.buffer), (Write, queries), (Write, keys), (Write, values)];
        let lanes = self.choices.variant(requirement(Kernel::Rope))?.tile.width;
        let workgroups = (heads.query + 2 * heads.kv).div_ceil(lanes as usize / sizes::octets(heads));
        let rope = layout::Heads { stride: input.stride, ..parameters };
        self.push(requirement(Kernel::Rope), rope, &operands, input.extent(workgroups as u32 * lanes))?;

        let operands = [(Read, queries), (Read, keys), (Read, values), (Write, output.buffer)];
        let biases = biases.map(|biases| {
            let of_head = |head| {
                let relative = biases.relative.get(head).map_or(&[0.0][..], Vec::as_slice);
                [&[biases.sink(head).unwrap_or(MASKED)], relative].concat()
            };
            (Read, self.constant(&(0..heads.query).flat_map(of_head).collect::<Vec<_>>()))
        });
        let work = 2 * heads.query * heads.size;
        let bytes = 2 * sizes::cached_position(heads, capacity.cache);
        let extent = |items, over| Extent { work, bytes, ..Extent::new(items, over) };
        if self.choices.longest_single_run() < capacity.tokens || self.choices.sole.is_none() {
            self.push(
                requirement(Kernel::Flash),
                parameters,
                &[&operands, biases.as_slice()].concat(),
                extent(heads.query, Over::Tiles(mask)),
            )?;
        }
        if self.choices.longest_single_run() > 0 {
            let partials = self
                .scratch("attention's partial results", move |capacity| sizes::partials(attention, capacity));
            let operands = [&operands[..], &[(Write, partials)], biases.as_slice()].concat();
            let spans = extent(heads.query / heads_together(heads), Over::Spans(mask));
            self.push(requirement(Kernel::Attention), parameters, &operands, spans)?;
            let merges = Extent::new(heads.query * heads.size, Over::Merges(mask));
            self.push(
                requirement(Kernel::Merge),
                parameters,
                &[(Read, partials), (Write, output.buffer)],
                merges,
            )?;
        }
        Ok(())
    }
}
