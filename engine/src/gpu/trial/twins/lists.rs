//! The twins of the kernels that make lists, in an order that is left to chance.

use keel_core::Draw;
use keel_shaders::layout::{self, MAX_CANDIDATES, Pick, Report};

use super::scene::Scene;
use crate::gpu::budget::peak;
use crate::gpu::step::wanted_candidates;
use crate::gpu::trial::outputs::{Number, Output};

/// Of `pick.wgsl`, whose list depends on them.
const PICK_LANES: usize = 256;

pub(super) fn gather(scene: &Scene<'_>) -> Vec<Output> {
    let routing: layout::Routing = scene.parameters();
    let [experts, used, stride, room] =
        [routing.experts, routing.used, routing.routes_stride, routing.max_tokens]
            .map(|count| count as usize);
    let mut routes = vec![Vec::new(); experts];
    for route in 0..scene.batch.tokens.len() * used {
        routes[scene.floats(3)[route / used * stride + used + route % used] as usize].push(route as f64);
    }
    let (busy, idle): (Vec<usize>, Vec<usize>) = (0..experts).partition(|&expert| !routes[expert].is_empty());
    let entries = |name: &str, start: usize, experts: &[usize]| {
        let entry = |&expert: &usize| ((routes[expert].len() as u64) << 32 | expert as u64) as f64;
        Output::new(name, 4, Number::U64).in_any_order(start.., experts.iter().map(entry))
    };
    let lists = busy.iter().map(|&expert| {
        let list = Output::new(format!("routes of expert {expert}"), 4, Number::U32);
        list.in_any_order(2 * experts + expert * room.., routes[expert].iter().copied())
    });
    let entries =
        [entries("experts in use, with their counts", 0, &busy), entries("other experts", busy.len(), &idle)];
    entries.into_iter().chain(lists).collect()
}

pub(super) fn pick(scene: &Scene<'_>) -> Vec<Output> {
    let layout::Logits { width, stride } = scene.parameters();
    let mut outputs = Vec::new();
    let vectors = scene.floats(3).chunks(stride as usize).map(|padded| &padded[..width as usize]);
    for (index, (output, logits)) in scene.batch.outputs.iter().zip(vectors).enumerate() {
        let field = |name: &str, number: Number, offset: usize, value: f64| {
            let at = (size_of::<Report>() + index * size_of::<Pick>() + offset) / size_of::<u32>();
            Output::new(format!("{name} of output {index}"), 2, number).exactly(at, [value])
        };
        let is_finite = peak(logits).is_finite();
        outputs.push(field("finiteness", Number::U32, std::mem::offset_of!(Pick, finite), is_finite.into()));
        if !is_finite {
            continue;
        }
        let tokens = || (0u32..).zip(logits.iter().copied());
        let (best, logit) = tokens().min_by(|one, other| other.1.total_cmp(&one.1)).unwrap_or_default();
        let least = wanted_candidates(output).checked_sub(1).map(|place| lane_maximum(logits, place));
        let listed: Vec<_> = tokens()
            .filter(|(_, logit)| least.is_some_and(|least| logit.total_cmp(&least).is_ge()))
            .collect();
        outputs.extend([
            field("best token", Number::U32, std::mem::offset_of!(Pick, token), best.into()),
            field("best logit", Number::F32, std::mem::offset_of!(Pick, logit), logit.into()),
            field(
                "count of candidates",
                Number::U32,
                std::mem::offset_of!(Pick, candidates),
                listed.len() as f64,
            ),
        ]);
        if listed.len() > MAX_CANDIDATES {
            continue;
        }
        let drawn =
            output.draw.filter(|draw| draw.top_k > 1).map_or(Some(best), |draw| certain_draw(draw, logits));
        outputs.extend(
            drawn.map(|drawn| {
                field("drawn token", Number::U32, std::mem::offset_of!(Pick, drawn), drawn.into())
            }),
        );
        for (side, name) in ["tokens", "logits"].into_iter().enumerate() {
            let values = listed.iter().map(|&(token, logit)| [token.into(), logit.into()][side]);
            let list = Output::new(format!("candidate {name} of output {index}"), 4, Number::F32);
            outputs.push(list.in_any_order((2 * MAX_CANDIDATES * index + side..).step_by(2), values));
        }
    }
    outputs
}

/// The one at this place among the lanes' largest logits, from the top.
fn lane_maximum(logits: &[f32], place: usize) -> f32 {
    let of_lane = |lane: usize| logits.iter().skip(lane).step_by(PICK_LANES).copied().max_by(f32::total_cmp);
    let mut maxima: Vec<f32> = (0..PICK_LANES).filter_map(of_lane).collect();
    maxima.sort_by(|one, other| other.total_cmp(one));
    maxima.get(place).copied().unwrap_or(f32::NEG_INFINITY)
}

/// None if rounding could decide it.
fn certain_draw(draw: Draw, logits: &[f32]) -> Option<u32> {
    let nudged = [1.0 - 1e-4, 1.0 + 1e-4].into_iter().flat_map(|factor: f32| {
        [
            Draw { top_p: draw.top_p * factor, ..draw },
            Draw { min_p: draw.min_p * factor, ..draw },
            Draw { uniform: draw.uniform * f64::from(factor), ..draw },
        ]
    });
    Some(draw.among(logits)).filter(|drawn| nudged.into_iter().all(|nudged| nudged.among(logits) == *drawn))
}
