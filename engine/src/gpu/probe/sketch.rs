//! All that a seeded problem follows from, and how one is chosen to check, to time or to stress a kernel.

use std::fmt;

use keel_shaders::Kernel;

use super::sizes::Sizes;
use crate::gpu::requirements::{Detail, Requirement};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Sketch {
    pub requirement: Requirement,
    pub sizes: Sizes,
    /// How many tokens each sequence adds in each step.
    pub steps: Vec<Vec<usize>>,
    pub inputs: Inputs,
    /// How many copies of its matrix a product goes through in turn.
    pub copies: usize,
    /// For a timing: how often to run the kernel's commonest form, instead of each form once.
    pub repeats: Option<usize>,
    pub seed: u64,
}

/// What kind of numbers go in. All stay within the range of f16.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Inputs {
    Plain,
    Huge,
    Tiny,
    /// A few are huge, as in a real model's residual.
    Outliers,
    /// Nearly all are zero.
    Sparse,
}

impl Inputs {
    pub(super) fn draw(self, random: &mut fastrand::Rng) -> f32 {
        // Few distinct values, so that the largest is tied. None is half of another, or a Q8 cache could round it either way.
        let value = f32::from(random.i8(..) | 1) / 41.0;
        match self {
            Self::Huge => value * 2000.0,
            Self::Tiny => value * 1e-12,
            Self::Outliers if random.u8(..100) == 0 => value * 1000.0,
            Self::Sparse if random.u8(..50) > 0 => 0.0,
            _ => value,
        }
    }
}

impl Sketch {
    /// Odd sizes that overhang every tile, and ragged steps that cross pages and spans.
    pub(crate) fn to_check(requirement: Requirement, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut length = |range| random.usize(range);
        // Over 1,024 columns take a second, ragged turn of the widest loop.
        let is_long = seed.is_multiple_of(2) && requirement.kernel != Kernel::MatMul;
        let rows = length(66..90) / if requirement.has_experts() { 2 } else { 1 };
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
        let sizes = Sizes::new(rows, columns);
        Self { requirement, sizes, steps, inputs: Inputs::Plain, copies: 1, repeats: None, seed }
    }

    /// Sizes on and beside the borders of tiles, pages and spans, with any kind of input.
    pub(crate) fn to_stress(requirement: Requirement, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut edge =
            |most: usize| ((1usize << random.u32(0..=most.ilog2())) + random.usize(0..3) - 1).max(1);
        let most_tokens = match requirement.kernel {
            Kernel::MatVec => 8,
            Kernel::MatFew => 64,
            _ => 256,
        };
        let experts = 1 + edge(if requirement.detail == Detail::None { 256 } else { 16 });
        let sizes = Sizes {
            kv_heads: edge(2),
            experts,
            used_experts: edge(8).min(experts),
            ..Sizes::new(edge(256), edge(if requirement.has_experts() { 256 } else { 4096 }))
        };
        let mut steps = vec![vec![edge(most_tokens), edge(4), 0], vec![edge(2), 0, edge(8)]];
        steps.truncate(if requirement.kernel == Kernel::Pool { 1 } else { 2 });
        let kinds = [Inputs::Plain, Inputs::Huge, Inputs::Tiny, Inputs::Outliers, Inputs::Sparse];
        Self { sizes, steps, inputs: kinds[random.usize(..kinds.len())], ..Self::to_check(requirement, seed) }
    }

    /// Enough work that a submission's own cost hardly counts, at the `given` sizes or else at some like a model's. Those
    /// take no more than half of `room`, since a race loads two such problems.
    pub(crate) fn to_time(
        requirement: Requirement,
        given: Option<Sizes>,
        is_software: bool,
        room: u64,
    ) -> Self {
        const MAX_COPIES: usize = 256;
        // As much for the weights, and again for the activations.
        let max_bytes = usize::try_from(room / 4).unwrap_or(usize::MAX);
        let (sizes, prompt) = typical(requirement, is_software, max_bytes);
        let sizes = given.unwrap_or(sizes);
        // Decode finds no weights in a cache, so its kernel goes through more than most caches hold.
        let streamed = match is_streamed(requirement) {
            true if is_software => 48 << 20,
            true => 128 << 20,
            false => 0,
        };
        let matrix_bytes = requirement.format().bytes_for(sizes.rows * sizes.columns);
        let copies = (max_bytes.min(streamed) / matrix_bytes).clamp(1, MAX_COPIES);
        let repeats = if is_software { 1 } else { 4 };
        let (steps, repeats) = match requirement.kernel {
            Kernel::MatVec => (vec![vec![1]], copies.max(8) * repeats),
            Kernel::MatFew => (vec![vec![if is_software { 4 } else { 6 }]], 4 * repeats),
            Kernel::MatMul if !is_software => (vec![vec![prompt]], 2),
            Kernel::Flash if !is_software => (vec![vec![prompt]; 2], 2),
            Kernel::Attention => (vec![vec![2 * prompt], vec![1]], 4 * repeats),
            // Every token has room for logits.
            Kernel::Pick if given.is_some() => (vec![vec![1]], repeats),
            _ => (vec![vec![prompt]], repeats),
        };
        Self { requirement, sizes, steps, inputs: Inputs::Plain, copies, repeats: Some(repeats), seed: 0 }
    }

