//! Lowers a subgraph to dispatches. Every buffer, pipeline and bind group is made here, at load.

mod attention;
mod lowering;
mod products;
mod program;
mod slabs;
mod vectors;

use keel_core::Fault;
use lowering::Lowering;
pub(super) use program::Program;

use super::passes::Passes;
use super::requirements::Choices;
use crate::graph::{Capacity, Op, Subgraph, Weights};

pub(super) async fn lower(
    graph: &Subgraph,
    weights: &Weights,
    capacity: Capacity,
    choices: &Choices,
    passes: &mut Passes,
) -> Result<Program, Fault> {
    let mut lowering = Lowering::new(graph, weights, capacity, choices, passes)?;
    for (index, group) in graph.groups().enumerate() {
        lowering.group = index;
        lowering.segment = group[0].segment;
        let product = group.iter().position(|node| matches!(node.op, Op::MatMul { .. }));
        match (product, &group[0].op) {
            (Some(at), _) => lowering.product(group[..at].first(), &group[at], group.get(at + 1)).await,
            (None, Op::Embed { table, by, scale }) => lowering.embed(&group[0], table, *by, *scale).await,
            (None, Op::Attention { attention, norms, rotary }) => {
                lowering.attention(&group[0], *attention, norms.as_ref(), rotary)
            }
            (None, _) => lowering.vectors(&group[0], 0),
        }?;
    }
    let Lowering { uploader, program, .. } = lowering;
    uploader.verify(passes).await.map(|()| program)
}
