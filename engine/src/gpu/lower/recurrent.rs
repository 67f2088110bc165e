//! The dispatches of the operations that carry a state from token to token.

use crate::gpu::adapter::Class;
use keel_core::{CacheGroup, Fault, FaultKind};
use keel_shaders::{Kernel, layout};

use super::lowering::Lowering;
use crate::gpu::context::Access::{Read, Write};
use crate::gpu::dispatch::{Extent, Over};
use crate::gpu::requirements::Requirement;
use crate::graph::{Convolution, Node, Recurrence, UpdateRule};

/// Mesa's software driver silently ends a lane's loops after 65,535 turns.
const MAX_SOFTWARE_RUN: usize = 6000;

impl Lowering<'_> {
    pub(super) fn convolution(
        &mut self,
        node: &Node,
        Convolution { taps, biases, has_silu }: &Convolution,
    ) -> Result<(), Fault> {
        let [input, output] = self.ends(node);
        let filters = self.factors(&[&[taps.as_flattened(), biases].concat()]);
        let parameters = layout::Conv {
            width: input.width,
            stride: input.stride,
            cache_group: CacheGroup::State as u32,
            has_silu: (*has_silu).into(),
        };
        let operands = [
            (Read, filters),
            (Read, input.buffer),
            (Write, self.caches[node.cache][0]),
            (Write, output.buffer),
        ];
        self.push(
            Requirement::plain(Kernel::Conv),
            parameters,
            &operands,
            Extent::new(taps.len(), Over::Runs),
        )
    }

    pub(super) fn scan(
        &mut self,
        node: &Node,
        Recurrence { shape, heads }: &Recurrence,
    ) -> Result<(), Fault> {
        let [input, output] = self.ends(node);
        if self.profile.class == Class::Software && self.capacity.tokens > MAX_SOFTWARE_RUN {
            let detail = format!(
                "a software adapter takes at most {MAX_SOFTWARE_RUN} tokens of a recurrence in one step"
            );
            return Err(Fault::new(FaultKind::Permanent, detail));
        }
        let gates = self.operand(node.inputs[1]);
        let constants: Vec<_> =
            heads.iter().map(|head| [head.growth, head.time_bias, head.skip, 0.0]).collect();
        let [queries_at, keys_at, values_at] = shape.starts().map(|start| start as u32 / 4);
        let parameters = layout::Scan {
            is_delta: (shape.rule == UpdateRule::GatedDelta).into(),
            key_heads: shape.key_heads as u32,
            value_heads: shape.value_heads as u32,
            sharers: shape.sharers() as u32,
            key_quads: shape.key_size as u32 / 4,
            value_size: shape.value_size as u32,
            queries_at,
            keys_at,
            values_at,
            input_stride: input.stride / 4,
            gates_stride: gates.stride,
            output_stride: output.stride,
            cache_group: CacheGroup::State as u32,
        };
        let operands = [
            (Read, self.constant(&constants)),
            (Read, input.buffer),
            (Read, gates.buffer),
            (Write, self.caches[node.cache][0]),
            (Write, output.buffer),
        ];
        let state = shape.value_heads * shape.head_state();
        let extent = Extent {
            work: 3 * state,
            bytes: 2 * state * size_of::<f32>(),
            ..Extent::new(shape.value_heads * shape.strips(), Over::Runs)
        };
        self.push(Requirement::plain(Kernel::Scan), parameters, &operands, extent)
    }
}
