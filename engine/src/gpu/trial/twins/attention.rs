//! The twins of RoPE's writes, of both kernels of attention, and of the merge.

use std::ops::Range;

use half::f16;
use keel_shaders::{CacheFormat, Kernel, Rounding};
use rayon::prelude::*;

use super::scene::Scene;
use crate::cpu::single::prepared_head;
use crate::gpu::attended::{Attended, Offsets, TOLERANCE};
use crate::gpu::budget::{SUBNORMAL, peak};
use crate::gpu::sheets::SheetLayout;
use crate::gpu::sizes::{octets, stride};
use crate::gpu::trial::outputs::{Number, Output};
use crate::graph::{Attention, Heads, Op};

/// Of the largest value in a head. A device's `sin` may be off by a thousandth.
const TURN_TOLERANCE: f32 = 3e-3;
/// With scores less certain than this, any position may come out on top.
const MAX_SCORE_ERROR: f32 = 0.25;

fn query_at(heads: Heads, token: usize, head: usize) -> usize {
    token * stride(heads.query * 8 * octets(heads)) + head * 8 * octets(heads)
}

fn partial_at(scene: &Scene<'_>, heads: Heads, [single, head, span]: [usize; 3]) -> usize {
    ((span * scene.capacity.outputs + single) * heads.query + head) * (heads.size + 2)
}

pub(super) fn rope(scene: &Scene<'_>) -> Option<Vec<Output>> {
    let op = &scene.nodes[0].op;
    let Attention { heads, mask, .. } = op.attention()?;
    let layout = SheetLayout { heads, format: scene.capacity.cache };
    let mut queries =
        Output { stride: Some(query_at(heads, 1, 0)), ..Output::new("queries", 5, Number::F32) };
    let mut planes = [Plane::new(layout, 0, "keys"), Plane::new(layout, 1, "values")];
    let inputs = scene.floats(4).chunks(stride(heads.input_width()));
    for (index, (&token, input)) in scene.batch.tokens.iter().zip(inputs).enumerate() {
        let slot = scene.batch.slot(mask.group(), token, token.position as usize);
        for number in 0..heads.query + 2 * heads.kv {
            let kv = number.checked_sub(heads.query);
            let mut values = prepared_head(op, input, number, token)?;
            let is_copied =
                heads.role(number) == 2 && matches!(op, Op::Attention { norms, .. } if norms.len() < 3);
            let error = if is_copied { 0.0 } else { TURN_TOLERANCE * peak(&values) };
            values.resize(8 * octets(heads), 0.0);
            match kv {
                Some(kv) => planes[kv / heads.kv].push(slot, kv % heads.kv, &values, error),
                None => (query_at(heads, index, number)..)
                    .zip(values)
                    .for_each(|(at, value)| queries.push(at, value, error)),
            }
        }
    }
    Some(
        [queries]
            .into_iter()
            .chain(planes.into_iter().flat_map(|plane| [plane.stored, plane.scales]))
            .collect(),
    )
}

/// What RoPE writes to the keys, or to the values.
struct Plane {
    layout: SheetLayout,
    number: usize,
    stored: Output,
    scales: Output,
}

impl Plane {
    fn new(layout: SheetLayout, number: usize, name: &str) -> Self {
        let stored = match layout.format {
            CacheFormat::F32 => Number::F32,
            CacheFormat::F16 => Number::F16,
            CacheFormat::Q8 => Number::I8,
        };
        let binding = 6 + number as u32;
        let scales = Output::new(format!("scales of the {name}"), binding, Number::F32);
        Self { layout, number, stored: Output::new(name, binding, stored), scales }
    }

    fn push(&mut self, slot: usize, kv_head: usize, values: &[f32], error: f32) {
        let start = self.layout.start(slot, kv_head);
        let first = start * size_of::<u32>() / self.stored.number.bytes();
        for (block, values) in values.chunks(32).enumerate() {
            let scale = peak(values) / 127.0;
            if self.layout.format == CacheFormat::Q8 {
                self.scales.push(
                    start + self.layout.scale_at(slot, 4 * block),
                    scale,
                    error / 127.0 + 1e-5 * scale,
                );
            }
            for (at, &value) in (32 * block..).zip(values) {
                let (stored, tolerance) = match self.layout.format {
                    CacheFormat::F32 => (value, error),
                    CacheFormat::F16 => (f16::from_f32(value).into(), error + 1e-3 * value.abs() + SUBNORMAL),
                    CacheFormat::Q8 => {
                        ((value / scale.max(1e-30)).round_ties_even(), 1.0 + 2.0 * error / scale.max(1e-30))
                    }
                };
                self.stored.push(
                    first + 8 * self.layout.octet_at(self.number, slot, at / 8) + at % 8,
                    stored,
                    tolerance,
                );
            }
        }
    }
}

/// One head of one token, over all that it sees or over one span of that.
struct Job {
    token: usize,
    head: usize,
    positions: Range<usize>,
    /// Where its partial result goes, if it has one.
    partial: Option<usize>,
}

