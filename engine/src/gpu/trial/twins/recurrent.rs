//! The twin of a linear recurrence, from the state that its dispatch is given.

use keel_core::CacheGroup;
use keel_shaders::layout::PAGE_TOKENS;

use super::scene::Scene;
use crate::gpu::scanned::Scanned;
use crate::gpu::sizes::stride;
use crate::gpu::trial::outputs::{Number, Output};
use crate::graph::Op;

pub(super) fn scan(scene: &Scene<'_>) -> Option<Vec<Output>> {
    let Op::Scan(recurrence) = &scene.nodes[0].op else { return None };
    let shape = recurrence.shape;
    let mut result = scene.result()?.blank();
    let mut states = Output::new("states", 6, Number::F32);
    let vector = |binding, width, token: usize| &scene.floats(binding)[token * stride(width)..][..width];
    for (run, head) in
        scene.batch.runs().flat_map(|run| (0..shape.value_heads).map(move |head| (run.clone(), head)))
    {
        let first = scene.batch.tokens[run.start];
        let state_at = |position| {
            let page = scene.batch.slot(CacheGroup::State, first, position) / PAGE_TOKENS;
            (page * shape.value_heads + head) * shape.head_state()
        };
        let before = (first.position as usize).checked_sub(1);
        let before = before.map(|position| &scene.floats(6)[state_at(position)..][..shape.head_state()]);
        let mut scanned = Scanned::new(recurrence, head, before);
        for (token, position) in run.clone().zip(first.position as usize..) {
            let outputs = scanned
                .advance([vector(4, shape.input_width(), token), vector(5, shape.gates_width(), token)]);
            let places = token * stride(shape.output_width()) + head * shape.value_size..;
            places.zip(outputs).for_each(|(at, (value, tolerance))| result.push(at, value, tolerance));
            if token + 1 == run.end || (position + 1).is_multiple_of(PAGE_TOKENS) {
                let each = (state_at(position)..).zip(scanned.state());
                each.for_each(|(at, (value, tolerance))| states.push(at, value, tolerance));
            }
        }
    }
    Some(vec![result, states])
}
