//! The trials of a seeded problem, and the shapes that a model would give such problems.

use std::sync::Arc;

use keel_core::{Batch, Fault};
use keel_shaders::layout::{self, Report};
use keel_shaders::{Kernel, Variant};

use super::invocation::Invocation;
use super::outputs::{Number, Output};
use super::rehearsal::{NONCE, Rehearsal, Site, Trial, Visitor, operand, step_and_report};
use crate::cpu::{Cpu, CpuPrecision};
use crate::format::Format;
use crate::gpu::adapter::{Class, Profile};
use crate::gpu::context::Access;
use crate::gpu::lower::lower;
use crate::gpu::passes::REPORT_BYTES;
use crate::gpu::probe::{Problem, Sizes, Sketch};
use crate::gpu::requirements::{Choices, Requirement, heads_together};
use crate::gpu::split::AttentionSplit;
use crate::gpu::upload::checksum;
use crate::graph::{Capacity, Op, Subgraph, Weights};

/// Goes through the problem with this variant as its subject, until the visitor has seen enough.
pub(crate) async fn rehearse(
    sketch: &Sketch,
    variant: &'static Variant,
    profile: Profile,
    visitor: &mut impl Visitor,
) -> Result<(), Fault> {
    // Every step on a device depends on these two.
    for requirement in [Requirement::RECEIPT, Requirement::CHECKSUM] {
        let variant = Choices::default().variant(requirement)?;
        let site = Site { requirement, variant, stage: 0, operation: "proof", group: 0 };
        if visitor.wants(site) && visitor.visit(site, proof(site, sketch)?).await.is_break() {
            return Ok(());
        }
    }
    let (requirement, variant) = match variant.kernel {
        Kernel::Receipt => return Ok(()),
        Kernel::Prepare => (
            Requirement::weights(Kernel::MatMul, Format::Q8_0),
            variant.served().ok_or_else(Fault::misunderstood)?,
        ),
        _ => (sketch.requirement, variant),
    };
    let problem = Problem::new(&Sketch { requirement, ..sketch.clone() });
    let Problem { graph, weights, capacity, .. } = &problem;
    let cpu = match sketch.repeats {
        None => Cpu::oracle(Arc::clone(graph), weights, *capacity),
        Some(_) => Cpu::new(Arc::clone(graph), weights, *capacity, CpuPrecision::F32),
    };
    let choices = Choices::only(requirement, variant);
    let mut rehearsal = Rehearsal::new(Arc::clone(graph), weights, *capacity, &choices, profile, cpu?)?;
    for (batch, inputs) in
        problem.steps().chain((variant.kernel == Kernel::Pick).then(|| problem.step_with_nan()))
    {
        inputs.iter().try_for_each(|(input, values)| rehearsal.write(*input, values))?;
        if rehearsal.step(batch, visitor).await?.is_break() {
            break;
        }
    }
    Ok(())
}

/// The trial of the receipt or of the checksum, which belong to no operation.
fn proof(Site { requirement, variant, .. }: Site, sketch: &Sketch) -> Result<Trial, Fault> {
    let mut random = fastrand::Rng::with_seed(sketch.seed);
    let tile = variant.tile.width as usize;
    let items = sketch.sizes.columns * 16;
    let groups = items.div_ceil(tile);
    let wgsl = requirement.wgsl(variant)?;
    let invocation =
        |operands| Invocation { name: variant.name.into(), wgsl, grid: [groups as u32, 1, 1], operands };
    let shared =
        |marks: &[u32]| Vec::from(step_and_report(&Batch::default(), &AttentionSplit::default(), marks));
    let total =
        |name, offset: usize, value: u32| Output::new(name, 2, Number::U32).exactly(offset / 4, [value]);
    if variant.kernel == Kernel::Receipt {
        let marks: Vec<u32> = (0..groups * tile).map(|_| random.u32(..1000)).collect();
        let sum = marks.iter().fold(NONCE.wrapping_mul(groups as u32), |sum, mark| sum.wrapping_add(*mark));
        let cleared = Output::new("marks", 2, Number::U32).exactly(REPORT_BYTES / 4, marks.iter().map(|_| 0));
        let outputs = vec![total("receipt", std::mem::offset_of!(Report, receipt), sum), cleared];
        return Ok(Trial { invocation: invocation(shared(&marks)), outputs });
    }
    let data: Vec<u32> = (0..4 * items).map(|_| random.u32(..)).collect();
    let operands = [shared(&vec![0; groups]), vec![operand(3, Access::Read, &data)]].concat();
    let outputs = vec![total("checksum", std::mem::offset_of!(Report, checksum), checksum(0, &data))];
    Ok(Trial::with_marks(invocation(operands), outputs))
}

/// Each kernel that a graph dispatches, with each of the sizes that it has there.
pub(crate) fn model_shapes(
    graph: &Subgraph,
    weights: &Weights,
    capacity: Capacity,
) -> Result<Vec<(Requirement, Sizes)>, Fault> {
    let profile = Profile { class: Class::Discrete, largest_binding: u32::MAX as usize };
    let plan = lower(graph, weights, capacity, &Choices::default(), profile)?;
    let groups: Vec<_> = graph.groups().collect();
    let mut shapes = Vec::new();
    for dispatch in &plan.dispatches {
        let nodes = groups[dispatch.group];
        let node = &nodes[if dispatch.variant.kernel == Kernel::Activate { nodes.len() - 1 } else { 0 }];
        let width = node.output.or(node.inputs.first().copied()).map_or(0, |value| graph.shape(value).width);
        let vector = Sizes::new(0, width);
        let sizes = match (dispatch.variant.kernel, &node.op) {
            (Kernel::Embed | Kernel::MatVec | Kernel::MatFew | Kernel::MatMul, _) => {
                let slab: layout::Slab = plan.parameters(dispatch);
                Sizes::new(slab.rows as usize, slab.columns as usize)
            }
            (_, Op::Attention { attention, .. }) => {
                let heads = attention.heads;
                Sizes {
                    kv_heads: heads.kv,
                    shares: heads.group() / heads_together(heads),
                    ..Sizes::new(0, 0)
                }
            }
            (_, Op::HeadNorm(norm)) => Sizes { head_size: norm.gain.len(), ..vector },
            (_, &Op::Rope { head_size, .. }) => Sizes { head_size, ..vector },
            (_, Op::TopK(..)) => Sizes::new(0, 0),
            (_, Op::Combine(_)) => Sizes::new(width, 0),
            _ => vector,
        };
        let routing = nodes.iter().find_map(|node| match node.op {
            Op::MatMul { routing, .. } => routing,
            Op::TopK(routing, _) | Op::Combine(routing) => Some(routing),
            _ => None,
        });
        let routed = routing.filter(|_| dispatch.requirement.has_experts());
        let sizes = routed.map_or(sizes, |routing| Sizes {
            experts: routing.experts,
            used_experts: routing.used,
            ..sizes
        });
        if !shapes.contains(&(dispatch.requirement, sizes)) {
            shapes.push((dispatch.requirement, sizes));
        }
    }
    Ok(shapes)
}
