//! Lowers a subgraph to a plan of buffers and dispatches. It touches no device, and reads no weights.

mod attention;
mod lowering;
mod products;
mod recurrent;
mod routing;
mod slabs;
mod vectors;

use keel_core::Fault;
use lowering::Lowering;

use super::adapter::Profile;
use super::plan::Plan;
use super::requirements::Choices;
use crate::graph::{Capacity, Op, Subgraph, Weights};

pub(super) fn lower(
    graph: &Subgraph,
    weights: &Weights,
    capacity: Capacity,
    choices: &Choices,
    profile: Profile,
) -> Result<Plan, Fault> {
    let mut lowering = Lowering::new(graph, weights, capacity, choices, profile)?;
    for (index, group) in graph.groups().enumerate() {
        lowering.group = index;
        lowering.segment = group[0].segment;
        let product = group.iter().position(|node| matches!(node.op, Op::MatMul { .. }));
        match (product, &group[0].op) {
            (Some(at), _) => lowering.product(group[..at].first(), &group[at], group.get(at + 1)),
            (None, Op::Embed { table, by, scale }) => lowering.embed(&group[0], table, *by, *scale),
            (None, Op::Attention { attention, biases, norms, rotary }) => {
                lowering.attention(&group[0], *attention, biases.as_deref(), norms, rotary)
            }
            (None, Op::Conv1d(convolution)) => lowering.convolution(&group[0], convolution),
            (None, Op::Scan(recurrence)) => lowering.scan(&group[0], recurrence),
            (None, Op::TopK(routing, gating)) => lowering.route(&group[0], *routing, gating),
            (None, Op::ExpertBias(routing, biases)) => lowering.expert_bias(&group[0], *routing, biases),
            (None, Op::Combine(routing)) => lowering.combine(&group[0], *routing),
            (None, _) => lowering.vectors(&group[0], 0),
        }?;
    }
    Ok(lowering.plan)
}
