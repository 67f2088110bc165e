//! A text and a model's distribution at each of its scored positions, as `llama-perplexity --kl-divergence-base` saves them.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::Path;

use tempfile::NamedTempFile;

use crate::error::{Error, Result};

const MAGIC: &[u8; 8] = b"_logits_";
/// A row holds log-probabilities down to this far below its largest, in 16 bits each.
pub(super) const DEPTH: f32 = 16.0;

#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub context: usize,
    pub vocabulary: usize,
    pub chunks: usize,
}

impl Shape {
    /// The first half of a chunk is only context.
    pub(super) fn first_scored(self) -> usize {
        self.context / 2
    }

    fn row_bytes(self) -> usize {
        2 * size_of::<f32>() + self.vocabulary.next_multiple_of(2) * size_of::<u16>()
    }

    fn file_bytes(self) -> u128 {
        let rows = (self.context - 1 - self.first_scored()) as u128;
        let chunk = self.context as u128 * 4 + rows * self.row_bytes() as u128;
        (MAGIC.len() + 3 * size_of::<u32>()) as u128 + self.chunks as u128 * chunk
    }
}

pub(super) struct Reader<'a> {
    path: &'a Path,
    file: BufReader<File>,
    pub shape: Shape,
    pub tokens: Vec<u32>,
}

impl<'a> Reader<'a> {
    pub(super) fn open(path: &'a Path) -> Result<Self> {
        let failed = |cause: io::Error| unreadable(path, cause);
        let mut file = BufReader::new(File::open(path).map_err(failed)?);
        let length = file.get_ref().metadata().map_err(failed)?.len();
        let mut head = [[0; 4]; 5];
        if file.read_exact(head.as_flattened_mut()).is_err() || !head.as_flattened().starts_with(MAGIC) {
            return Err(unreadable(path, "it is not a file of logits"));
        }
        let [_, _, context, vocabulary, chunks] = head.map(|word| u32::from_le_bytes(word) as usize);
        let shape = Shape { context, vocabulary, chunks };
        if context < 3 || chunks == 0 || shape.file_bytes() != length.into() {
            return Err(unreadable(path, "it is cut short or damaged"));
        }
        let mut tokens = vec![[0; 4]; context * chunks];
        file.read_exact(tokens.as_flattened_mut()).map_err(failed)?;
        Ok(Self { path, file, shape, tokens: tokens.into_iter().map(u32::from_le_bytes).collect() })
    }

    /// The log-probabilities at the next position.
    pub(super) fn row(&mut self) -> Result<Vec<f32>> {
        let mut bytes = vec![0; self.shape.row_bytes()];
        self.file.read_exact(&mut bytes).map_err(|cause| unreadable(self.path, cause))?;
        let [scale, least] = [0, 1].map(|index| f32::from_le_bytes(bytes.as_chunks().0[index]));
        if !(0.0..1.0).contains(&scale) || !(-100.0..0.0).contains(&least) {
            return Err(unreadable(self.path, "it is damaged"));
        }
        let codes = bytes[8..].as_chunks().0.iter().take(self.shape.vocabulary);
        Ok(codes.map(|code| least + scale * f32::from(u16::from_le_bytes(*code))).collect())
    }
}

fn unreadable(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::Invalid(format!(
        "cannot read the reference {}: {cause}; make one with --save-reference",
        path.display()
    ))
}

/// The file gets its name only once it is whole.
pub(super) struct Writer<'a> {
    path: &'a Path,
    file: BufWriter<NamedTempFile>,
    shape: Shape,
}

impl<'a> Writer<'a> {
    pub(super) fn create(path: &'a Path, shape: Shape, tokens: &[u32]) -> Result<Self> {
        let file =
            tempfile::Builder::new().make_in(path.parent().unwrap_or(path), |path| File::create_new(path));
        let file = BufWriter::new(file.map_err(|error| Error::unwritable(path, &error))?);
        let mut writer = Self { path, file, shape };
        let words = [shape.context, shape.vocabulary, shape.chunks].map(|count| count as u32);
        writer.write(
            MAGIC.iter().copied().chain(words.iter().chain(tokens).flat_map(|word| word.to_le_bytes())),
        )?;
        Ok(writer)
    }

    pub(super) fn row(&mut self, logprobs: &[f32]) -> Result<()> {
        let most = logprobs.iter().copied().fold(f32::MIN, f32::max);
        let least = logprobs.iter().copied().fold(most, f32::min).max(most - DEPTH);
        let scale = (most - least) / f32::from(u16::MAX);
        let codes =
            logprobs.iter().flat_map(|logprob| (((logprob - least) / scale).round() as u16).to_le_bytes());
        let bytes = [scale, least].into_iter().flat_map(f32::to_le_bytes).chain(codes).chain([0; 2]);
        self.write(bytes.take(self.shape.row_bytes()))
    }

    fn write(&mut self, bytes: impl Iterator<Item = u8>) -> Result<()> {
        self.file.write_all(&Vec::from_iter(bytes)).map_err(|error| Error::unwritable(self.path, &error))
    }

    pub(super) fn finish(self) -> Result<()> {
        let file = self.file.into_inner().map_err(|error| Error::unwritable(self.path, error.error()))?;
        file.persist(self.path).map(drop).map_err(|error| Error::unwritable(self.path, &error.error))
    }
}