    /// Each is smaller in one way, the boldest first.
    pub(crate) fn smaller(&self) -> Vec<Self> {
        let mut smaller = vec![Self { copies: 1, repeats: self.repeats.map(|_| 1), ..self.clone() }];
        let mut with_steps = |change: &dyn Fn(&mut Vec<Vec<usize>>)| {
            let mut steps = self.steps.clone();
            change(&mut steps);
            steps.retain(|step| step.iter().any(|tokens| *tokens > 0));
            smaller.extend((!steps.is_empty()).then(|| Self { steps, ..self.clone() }));
        };
        (0..self.steps.len()).for_each(|step| with_steps(&|steps| steps[step].fill(0)));
        for sequence in 0..self.steps[0].len() {
            with_steps(&|steps| steps.iter_mut().for_each(|step| step[sequence] = 0));
        }
        for (step, counts) in self.steps.iter().enumerate() {
            for (sequence, parts) in (0..counts.len()).flat_map(|sequence| [(sequence, 8), (sequence, 2)]) {
                with_steps(&|steps| steps[step][sequence] = counts[sequence].div_ceil(parts));
            }
        }
        let sizes = self.sizes;
        let halved = [
            Sizes { rows: (sizes.rows / 2).max(Sizes::LEAST), ..sizes },
            Sizes { columns: (sizes.columns / 2).max(Sizes::LEAST), ..sizes },
            Sizes { kv_heads: sizes.kv_heads.div_ceil(2), shares: 1, ..sizes },
        ];
        smaller.extend(halved.map(|sizes| Self { sizes, ..self.clone() }));
        smaller.retain(|other| other != self);
        smaller.dedup();
        smaller
    }

    /// A row is whole blocks.
    pub(super) fn columns(&self) -> usize {
        self.sizes.columns.next_multiple_of(self.requirement.format().spec().block_weights)
    }
}

fn is_streamed(requirement: Requirement) -> bool {
    requirement.kernel == Kernel::MatVec && !requirement.has_experts()
}

/// Sizes with enough workgroups to fill a large card, and the tokens of a prompt.
fn typical(requirement: Requirement, is_software: bool, max_bytes: usize) -> (Sizes, usize) {
    const MIN_ROWS: usize = 256;
    let (side, prompt) = if is_software { (1024, 32) } else { (4096, 256) };
    let (mut rows, columns, mut prompt) = match requirement.kernel {
        // A software adapter's variants differ most on short rows, which its CPU does not fetch ahead.
        _ if is_streamed(requirement) && is_software => (4096, 768, prompt),
        // Its last tile of tokens is ragged.
        Kernel::MatMul if !is_software => (2 * side, side / 2, 496usize),
        _ => (side, side, prompt),
    };
    let format = requirement.format();
    while rows > MIN_ROWS && 2 * format.bytes_for(rows * columns) > max_bytes {
        rows /= 2;
    }
    while requirement.kernel == Kernel::MatMul && prompt > 32 && 8 * prompt * (rows + columns) > max_bytes {
        prompt = (prompt / 2).next_multiple_of(16);
    }
    let plain = Sizes::new(rows, columns);
    let sizes = match (requirement.kernel, requirement.detail) {
        // About a 7B model's width, if the device can spare the 32 MiB that takes.
        (Kernel::Flash, Detail::Heads { size, together, .. }) if !is_software && max_bytes >= 32 << 20 => {
            Sizes { kv_heads: (side / (size * together)).clamp(2, 32), ..plain }
        }
        // Each expert gets about as few tokens as in a model.
        (Kernel::MatMul, _) if requirement.has_experts() => Sizes { experts: 32, rows: rows / 16, ..plain },
        _ if requirement.has_experts() => Sizes { rows: rows / 2, ..plain },
        _ => plain,
    };
    (sizes, prompt)
}

impl fmt::Display for Sketch {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Sizes { rows, kv_heads, experts, used_experts, .. } = self.sizes;
        match self.requirement.detail {
            Detail::Heads { .. } => write!(out, "{kv_heads} KV head(s)"),
            Detail::Weights { .. } => write!(out, "matrices of up to {rows} x {}", self.columns()),
            Detail::None => write!(out, "a width of {}", self.columns()),
        }?;
        if self.requirement.has_experts() {
            write!(out, ", {used_experts} of {experts} experts")?;
        }
        let inputs = format!("{:?}", self.inputs).to_lowercase();
        write!(out, "; {inputs} inputs; tokens of each sequence in each step: {:?}", self.steps)
    }
}
