//! Writes a reproduction.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::manifest::{
    Buffer, FORMAT, MANIFEST, Manifest, Origin, SOURCE, VALUES, digest, dispatch_digest, source_digest,
};
use super::read::Reproduction;
use super::readme::readme;
use crate::doctor::attempt::{Attempt, Comparison};
use crate::doctor::report::KernelReport;
use crate::error::{Error, Result};
use crate::gpu::AdapterInfo;
use crate::gpu::trial::{Operand, translate};

impl Reproduction {
    /// In a folder of `parent` that is named for its contents. One that is there already is left as its owner has it.
    pub(in crate::doctor) fn write(
        parent: &Path,
        adapter: &AdapterInfo,
        result: &KernelReport,
        origin: Origin,
        attempt: &Attempt,
    ) -> Result<PathBuf> {
        let invocation = &attempt.trial.invocation;
        let buffer = |Operand { bindings, access, bytes }: &Operand| Buffer {
            bindings: bindings.clone(),
            access: *access,
            sha256: digest(bytes),
        };
        let manifest = Manifest {
            format: FORMAT.into(),
            keel: env!("CARGO_PKG_VERSION").into(),
            platform: format!("{} {}", std::env::consts::OS, std::env::consts::ARCH),
            adapter: adapter.label(),
            driver: adapter.driver.clone(),
            variant: result.variant.clone(),
            compiled_for: result.compiled_for.clone(),
            error_budget: result.error_budget,
            failure: format!("{}: {}", result.outcome, result.cause.as_deref().unwrap_or_default()),
            origin,
            workgroups: invocation.grid,
            buffers: invocation.operands.iter().map(buffer).collect(),
            outputs: attempt.trial.outputs.clone(),
            source_sha256: source_digest(&invocation.wgsl),
            dispatch_sha256: dispatch_digest(&attempt.trial),
        };
        let json = format!("{:#}\n", serde_json::json!(manifest));
        let name: String = result
            .name()
            .chars()
            .take(60)
            .map(|letter| if letter.is_ascii_alphanumeric() || letter == '_' { letter } else { '-' })
            .collect();
        let folder = parent.join(format!("{name}-{}", &digest(json.as_bytes())[..8]));
        if folder.join(MANIFEST).exists() {
            return Ok(folder);
        }
        let write_all = || {
            fs::create_dir_all(parent)?;
            let draft = tempfile::Builder::new().prefix(".unfinished").tempdir_in(parent)?;
            fs::write(draft.path().join(MANIFEST), &json)?;
            write_files(draft.path(), &manifest, adapter, attempt)?;
            fs::rename(draft.path(), &folder)
        };
        write_all().map_err(|error| Error::unwritable(&folder, &error))?;
        Ok(folder)
    }
}

fn write_files(
    folder: &Path,
    manifest: &Manifest,
    adapter: &AdapterInfo,
    attempt: &Attempt,
) -> io::Result<()> {
    let invocation = &attempt.trial.invocation;
    fs::write(folder.join(SOURCE), &invocation.wgsl)?;
    let translated = match translate(invocation, adapter) {
        Ok((extension, code)) => {
            fs::write(folder.join("kernel").with_extension(extension), code).map(|()| Ok(extension))?
        }
        Err(error) => Err(error.to_string()),
    };
    for (buffer, operand) in manifest.buffers.iter().zip(&invocation.operands) {
        fs::write(folder.join(buffer.file()), &operand.bytes)?;
    }
    let mut values = csv::Writer::from_path(folder.join(VALUES))?;
    values.write_record(["output", "index", "expected", "tolerance", "actual", "differs"])?;
    for comparison @ Comparison { output, element, actual } in attempt.comparisons() {
        let [expected, actual] =
            [Some(element.expected), actual].map(|value| value.map(|value| output.number.text(value)));
        let differs = if comparison.differs() { "yes" } else { "" };
        values.serialize((&output.name, element.index, expected, element.tolerance, actual, differs))?;
    }
    values.flush()?;
    fs::write(folder.join("README.md"), readme(manifest, translated, attempt))
}
