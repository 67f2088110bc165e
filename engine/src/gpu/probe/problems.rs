//! Seeded steps for a small graph, to check a kernel with or to time it.

use std::sync::Arc;

use keel_core::{Batch, Draw, Fault, FaultKind, PerGroup, Readback};
use keel_shaders::layout::PAGE_TOKENS;
use keel_shaders::{CacheFormat, Kernel};

use super::graphs::{Recipe, Subject};
use crate::format::Format;
use crate::gpu::requirements::{Detail, Requirement};
use crate::graph::{Backend, Capacity, Fusion, Graph, Shape, Subgraph, Value, Weights};

pub(super) struct Problem {
    /// As it was written.
    pub source: Graph,
    pub graph: Arc<Subgraph>,
    pub weights: Weights,
    pub capacity: Capacity,
    /// Steps to run in turn.
    pub batches: Vec<Batch>,
    /// How many times a step runs the kernel, and the work of one run in the last step.
    pub repeats: usize,
    pub work: f64,
    inputs: Vec<Value>,
    outputs: Vec<Value>,
    seed: u64,
}

impl Problem {
    /// Odd sizes that overhang every tile, and ragged steps that cross pages and spans.
    pub(super) fn to_check(requirement: Requirement, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut length = |range| random.usize(range);
        // Over 1,024 columns take a second, ragged turn of the widest loop.
        let is_long = seed.is_multiple_of(2) && requirement.kernel != Kernel::MatMul;
        let rows = length(66..90);
        let columns = if is_long { length(1030..1100) } else { length(33..300) };
        let mut steps = vec![vec![1, length(2..6), length(1..3)], vec![1, 0, 0]];
        match requirement.kernel {
            Kernel::MatVec => {}
            // More than a tile of tokens, and than a band.
            Kernel::MatFew => steps.push(vec![length(17..21), 0, 0]),
            // Means and first tokens are pooled from whole sequences.
            Kernel::Pool => steps.truncate(1),
            _ if matches!(requirement.detail, Detail::Heads { .. }) && seed.is_multiple_of(2) => {
                steps.insert(0, vec![length(258..270), length(1..4), 0]);
            }
            _ => steps.insert(0, vec![length(66..80), length(1..4), 0]),
        }
        Self::new(Recipe { requirement, rows, columns, kv_heads: 2, copies: 1, repeats: None, seed }, &steps)
    }

    /// Sizes like a model's: enough workgroups to fill a large card, and enough work that a submission's own
    /// cost hardly counts. It takes no more than half of `room`, since a race loads two such problems.
    pub(super) fn to_time(requirement: Requirement, is_software: bool, room: u64) -> Self {
        const MIN_ROWS: usize = 256;
        let (side, mut prompt, repeats) = if is_software { (1024, 32, 1) } else { (4096, 256, 4) };
        let format =
            if let Detail::Weights { format, .. } = requirement.detail { format } else { Format::F32 };
        // Decode finds no weights in a cache, so its kernel goes through more than most caches hold. A
        // software adapter's variants differ most on short rows, which its CPU does not fetch ahead.
        let is_streamed = requirement == Requirement::weights(Kernel::MatVec, format);
        let (mut rows, columns, streamed) = match requirement.kernel {
            _ if is_streamed && is_software => (4096, 768, 48 << 20),
            _ if is_streamed => (side, side, 128 << 20),
            Kernel::MatMul if !is_software => {
                // Its last tile of tokens is ragged.
                prompt = 496;
                (2 * side, side / 2, 0)
            }
            _ => (side, side, 0),
        };
        // As much for the weights, and again for the activations.
        let max_bytes = usize::try_from(room / 4).unwrap_or(usize::MAX);
        while rows > MIN_ROWS && 2 * format.bytes_for(rows * columns) > max_bytes {
            rows /= 2;
        }
        while requirement.kernel == Kernel::MatMul && prompt > 32 && 8 * prompt * (rows + columns) > max_bytes
        {
            prompt = (prompt / 2).next_multiple_of(16);
        }
        let copies = (max_bytes.min(streamed) / format.bytes_for(rows * columns)).max(1);
        let (steps, repeats) = match requirement.kernel {
            Kernel::MatVec => (vec![vec![1]], copies.max(8) * repeats),
            Kernel::MatFew => (vec![vec![if is_software { 4 } else { 6 }]], 4 * repeats),
            Kernel::MatMul if !is_software => (vec![vec![prompt]], 2),
            Kernel::Flash if !is_software => (vec![vec![prompt]; 2], 2),
            Kernel::Attention => (vec![vec![2 * prompt], vec![1]], 4 * repeats),
            _ => (vec![vec![prompt]], repeats),
        };
        let kv_heads = match (requirement.kernel, requirement.detail) {
            // About a 7B model's width, if the device can spare the 32 MiB that takes.
            (Kernel::Flash, Detail::Heads { size, together, .. })
                if !is_software && max_bytes >= 32 << 20 =>
            {
                (side / (size * together)).clamp(2, 32)
            }
            _ => 2,
        };
        Self::new(
            Recipe { requirement, rows, columns, kv_heads, copies, repeats: Some(repeats), seed: 0 },
            &steps,
        )
    }

