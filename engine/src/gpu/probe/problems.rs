//! Small seeded graphs, each made to exercise one kernel.

use std::sync::Arc;

use keel_shaders::Kernel;
use keel_shaders::layout::PAGE_TOKENS;

use crate::format::{Format, Matrix};
use crate::gpu::{Detail, Need};
use crate::graph::{
    Backend, Batch, Builder, Capacity, Fault, Graph, Heads, Pairing, Rotary, Scope, Shape, Value,
};

pub(super) struct Problem {
    pub graph: Arc<Graph>,
    pub capacity: Capacity,
    /// Steps to run in turn.
    pub batches: Vec<Batch>,
    /// How many times a step runs the kernel, and the work of one run in the last step.
    pub repeats: usize,
    pub work: f64,
    input: Option<Value>,
    output: Option<Value>,
    seed: u64,
}

struct Sizes {
    rows: usize,
    columns: usize,
    /// For each step, how many tokens each sequence adds.
    steps: Vec<Vec<usize>>,
    repeats: usize,
}

impl Problem {
    /// Odd sizes that overhang every tile, and ragged steps that cross pages.
    pub(super) fn to_check(need: Need, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let block = if let Detail::Weights(format) = need.detail { format.spec().block_weights } else { 1 };
        // Over 1,024 columns give work to every lane that splits a row.
        let columns = if seed.is_multiple_of(2) { random.usize(1030..1400) } else { random.usize(1..300) };
        let mut length = |range| random.usize(range);
        let mut steps =
            vec![vec![length(66..80), length(1..4), 0], vec![1, length(2..6), length(1..3)], vec![1, 0, 0]];
        if need.kernel == Kernel::MatVec {
            steps.remove(0);
        }
        Self::new(
            need,
            Sizes { rows: length(130..170), columns: columns.next_multiple_of(block), steps, repeats: 1 },
            seed,
        )
    }

    /// Sizes like a model's, and large enough that a submission's own cost hardly counts.
    pub(super) fn to_time(need: Need, is_software: bool) -> Self {
        let (side, prompt, repeats) = if is_software { (1024, 32, 1) } else { (4096, 256, 4) };
        let (steps, repeats) = match need.kernel {
            Kernel::MatVec => (vec![vec![1]], 8 * repeats),
            _ => (vec![vec![prompt]], repeats),
        };
        Self::new(need, Sizes { rows: side, columns: side, steps, repeats }, 0)
    }

    fn new(need: Need, sizes: Sizes, seed: u64) -> Self {
        let Sizes { rows, columns, repeats, .. } = sizes;
        let mut random = fastrand::Rng::with_seed(seed);
        let batches = batches(&sizes.steps, rows, &mut random);
        let last = &batches[batches.len() - 1];
        let mut graph = Builder::default();
        let mut input = |width, scope| Some(graph.input(Shape { width, scope }));

        let (format, heads, wide_cache) = match need.detail {
            Detail::Weights(format) => (format, None, false),
            Detail::Heads { size, together, wide } => {
                (Format::F32, Some(Heads { query: 2 * together, kv: 2, size }), wide)
            }
            Detail::None => (Format::F32, None, false),
        };
        let input = match (need.kernel, heads) {
            (_, Some(heads)) => input((heads.query + 2 * heads.kv) * heads.size, Scope::Tokens),
            (Kernel::Receipt | Kernel::Checksum | Kernel::Embed, _) => None,
            (Kernel::Gated, _) => input(2 * columns, Scope::Tokens),
            (Kernel::Argmax, _) => input(columns, Scope::Outputs),
            _ => input(columns, Scope::Tokens),
        };
        let mut matrix = |rows| Matrix::random(format, rows, columns, &mut random);
        let (mut output, mut work) = (None, (last.tokens.len() * columns) as f64);
        match (need.kernel, input, heads) {
            (Kernel::Receipt, ..) => {}
            // Loading uploads the table, which is all that the checksum needs.
            (Kernel::Checksum, ..) => {
                let table = graph.input(Shape { width: columns, scope: Scope::Tokens });
                graph.rms_norm(table, matrix(1).decoded().into(), 1.0);
            }
            (_, None, _) => {
                let table = matrix(rows);
                (0..repeats).for_each(|_| output = Some(graph.embed(table.clone())));
            }
            (Kernel::MatVec | Kernel::MatMul, Some(input), _) => {
                let sum = graph.linear(input, [matrix(rows / 3), matrix(rows - rows / 3)]);
                let added = matrix(rows);
                // A check runs the adding form once; a timing makes up its number of runs with it.
                (0..(repeats - 1).max(usize::from(batches.len() > 1)))
                    .for_each(|_| graph.add_linear(sum, input, added.clone()));
                (output, work) = (Some(sum), work * rows as f64);
            }
            (_, Some(input), Some(heads)) => {
                let rotary = rotary(heads.size, seed);
                (0..repeats).for_each(|_| {
                    output = Some(graph.attention(input, heads, &rotary, (heads.size as f32).powf(-0.5)))
                });
                let positions: f64 = last.tokens.iter().map(|token| f64::from(token.position) + 1.0).sum();
                work = 2.0 * positions * (heads.query * heads.size) as f64;
            }
            (kernel, Some(input), None) => (0..repeats).for_each(|_| match kernel {
                Kernel::RmsNorm => output = Some(graph.rms_norm(input, matrix(1).decoded().into(), 0.01)),
                Kernel::Gated => output = Some(graph.gated(input)),
                Kernel::Select => output = Some(graph.select_outputs(input)),
                _ => graph.predict(input),
            }),
        }

        let tokens = batches.iter().map(|batch| batch.tokens.len()).max().unwrap_or(1);
        let pages = batches.iter().flat_map(|batch| &batch.pages).max().map_or(1, |&page| page as usize + 1);
        let capacity = Capacity { tokens, sequences: sizes.steps[0].len(), pages, wide_cache };
        Self { graph: Arc::new(graph.finish()), capacity, batches, repeats, work, input, output, seed }
    }