pub(super) fn attend(scene: &Scene<'_>) -> Option<Vec<Output>> {
    let (op, tokens) = (&scene.nodes[0].op, &scene.batch.tokens);
    let attention = op.attention()?;
    let heads = attention.heads;
    let layout = SheetLayout { heads, format: scene.capacity.cache };
    let jobs = jobs(scene, attention);
    let mut result = scene.result()?.blank();
    let mut partials =
        Output { stride: Some(heads.size + 2), ..Output::new("partial results", 7, Number::F32) };
    let queries = scene.floats(3);
    let rounds = scene.dispatch.variant.rounding() == Rounding::F16;
    for (run, kv_head) in
        scene.batch.runs().flat_map(|run| (0..heads.kv).map(move |kv_head| (run.clone(), kv_head)))
    {
        let own: Vec<&Job> = jobs
            .iter()
            .filter(|job| run.contains(&job.token) && job.head / heads.group() == kv_head)
            .collect();
        let first = own.iter().map(|job| job.positions.start).min().unwrap_or(0);
        let end = own.iter().map(|job| job.positions.end).max().unwrap_or(0);
        let [keys, values] = [0, 1].map(|plane| {
            let read = |position| {
                let slot = scene.batch.slot(attention.mask.group(), scene.batch.tokens[run.start], position);
                layout.read(
                    &scene.floats(4 + plane as u32)[layout.start(slot, kv_head)..][..layout.words()],
                    plane,
                    position,
                )
            };
            (first..end).map(read).collect::<Vec<_>>()
        });
        let attend = |job: &&Job| {
            let query = queries[query_at(heads, job.token, job.head)..][..heads.size].iter();
            let query: Vec<f32> =
                query.map(|&value| if rounds { f16::from_f32(value).into() } else { value }).collect();
            let seen = job.positions.start - first..job.positions.end - first;
            let offsets = Offsets::of(op, job.head, tokens[job.token], job.positions.clone());
            Attended::new(&query, keys[seen.clone()].iter(), values[seen].iter(), attention, &offsets)
        };
        for (job, attended) in own.iter().zip(own.par_iter().map(attend).collect::<Vec<_>>()) {
            match job.partial {
                Some(at) => push_partial(&mut partials, at, &attended),
                None => push_mean(&mut result, heads, job.token, job.head, &attended),
            }
        }
    }
    Some(vec![result, partials])
}

fn jobs(scene: &Scene<'_>, Attention { heads, mask, .. }: Attention) -> Vec<Job> {
    let seen = |token: usize| mask.of(scene.batch.tokens[token]);
    let mut jobs = Vec::new();
    if scene.dispatch.variant.kernel == Kernel::Flash {
        for token in
            scene.split.tiles.iter().flat_map(|&[first, count]| first as usize..(first + count) as usize)
        {
            jobs.extend((0..heads.query).map(|head| Job {
                token,
                head,
                positions: seen(token),
                partial: None,
            }));
        }
        return jobs;
    }
    for (single, token) in scene.split.singles.iter().map(|&token| token as usize).enumerate() {
        for (span, first) in seen(token).step_by(scene.split.span).enumerate() {
            jobs.extend((0..heads.query).map(|head| {
                Job {
                    token,
                    head,
                    positions: first..seen(token).end.min(first + scene.split.span),
                    partial: (seen(token).len() > scene.split.span)
                        .then(|| partial_at(scene, heads, [single, head, span])),
                }
            }));
        }
    }
    jobs
}

/// With uncertain scores it only has to be finite.
fn or_any(attended: &Attended, tolerance: f32) -> f32 {
    if attended.score_error > MAX_SCORE_ERROR { f32::MAX } else { tolerance }
}

fn push_mean(result: &mut Output, heads: Heads, token: usize, head: usize, attended: &Attended) {
    let start = token * stride(heads.query * heads.size) + head * heads.size;
    let tolerance = or_any(attended, attended.tolerance());
    (start..).zip(&attended.mean).for_each(|(at, &mean)| result.push(at, mean, tolerance));
}

fn push_partial(partials: &mut Output, start: usize, attended: &Attended) {
    let Attended { ref mean, highest, total, score_error, .. } = *attended;
    let tolerance = or_any(attended, 2.0 * total * attended.tolerance());
    (start..).zip(mean).for_each(|(at, mean)| partials.push(at, mean * total, tolerance));
    partials.push(start + mean.len(), highest, TOLERANCE + score_error);
    partials.push(start + mean.len() + 1, total, or_any(attended, total * (TOLERANCE + 2.0 * score_error)));
}

pub(super) fn merge(scene: &Scene<'_>) -> Option<Vec<Output>> {
    let Attention { heads, mask, .. } = scene.nodes[0].op.attention()?;
    let mut result = scene.result()?.blank();
    for (single, token) in scene.split.singles.iter().map(|&token| token as usize).enumerate() {
        let spans = mask.of(scene.batch.tokens[token]).len().div_ceil(scene.split.span);
        for head in (0..heads.query).filter(|_| spans > 1) {
            let partial =
                |span| &scene.floats(3)[partial_at(scene, heads, [single, head, span])..][..heads.size + 2];
            push_mean(&mut result, heads, token, head, &Attended::merged((0..spans).map(partial)));
        }
    }
    Some(vec![result])
}
