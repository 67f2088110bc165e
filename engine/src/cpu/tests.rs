//! A token's logits have the same bits in whatever steps it is computed.

use std::sync::Arc;

use fastrand::Rng;
use keel_core::{Batch, PerGroup, Readback};
use keel_shaders::CacheFormat;
use keel_shaders::layout::PAGE_TOKENS;

use super::{Cpu, CpuPrecision};
use crate::arch::{self, Network};
use crate::format::{Checkpoint, Source};
use crate::graph::{Backend, Capacity, Fusion};
use crate::testing::fixture;

/// They fall on both sides of each change of method, and of a task of attention.
const CHUNKS: [usize; 10] = [1, 1, 1, 2, 3, 5, 9, 13, 17, 70];

struct Case {
    network: Network,
    precision: CpuPrecision,
    cache: CacheFormat,
    sequences: Vec<Vec<u32>>,
}

impl Case {
    /// [sequence][position][token]. `chunk` says how many tokens a sequence has in the next step, and how many wrong
    /// ones follow them as a draft.
    fn logits(&self, threads: usize, mut chunk: impl FnMut() -> [usize; 2]) -> Vec<Vec<Vec<u32>>> {
        let each = self.sequences.iter().map(|ids| ids.len() / PAGE_TOKENS + 2).max().unwrap();
        let pages = PerGroup::from_fn(|_| each * self.sequences.len());
        let capacity =
            Capacity { tokens: 1024, outputs: 1024, context: 1024, pages, cache: self.cache, image_width: 0 };
        let graph = Arc::new(self.network.graph.whole(Fusion::On));
        let mut cpu = Cpu::new(graph, &self.network.weights, capacity, self.precision).unwrap();
        cpu.threads = Arc::new(super::team::Team(Some(
            rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap(),
        )));
        // Only the scheduler can take a wrong token out of a recurrent state.
        let takes_drafts = !self.network.graph.traits(1).caches.has_state;

        let mut logits = vec![Vec::new(); self.sequences.len()];
        while logits.iter().zip(&self.sequences).any(|(done, ids)| done.len() < ids.len()) {
            let mut batch = Batch::default();
            let mut owners = Vec::new();
            for (index, ids) in self.sequences.iter().enumerate() {
                let start = logits[index].len();
                let [count, wrong] = chunk();
                let mut run = ids[start..ids.len().min(start + count)].to_vec();
                if run.is_empty() {
                    continue;
                }
                owners.extend(run.iter().map(|_| Some(index)));
                run.extend(std::iter::repeat_n(7, if takes_drafts { wrong } else { 0 }));
                owners.resize(batch.tokens.len() + run.len(), None);
                let table: Vec<_> =
                    (0..each).map(|page| PerGroup::from_fn(|_| (index * each + page) as u32)).collect();
                batch.push_run(&run, start, &table);
                batch.push_outputs(run.len(), Readback::Logits);
            }
            if owners.is_empty() {
                continue;
            }
            pollster::block_on(cpu.submit(&batch, 0, &[])).unwrap();
            let predictions = pollster::block_on(cpu.collect()).unwrap().predictions;
            for (owner, prediction) in owners.into_iter().zip(predictions) {
                if let Some(owner) = owner {
                    logits[owner].push(prediction.logits.into_iter().map(f32::to_bits).collect());
                }
            }
        }
        logits
    }
}

#[test]
fn logits_have_the_same_bits_in_any_steps_on_any_threads() {
    let mut random = Rng::with_seed(1);
    // The long ones pass a span of attention, with and without a window.
    let cases = [
        ("llama.gguf", CpuPrecision::Int16, CacheFormat::F16, 600),
        ("architectures/gemma2.gguf", CpuPrecision::Int16, CacheFormat::Q8, 600),
        ("architectures/qwen3_moe.gguf", CpuPrecision::Int16, CacheFormat::F16, 80),
        ("architectures/qwen3_5_text.gguf", CpuPrecision::Int16, CacheFormat::F16, 150),
        ("architectures/granitemoehybrid.gguf", CpuPrecision::Int16, CacheFormat::F16, 80),
        ("architectures/gpt_oss.gguf", CpuPrecision::Int16, CacheFormat::F16, 80),
        ("architectures/lfm2.gguf", CpuPrecision::Int16, CacheFormat::F32, 80),
        ("architectures/formats.gguf", CpuPrecision::Int16, CacheFormat::F16, 40),
        ("architectures/formats.gguf", CpuPrecision::Int8, CacheFormat::F16, 40),
        ("mixed.gguf", CpuPrecision::F32, CacheFormat::F16, 40),
    ];
    for (name, precision, cache, longest) in cases {
        let network = arch::build(&Checkpoint::open(&Source::from(fixture(name)).0).unwrap()).unwrap();
        let vocabulary = network.settings.vocabulary as u32;
        let sequences =
            [longest, 30, 9].map(|length| (0..length).map(|_| random.u32(..vocabulary)).collect());
        let case = Case { network, precision, cache, sequences: sequences.into() };
        let expected = case.logits(1, || [128, 0]);
        for threads in [2, 3] {
            let found = case.logits(threads, || {
                let count = if random.u8(..4) == 0 { 0 } else { CHUNKS[random.usize(..CHUNKS.len())] };
                [count, random.usize(..8).saturating_sub(4)]
            });
            for (found, expected) in found.iter().zip(&expected) {
                let first = found.iter().zip(expected).position(|(found, expected)| found != expected);
                assert_eq!(first, None, "{name} at {precision:?} differs from this position on");
            }
        }
    }
}
