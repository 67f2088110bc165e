//! Seeded steps for a small graph, to check a kernel with or to time it.

use std::sync::Arc;

use keel_core::{Batch, Draw, Fault, FaultKind, ImageVector, PerGroup, Readback};
use keel_shaders::layout::PAGE_TOKENS;
use keel_shaders::{CacheFormat, Kernel};

use super::graphs::{SPLICED_PLANES, Subject};
use super::sketch::{Inputs, Sketch};
use crate::gpu::requirements::Detail;
use crate::graph::{Backend, Capacity, Fusion, Graph, Shape, Subgraph, Value, Weights};

pub(in crate::gpu) struct Problem {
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
    numbers: Inputs,
    seed: u64,
}

impl Problem {
    pub(in crate::gpu) fn new(sketch: &Sketch) -> Self {
        let Sketch { requirement, sizes, ref steps, repeats, seed, .. } = *sketch;
        let mut random = fastrand::Rng::with_seed(seed);
        let mut batches = batches(steps, sizes.rows, &mut random);
        let image_width =
            if requirement.kernel == Kernel::Splice { SPLICED_PLANES * sketch.columns() } else { 0 };
        batches.iter_mut().for_each(|batch| add_images(batch, image_width, &mut random));
        let Subject { graph, weights, inputs, outputs, work } =
            Subject::new(sketch, &batches[batches.len() - 1]);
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
        let capacity = Capacity {
            tokens,
            outputs: tokens,
            context: steps.iter().flatten().sum(),
            pages,
            cache,
            image_width,
        };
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
            numbers: sketch.inputs,
            seed,
        }
    }

    /// Each step, with the vectors of each input.
    pub(in crate::gpu) fn steps(&self) -> impl Iterator<Item = (&Batch, Vec<(Value, Vec<f32>)>)> {
        let mut random = fastrand::Rng::with_seed(self.seed);
        self.batches.iter().map(move |batch| (batch, self.fill(batch, || self.numbers.draw(&mut random))))
    }

    /// The first step again, with a NaN in each input.
    pub(in crate::gpu) fn step_with_nan(&self) -> (&Batch, Vec<(Value, Vec<f32>)>) {
        let mut inputs = self.fill(&self.batches[0], || 1.0);
        inputs.iter_mut().for_each(|(input, values)| values[self.graph.shape(*input).width / 2] = f32::NAN);
        (&self.batches[0], inputs)
    }

    fn fill(&self, batch: &Batch, mut draw: impl FnMut() -> f32) -> Vec<(Value, Vec<f32>)> {
        let filled = self.inputs.iter().map(|&input| {
            let Shape { width, scope } = self.graph.shape(input);
            (input, (0..scope.count_in(batch) * width).map(|_| draw()).collect())
        });
        filled.collect()
    }

    /// Whether a step fails as it must when an input is not a number. A compiler may optimise that check away.
    pub(super) async fn refuses_nan(&self, backend: &mut impl Backend) -> Result<bool, Fault> {
        let (batch, inputs) = self.step_with_nan();
        inputs.iter().try_for_each(|(input, values)| backend.write(*input, values))?;
        match backend.step(batch, 0, &[]).await {
            Err(fault) if fault.kind == FaultKind::NonFinite => Ok(true),
            stepped => stepped.map(|_| false),
        }
    }

    /// Runs every step on the same seeded inputs, and gives all the numbers that came out.
    pub(super) async fn solve(&self, backend: &mut impl Backend) -> Result<Vec<f32>, Fault> {
        let mut results = Vec::new();
        for (batch, inputs) in self.steps() {
            inputs.iter().try_for_each(|(input, values)| backend.write(*input, values))?;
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

/// Every other stretch of positions is a tile, whose tokens see each other, have axes, and get vectors of this `width`.
fn add_images(batch: &mut Batch, width: usize, random: &mut fastrand::Rng) {
    const STRETCH: u32 = 23;
    for (at, token) in
        (0..).zip(&mut batch.tokens).filter(|(_, token)| (token.position / STRETCH).is_multiple_of(2))
    {
        let later = (token.position + 1).next_multiple_of(STRETCH).min(token.length) - token.position - 1;
        token.ahead = [later, later.min(5)];
        token.axes = [token.position / 2, token.position / 5, token.position % 5];
        if width > 0 {
            batch
                .images
                .push(ImageVector { token: at, values: (0..width).map(|_| random.f32() - 0.5).collect() });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::Format;
    use crate::gpu::Requirement;

    #[test]
    fn a_race_fits_in_the_room_that_a_device_has() {
        for (kernel, is_software) in
            [(Kernel::MatVec, false), (Kernel::MatVec, true), (Kernel::MatMul, false)]
        {
            for (format, room) in [(Format::F16, 20 << 20), (Format::Q4K, 20 << 20), (Format::Q4K, 100 << 20)]
            {
                let problem = Problem::new(&Sketch::to_time(
                    Requirement::weights(kernel, format),
                    None,
                    is_software,
                    room,
                ));
                let bytes: u64 = crate::gpu::footprint(&problem.graph, problem.capacity).iter().sum();
                assert!(2 * bytes <= room, "{kernel:?} {format:?}: {bytes}");
            }
        }
    }
}
