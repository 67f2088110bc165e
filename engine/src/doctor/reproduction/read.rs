//! Reads a reproduction, and refuses one that is not whole.

use std::collections::HashMap;
use std::io::Read;
use std::path::Path;

use serde::Deserialize;

use super::manifest::{
    FORMAT, MANIFEST, Manifest, Origin, SOURCE, VALUES, digest, dispatch_digest, source_digest,
};
use crate::doctor::report::KernelReport;
use crate::error::{Error, Result, quoted};
use crate::gpu::trial::{Element, Invocation, Operand, Output, Trial, parse};

/// Of any one file, and of all the buffers together.
const MAX_BYTES: u64 = 2 << 30;
const MAX_TEXT_BYTES: u64 = 16 << 20;

/// One dispatch with its inputs and the results that it must give, as `keel doctor` wrote it down.
pub struct Reproduction {
    manifest: Manifest,
    pub(in crate::doctor) trial: Trial,
}

#[derive(Deserialize)]
struct Row {
    output: String,
    index: u32,
    expected: f64,
    tolerance: f32,
}

impl Reproduction {
    /// Its kernel may have been edited, but not its inputs or its expected values.
    pub fn read(folder: &Path) -> Result<Self> {
        Self::read_files(folder)
            .map_err(|cause| Error::Invalid(format!("cannot replay {}: {cause}", folder.display())))
    }

    fn read_files(folder: &Path) -> Result<Self, String> {
        if !folder.join(MANIFEST).is_file() {
            return Err(format!("it has no {MANIFEST}; give a folder that `keel doctor` wrote"));
        }
        let text = |name| {
            read(folder, name, MAX_TEXT_BYTES).map(|bytes| encoding_rs::UTF_8.decode(&bytes).0.into_owned())
        };
        let json: serde_json::Value =
            serde_json::from_str(&text(MANIFEST)?).map_err(|error| damaged(MANIFEST, error))?;
        match json["format"].as_str() {
            Some(FORMAT) => {}
            Some(other) if other.starts_with("keel reproduction") => {
                return Err(format!("it is a {}, which another release of Keel reads", quoted(other)));
            }
            _ => return Err(format!("its {MANIFEST} is not Keel's; give a folder that `keel doctor` wrote")),
        }
        let manifest = Manifest::deserialize(json).map_err(|error| damaged(MANIFEST, error))?;
        let wgsl = text(SOURCE)?;
        parse(&wgsl).map_err(|error| format!("{SOURCE} is not a valid kernel: {error}"))?;
        let mut room = MAX_BYTES;
        let operands = manifest.buffers.iter().map(|buffer| {
            let bytes = read(folder, &buffer.file(), room)?;
            room -= bytes.len() as u64;
            if digest(&bytes) != buffer.sha256 || buffer.bindings.is_empty() {
                return Err(damaged(&buffer.file(), "it does not have its SHA-256"));
            }
            Ok(Operand { bindings: buffer.bindings.clone(), access: buffer.access, bytes: bytes.into() })
        });
        let operands = operands.collect::<Result<_, _>>()?;
        let invocation =
            Invocation { name: manifest.variant.clone(), wgsl, grid: manifest.workgroups, operands };
        let outputs = with_values(manifest.outputs.clone(), &read(folder, VALUES, MAX_BYTES)?);
        let trial = Trial { invocation, outputs: outputs.map_err(|cause| damaged(VALUES, cause))? };
        if dispatch_digest(&trial) != manifest.dispatch_sha256 {
            return Err(damaged(
                &format!("{VALUES} or {MANIFEST}"),
                "the dispatch or its expected values have changed",
            ));
        }
        Ok(Self { manifest, trial })
    }

    pub(in crate::doctor) fn origin(&self) -> Origin {
        self.manifest.origin.clone()
    }

    pub(in crate::doctor) fn untried(&self) -> KernelReport {
        let Manifest { variant, compiled_for, origin, error_budget, .. } = &self.manifest;
        KernelReport::untried(variant, compiled_for.clone(), origin.needs, *error_budget)
    }

    pub(in crate::doctor) fn remark(&self) -> Vec<String> {
        let Manifest { adapter, driver, source_sha256, .. } = &self.manifest;
        let is_edited = source_digest(&self.trial.invocation.wgsl) != *source_sha256;
        let edited = is_edited.then(|| format!("its {SOURCE} has been edited"));
        [format!(
            "the reproduction was written on {adapter} ({driver}); of its shader, only {SOURCE} is read"
        )]
        .into_iter()
        .chain(edited)
        .collect()
    }
}

fn damaged(file: &str, cause: impl std::fmt::Display) -> String {
    format!("{file} is damaged ({cause}); copy the folder again")
}

fn read(folder: &Path, name: &str, most: u64) -> Result<Vec<u8>, String> {
    let path = folder.join(name);
    // Opening a named pipe would block.
    let length = path.metadata().ok().filter(|found| found.is_file()).map(|found| found.len());
    match length {
        None => Err(format!("{name} is missing; copy the folder again")),
        Some(length) if length > most => Err(damaged(name, format!("it has over {most} bytes"))),
        Some(_) => {
            let mut bytes = Vec::new();
            let read = std::fs::File::open(path).and_then(|file| file.take(most).read_to_end(&mut bytes));
            read.map(|_| bytes).map_err(|error| format!("{name} cannot be read: {error}"))
        }
    }
}

fn with_values(mut outputs: Vec<Output>, values: &[u8]) -> Result<Vec<Output>, String> {
    let mut by_name: HashMap<String, &mut Output> =
        outputs.iter_mut().map(|output| (output.name.clone(), output)).collect();
    for row in csv::Reader::from_reader(values).deserialize() {
        let Row { output, index, expected, tolerance } = row.map_err(|error| error.to_string())?;
        let output =
            by_name.get_mut(&output).ok_or_else(|| format!("there is no output {}", quoted(&output)))?;
        output.elements.push(Element { index, expected: output.number.nearest(expected), tolerance });
    }
    Ok(outputs)
}