    /// `steps` says how many tokens each sequence adds in each step.
    fn new(recipe: Recipe, steps: &[Vec<usize>]) -> Self {
        let Recipe { requirement, rows, repeats, seed, .. } = recipe;
        let batches = batches(steps, rows, &mut fastrand::Rng::with_seed(seed));
        let Subject { graph, weights, inputs, outputs, work } = recipe.subject(&batches[batches.len() - 1]);
        let tokens = batches.iter().map(|batch| batch.tokens.len()).max().unwrap_or(1);
        let pages = PerGroup::from_fn(|group| {
            batches
                .iter()
                .flat_map(|batch| &batch.pages)
                .map(|row| row[group] as usize + 1)
                .fold(1, usize::max)
        });
        let cache =
            if let Detail::Heads { cache, .. } = requirement.detail { cache } else { CacheFormat::F16 };
        // Room to take every token singly.
        let capacity =
            Capacity { tokens, outputs: tokens, context: steps.iter().flatten().sum(), pages, cache };
        Self {
            graph: Arc::new(graph.whole(Fusion::On)),
            source: graph,
            weights,
            capacity,
            batches,
            repeats: repeats.unwrap_or(1),
            work,
            inputs,
            outputs,
            seed,
        }
    }

    /// Whether the first step fails as it must when an input is not a number. A compiler may optimise that check away.
    pub(super) async fn refuses_nan(&self, backend: &mut impl Backend) -> Result<bool, Fault> {
        for &input in &self.inputs {
            let Shape { width, scope } = self.graph.shape(input);
            let mut values = vec![1.0; scope.count_in(&self.batches[0]) * width];
            values[width / 2] = f32::NAN;
            backend.write(input, &values)?;
        }
        match backend.step(&self.batches[0], 0, &[]).await {
            Err(fault) if fault.kind == FaultKind::NonFinite => Ok(true),
            stepped => stepped.map(|_| false),
        }
    }

    /// Runs every step on the same seeded inputs, and gives all the numbers that came out.
    pub(super) async fn solve(&self, backend: &mut impl Backend) -> Result<Vec<f32>, Fault> {
        let mut random = fastrand::Rng::with_seed(self.seed);
        let mut results = Vec::new();
        for batch in &self.batches {
            for &input in &self.inputs {
                let Shape { width, scope } = self.graph.shape(input);
                // Few distinct values, so that the largest is tied. None is half of another, or a Q8 cache could round it either way.
                let values = (0..scope.count_in(batch) * width).map(|_| f32::from(random.i8(..) | 1) / 41.0);
                backend.write(input, &values.collect::<Vec<_>>())?;
            }
            let stepped = backend.step(batch, 0, &self.outputs).await?;
            for prediction in stepped.predictions {
                results.extend([prediction.best as f32, prediction.drawn as f32]);
                results.extend(prediction.logits);
                results.extend(
                    prediction.candidates.into_iter().flat_map(|(token, logit)| [token as f32, logit]),
                );
            }
            results.extend(stepped.values.concat());
        }
        Ok(results)
    }
}

/// Ids, positions and segments all stay below `rows`, unless the steps are longer than that.
fn batches(steps: &[Vec<usize>], rows: usize, random: &mut fastrand::Rng) -> Vec<Batch> {
    let sequences = steps[0].len();
    let pages_each = steps.iter().flatten().sum::<usize>().div_ceil(PAGE_TOKENS);
    let shuffled = PerGroup::from_fn(|_| {
        let mut pages: Vec<u32> = (0..(sequences * pages_each) as u32).collect();
        random.shuffle(&mut pages);
        pages
    });
    let pages: Vec<_> =
        (0..sequences * pages_each).map(|at| PerGroup::from_fn(|group| shuffled[group][at])).collect();
    let mut lengths = vec![0; sequences];
    let batch = |step: &Vec<usize>| {
        let mut batch = Batch::default();
        for (sequence, &count) in step.iter().enumerate().filter(|(_, count)| **count > 0) {
            let ids: Vec<u32> = (0..count).map(|_| random.u32(..rows as u32)).collect();
            batch.push_run(&ids, lengths[sequence], &pages[sequence * pages_each..]);
            let readback = [
                Readback::Candidates(random.usize(1..=Readback::MAX_CANDIDATES)),
                Readback::Best,
                Readback::Logits,
            ];
            batch.push_outputs(1, readback[sequence % 3]);
            let top_k = random.usize(1..60);
            let min_p = 0.5 * random.f32();
            let draw = Draw { top_k, top_p: 0.83, min_p, temperature: 0.7, uniform: random.f64() };
            batch
                .outputs
                .last_mut()
                .into_iter()
                .for_each(|output| output.draw = Some(draw).filter(|_| sequence != 1));
            batch.tokens.iter_mut().rev().take(count).for_each(|token| token.is_long = sequence % 2 == 0);
            lengths[sequence] += count;
        }
        batch.tokens.iter_mut().for_each(|token| token.segment = random.u32(..2));
        batch
    };
    steps.iter().map(batch).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_race_fits_in_the_room_that_a_device_has() {
        for (kernel, is_software) in
            [(Kernel::MatVec, false), (Kernel::MatVec, true), (Kernel::MatMul, false)]
        {
            for (format, room) in [(Format::F16, 20 << 20), (Format::Q4K, 20 << 20), (Format::Q4K, 100 << 20)]
            {
                let problem = Problem::to_time(Requirement::weights(kernel, format), is_software, room);
                let bytes: usize = crate::gpu::footprint(&problem.graph, problem.capacity).iter().sum();
                assert!(2 * bytes as u64 <= room, "{kernel:?} {format:?}: {bytes}");
            }
        }
    }
}
