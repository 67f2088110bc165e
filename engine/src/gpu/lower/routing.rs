//! The dispatches of a mixture of experts, but for its products.

use keel_core::Fault;
use keel_shaders::{Kernel, layout};

use super::lowering::{Lowering, Operand};
use crate::gpu::context::Access::{Read, Write};
use crate::gpu::dispatch::{Extent, Over};
use crate::gpu::requirements::Requirement;
use crate::gpu::sizes::stride;
use crate::graph::{Gating, Groups, Node, Routing};

impl Lowering<'_> {
    pub(super) fn route(&mut self, node: &Node, routing: Routing, gating: &Gating) -> Result<(), Fault> {
        let [scores, routes] = self.ends(node);
        let groups = gating.groups.unwrap_or(Groups { count: 1, used: 1, leaders: 1 });
        let parameters = layout::Routing {
            is_sigmoid: gating.is_sigmoid.into(),
            ranks_shares: gating.ranks_shares().into(),
            groups: groups.count as u32,
            used_groups: groups.used as u32,
            leaders: groups.leaders as u32,
            ..self.routing(routing, &scores)
        };
        let constants: Vec<_> = (0..routing.experts).map(|expert| gating.bias_and_scale(expert)).collect();
        let operands = [(Read, scores.buffer), (Write, routes.buffer), (Read, self.constant(&constants))];
        self.push(Requirement::plain(Kernel::Route), parameters, &operands, routes.extent(1))?;
        let operands = [(Read, routes.buffer), (Write, self.members(routing))];
        self.push(Requirement::plain(Kernel::Gather), parameters, &operands, Extent::new(1, Over::Step))
    }

    pub(super) fn expert_bias(&mut self, node: &Node, routing: Routing, biases: &[f32]) -> Result<(), Fault> {
        let [input, output] = self.ends(node);
        let biases = self.factors(&biases.chunks(input.width as usize).collect::<Vec<_>>());
        let routes = self.operand(node.inputs[1]).buffer;
        let operands = [(Read, biases), (Read, input.buffer), (Read, routes), (Write, output.buffer)];
        let parameters = self.routing(routing, &input);
        self.push(
            Requirement::plain(Kernel::ExpertBias),
            parameters,
            &operands,
            output.extent(input.stride / 4),
        )
    }

    pub(super) fn combine(&mut self, node: &Node, routing: Routing) -> Result<(), Fault> {
        let [input, output] = self.ends(node);
        let parameters =
            layout::Routing { accumulate: node.onto.is_some().into(), ..self.routing(routing, &input) };
        let operands =
            [(Read, input.buffer), (Read, self.operand(node.inputs[1]).buffer), (Write, output.buffer)];
        self.push(Requirement::plain(Kernel::Combine), parameters, &operands, output.extent(input.stride / 4))
    }

    fn routing(&self, Routing { experts, used, normalised }: Routing, strided: &Operand) -> layout::Routing {
        layout::Routing {
            experts: experts as u32,
            used: used as u32,
            normalised: normalised.into(),
            routes_stride: stride(2 * used) as u32,
            stride: strided.stride,
            max_tokens: self.capacity.tokens as u32,
            ..layout::Routing::default()
        }
    }
}