    /// Runs every step on the same seeded inputs, and gives all the numbers that came out.
    pub(super) fn solve(&self, backend: &mut dyn Backend) -> Result<Vec<f32>, Fault> {
        let (mut random, mut results) = (fastrand::Rng::with_seed(self.seed), Vec::new());
        for batch in &self.batches {
            if let Some(input) = self.input {
                let Shape { width, scope } = self.graph.shape(input);
                // Few distinct values, so that the largest is tied.
                let values = (0..batch.count(scope) * width).map(|_| f32::from(random.i8(..)) / 41.0);
                backend.write(input, &values.collect::<Vec<_>>())?;
            }
            for prediction in backend.step(batch)? {
                results.push(prediction.best as f32);
                results.extend(prediction.logits);
            }
            if let Some(output) = self.output {
                results.extend(backend.read(output, batch.count(self.graph.shape(output).scope))?);
            }
        }
        Ok(results)
    }
}

fn batches(steps: &[Vec<usize>], vocabulary: usize, random: &mut fastrand::Rng) -> Vec<Batch> {
    let sequences = steps[0].len();
    let pages_each = steps.iter().flatten().sum::<usize>().div_ceil(PAGE_TOKENS);
    let mut pages: Vec<u32> = (0..(sequences * pages_each) as u32).collect();
    random.shuffle(&mut pages);
    let mut lengths = vec![0; sequences];
    let batch = |step: &Vec<usize>| {
        let mut batch = Batch::default();
        for (sequence, &count) in step.iter().enumerate().filter(|(_, count)| **count > 0) {
            let ids: Vec<u32> = (0..count).map(|_| random.u32(..vocabulary as u32)).collect();
            batch.push_run(&ids, lengths[sequence], &pages[sequence * pages_each..]);
            batch.push_output(sequence != 1);
            lengths[sequence] += count;
        }
        batch
    };
    steps.iter().map(batch).collect()
}

/// Seeds take turns at each pairing, and at leaving part of a head unturned.
fn rotary(head_size: usize, seed: u64) -> Rotary {
    let pairs = if seed % 4 < 2 { head_size / 2 } else { head_size.div_ceil(4) };
    let frequencies = (0..pairs).map(|pair| 1000f64.powf(-(pair as f64) / pairs as f64)).collect();
    Rotary {
        frequencies,
        pairing: if seed.is_multiple_of(2) { Pairing::Neighbours } else { Pairing::Halves },
    }
}
