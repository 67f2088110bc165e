//! Writes a model as one GGUF file: mended, and quantised if asked.

mod contents;
mod encode;
mod fit;
mod mix;

#[cfg(test)]
mod tests;

use std::io;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

pub(crate) use contents::Contents;
pub use mix::Quantization;
pub(crate) use mix::plan;
use rayon::prelude::*;

use crate::error::{Error, Problem, ProblemKind, Result, quoted};
use crate::format::gguf::{Planned, Writer};
use crate::format::{Format, Location, Original, Source, Watch, pieces};

/// Weights converted between reports of progress. It bounds the memory used, too.
const STEP_WEIGHTS: usize = 4 << 20;

/// A model that has been checked, and can be written as a GGUF file that llama.cpp and Ollama load too.
pub struct Conversion {
    location: Location,
    watch: Arc<Watch>,
    contents: Contents,
    repairs: Vec<String>,
    may_replace: bool,
    sees: bool,
}

/// How far a [`Conversion`] has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Written<'a> {
    /// The tensor that is being written.
    pub tensor: &'a str,
    /// Bytes of weights written so far.
    pub completed: u64,
    /// Bytes of weights in all.
    pub total: u64,
}

impl Conversion {
    /// Checks a GGUF file or a safetensors folder as [`Inspection`](crate::Inspection) does.
    pub fn new(source: impl Into<Source>) -> Result<Self> {
        let location = source.into().0;
        Watch::during(&location, |watch| {
            watch.keep_history();
            let (checkpoint, network, repairs) = crate::model::checked(&location)?;
            let sees = network.vision.is_ok();
            let contents =
                Contents::of(&checkpoint, network).map_err(|problem| failed(&location, problem))?;
            Ok(Self {
                location: location.clone(),
                watch: Arc::clone(watch),
                contents,
                repairs,
                may_replace: false,
                sees,
            })
        })
    }

    /// Whether [`Conversion::write`] may replace a file that exists. By default it refuses.
    #[must_use]
    pub fn force(self, may_replace: bool) -> Self {
        Self { may_replace, ..self }
    }

    /// Whether the model has an image encoder, which the new file will lack.
    pub fn loses_vision(&self) -> bool {
        self.sees
    }

    /// What the new file will have mended.
    pub fn repairs(&self) -> &[String] {
        &self.repairs
    }

    /// Writes the file and gives its size. Without `quantization`, every weight keeps its exact value.
    ///
    /// The file appears whole or not at all, and the source is never written over. `progress` is
    /// called every few megabytes, and can stop the work. If the source has been written to since it was
    /// checked, the error is [`Error::Changed`].
    pub fn write(
        &self,
        path: impl AsRef<Path>,
        quantization: Option<Quantization>,
        progress: impl FnMut(Written<'_>) -> ControlFlow<()>,
    ) -> Result<u64> {
        let path = path.as_ref();
        if self.reads(path)? {
            let cause = "it is the model being read, which is never altered; choose another name".into();
            return Err(Error::Write { path: path.into(), cause });
        }
        let writer = self.watch.again(|| self.unfinished(path, quantization, progress))?;
        writer.finish().map_err(|error| Error::unwritable(path, &error))
    }

    /// The whole file, which has yet to get its name.
    fn unfinished(
        &self,
        path: &Path,
        quantization: Option<Quantization>,
        mut progress: impl FnMut(Written<'_>) -> ControlFlow<()>,
    ) -> Result<Writer> {
        let unwritable = |error: io::Error| Error::unwritable(path, &error);
        let (keys, plan) = mix::plan(&self.contents, quantization);
        let mut writer = Writer::create(path, self.may_replace, &keys, &plan).map_err(unwritable)?;
        let mut completed = 0;
        let total = plan.iter().map(Planned::bytes).sum();
        for (original, Planned { name, format, .. }) in self.contents.tensors.iter().zip(&plan) {
            for step in steps(original) {
                self.watch.check()?;
                if progress(Written { tensor: name, completed, total }).is_break() {
                    return Err(unwritable(io::ErrorKind::Interrupted.into()));
                }
                let converted;
                let bytes = if original.format == *format {
                    &step
                } else {
                    converted = convert(original, &step, *format)
                        .map_err(|problem| failed(&self.location, problem))?;
                    &converted
                };
                writer.append(bytes).map_err(unwritable)?;
                completed += bytes.len() as u64;
            }
        }
        Ok(writer)
    }

    fn reads(&self, path: &Path) -> Result<bool> {
        let Ok(path) = path.canonicalize() else { return Ok(false) };
        let sources = self.location.paths().map_err(|problem| failed(&self.location, problem))?;
        Ok(sources.iter().any(|source| source.canonicalize().is_ok_and(|source| source == path)))
    }
}

/// Long pieces are cut, and short ones joined.
fn steps(original: &Original) -> impl Iterator<Item = Vec<u8>> {
    let max_bytes = original.format.bytes_for(STEP_WEIGHTS);
    let together = max_bytes / original.pieces[0].len().clamp(1, max_bytes);
    original.pieces.chunks(together).flat_map(move |pieces| {
        let parts: Vec<&[u8]> = pieces.iter().flat_map(|piece| piece.chunks(max_bytes)).collect();
        (0..parts.len())
            .step_by(together)
            .map(move |first| parts[first..parts.len().min(first + together)].concat())
    })
}

fn failed(location: &Location, problem: Problem) -> Error {
    Error::Model { path: location.path().into(), problems: vec![problem] }
}

fn convert(original: &Original, step: &[u8], format: Format) -> Result<Vec<u8>, Problem> {
    let encoded = pieces(original.format, step).map(|values| encode::encode(format, &values));
    encoded.collect::<Option<Vec<_>>>().map(|pieces| pieces.concat()).ok_or_else(|| {
        let name = quoted(&original.name);
        let format = format.spec().name;
        let cause = format!("tensor {name} has a weight beyond 65504, too large for {format}");
        Problem::new(ProblemKind::Unsupported, cause, "convert it without quantising")
    })
}
