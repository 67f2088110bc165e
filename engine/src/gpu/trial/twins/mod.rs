//! What each dispatch must write, in the device's own layout.
//!
//! Most write a value of the graph, which the CPU backend has computed. The rest write what one kernel hands to the next.

mod attention;
mod lists;
mod products;
mod recurrent;
mod scene;

use keel_shaders::{Kernel, layout};
pub(super) use scene::Scene;

use super::outputs::{Number, Output};
use crate::cpu::single::is_near_tie;
use crate::gpu::budget::{SUBNORMAL, error_budget, peak};
use crate::graph::Op;

/// None if the dispatch does not belong to its nodes.
pub(super) fn outputs(scene: &Scene<'_>) -> Option<Vec<Output>> {
    Some(match scene.dispatch.variant.kernel {
        Kernel::MatVec | Kernel::MatFew | Kernel::MatMul => products::product(scene)?,
        Kernel::Prepare => products::prepare(scene),
        Kernel::Rope => attention::rope(scene)?,
        Kernel::Attention | Kernel::Flash => attention::attend(scene)?,
        Kernel::Merge => attention::merge(scene)?,
        Kernel::Gather => lists::gather(scene),
        Kernel::Pick => lists::pick(scene),
        Kernel::Scan => recurrent::scan(scene)?,
        Kernel::Conv => {
            let states = scene.cpu.states(scene.nodes[0].cache).iter().copied();
            vec![vectors(scene)?, Output::new("states", 5, Number::F32).exactly(0, states)]
        }
        _ => vec![vectors(scene)?],
    })
}

/// A value whose error follows the size of each of its vectors.
fn vectors(scene: &Scene<'_>) -> Option<Output> {
    let result = scene.result()?;
    let budget = error_budget(scene.dispatch.variant);
    let kernel = scene.dispatch.variant.kernel;
    let columns = match kernel {
        Kernel::Elementwise => {
            let layout::Elementwise { width, output_start, .. } = scene.parameters();
            output_start as usize..(output_start + width) as usize
        }
        _ => 0..result.width,
    };
    let is_written = |vector: usize| {
        kernel != Kernel::Embed || {
            let (slab, token): (layout::Slab, _) = (scene.parameters(), scene.batch.tokens[vector]);
            [token.id, token.position, token.segment][slab.lookup as usize].wrapping_sub(slab.first_row)
                < slab.rows
        }
    };
    // Sums cancel, and an activation's error does not shrink with its result.
    let inputs = result.node.inputs.iter().map(|&input| peak(scene.cpu.value(input)));
    let floor = match result.node.op {
        Op::Embed { scale, .. } => SUBNORMAL * scale.abs(),
        Op::Activate { gated: true, .. } => 2e-7 * inputs.fold(0.0, f32::max).powi(2),
        Op::Activate { .. } => 1e-5,
        Op::Conv1d(_) | Op::Combine(_) | Op::Pool(_) => 1e-6 * inputs.fold(0.0, f32::max),
        _ => 0.0,
    };
    Some(result.output(|vector, values| {
        let scores = || {
            let input = result.node.inputs[0];
            &scene.cpu.value(input)[vector * scene.graph.shape(input).width..]
        };
        let size = match kernel {
            Kernel::Route if is_near_tie(&result.node.op, scores()) => 1e30,
            // Routes are weights of about one, beside the numbers of experts.
            Kernel::Route => 1.0,
            _ => root_mean_square(values),
        };
        let each = values[columns.clone()].iter().map(|value| budget * size.max(value.abs()) + floor + 1e-30);
        (columns.start, if is_written(vector) { each.collect() } else { Vec::new() })
    }))
}

fn root_mean_square(values: &[f32]) -> f32 {
    (values.iter().map(|value| f64::from(*value).powi(2)).sum::<f64>() / values.len() as f64).sqrt() as f32
}
