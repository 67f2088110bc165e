//! Seeded damage to real headers. Nothing may panic, or allocate more than the file's size warrants.
//!
//! `KEEL_FUZZ_ROUNDS` lengthens the run, and `KEEL_FUZZ_SEED` varies it.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;

use super::Gguf;
use crate::format::{Bytes, Checkpoint};
use crate::testing::fixture;
use crate::tokenizer::{Tokenizer, Vocabulary};

/// An entry of a dozen bytes in a file becomes a few hundred in maps and tables.
const BYTES_PER_BYTE: u64 = 40;
const READER_OVERHEAD: u64 = 8 << 10;
/// Compiled patterns, and the report of a model that claims a thousand layers and has none of them.
const MODEL_OVERHEAD: u64 = 16 << 20;

struct Sample {
    file: Vec<u8>,
    header: usize,
    /// Just past each key and each tensor's name, where types, counts, shapes and offsets are.
    fields: Vec<usize>,
}

impl Sample {
    fn new(name: &str) -> Self {
        let file = Bytes::map(&fixture(name)).unwrap();
        let Gguf { keys, tensors } = Gguf::parse(&file).unwrap();
        let first = tensors.values().map(|tensor| tensor.data.as_ptr().addr()).min().unwrap();
        let past = |name: &String| {
            let spelled = [&(name.len() as u64).to_le_bytes(), name.as_bytes()].concat();
            file.windows(spelled.len()).position(|window| window == spelled).unwrap() + spelled.len()
        };
        let fields = keys.keys().chain(tensors.keys()).map(past).chain([0]).collect();
        Self { file: file.to_vec(), header: first - file.as_ptr().addr(), fields }
    }

    fn place(&self, random: &mut Rng) -> usize {
        match random.u8(..4) {
            0 => random.usize(..self.header),
            1 => random.choice(&self.fields).unwrap() + 4 * random.usize(..8),
            _ => random.choice(&self.fields).unwrap() + 4 * random.usize(..2),
        }
    }

    fn damaged(&self, random: &mut Rng) -> Vec<u8> {
        let mut file = self.file.clone();
        for _ in 0..random.usize(1..4) {
            let at = self.place(random);
            let other = self.place(random);
            let length = random.usize(1..64);
            let edge = (1u64 << random.u32(..64)).wrapping_add_signed(random.i64(-1..=1));
            let float = *random.choice(&[f32::NAN, f32::INFINITY, -1.0, 1e-45, 3e38]).unwrap();
            let (replaced, new): (usize, Vec<u8>) = match random.u8(..12) {
                0..3 => (4, random.u32(..42).to_le_bytes().into()),
                3..5 => (4, edge.to_le_bytes()[..4].into()),
                5 => (8, edge.to_le_bytes().into()),
                6 => (4, float.to_le_bytes().into()),
                7..9 => (1, vec![random.u8(..)]),
                9 => (length * usize::from(random.bool()), self.file[other..other + length].into()),
                10 => (length, Vec::new()),
                _ => (file.len(), Vec::new()),
            };
            let within = |range: Range<usize>| range.start.min(file.len())..range.end.min(file.len());
            file.splice(within(at..at + replaced), new);
        }
        file
    }
}

fn measured<T>(max_bytes: u64, work: impl FnOnce() -> T) -> T {
    let mut result = None;
    let peak = allocation_counter::measure(|| result = Some(work())).bytes_max;
    assert!(peak <= max_bytes, "{peak} bytes were allocated, and {max_bytes} are warranted");
    result.unwrap()
}

/// How many of the reader, the tokenizer and the architecture take the file.
fn stages_passed(file: &Bytes, header: usize) -> usize {
    let warranted = BYTES_PER_BYTE * header.min(file.len()) as u64;
    let surveyed =
        measured(warranted + READER_OVERHEAD, || Gguf::survey(file, crate::format::headers::Extent::Whole));
    let Ok(checkpoint) = surveyed.and_then(|(gguf, _)| Checkpoint::from_gguf(gguf)) else { return 0 };
    measured(warranted + MODEL_OVERHEAD, || {
        let tokenizer = Vocabulary::read(&checkpoint).and_then(Tokenizer::new);
        let text = tokenizer.map(|tokenizer| tokenizer.decode(&tokenizer.encode("The 港 <s>", true)));
        1 + usize::from(text.is_ok()) + usize::from(crate::arch::build(&checkpoint).is_ok())
    })
}

#[test]
fn no_damage_to_a_header_panics_or_allocates_wildly() {
    let setting = |name, default: u64| std::env::var(name).map_or(default, |value| value.parse().unwrap());
    let rounds = setting("KEEL_FUZZ_ROUNDS", 3000);
    let first = setting("KEEL_FUZZ_SEED", 0) << 32;
    let samples = ["llama.gguf", "mixed.gguf"].map(Sample::new);
    let mut reached = [0; 4];
    for seed in first..first + rounds {
        let sample = &samples[seed as usize % samples.len()];
        let file = sample.damaged(&mut Rng::with_seed(seed)).into();
        let passed = catch_unwind(AssertUnwindSafe(|| stages_passed(&file, sample.header)));
        reached[passed.unwrap_or_else(|_| panic!("with the seed {seed}"))] += 1;
    }
    println!("files by the number of stages that took them: {reached:?}");
    assert!([0, 2, 3].iter().all(|&stages| reached[stages] > rounds / 100), "the damage misses a stage");
}

#[test]
fn a_header_of_the_smallest_entries_costs_no_more() {
    const COUNT: u32 = 20_000;
    // A key with a one-byte value, and a tensor with no dimensions.
    for (counts, rest) in [([0, COUNT], &[0; 5][..]), ([COUNT, 0], &[0; 16])] {
        let mut file = b"GGUF\x03\0\0\0".to_vec();
        file.extend(counts.into_iter().flat_map(|count| u64::from(count).to_le_bytes()));
        for name in 0..COUNT {
            super::value::put_string(&mut file, format!("{name:x}").as_bytes());
            file.extend(rest);
        }
        assert_eq!(stages_passed(&file.into(), usize::MAX), 0);
    }
}
