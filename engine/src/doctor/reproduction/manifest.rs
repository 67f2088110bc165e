//! The files of a reproduction, and the one that describes the rest.

use keel_shaders::Capabilities;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::gpu::Access;
use crate::gpu::trial::{Output, Trial};

pub(super) const MANIFEST: &str = "reproduction.json";
pub(super) const SOURCE: &str = "kernel.wgsl";
pub(super) const VALUES: &str = "values.csv";
pub(super) const FORMAT: &str = "keel reproduction 1";

#[derive(Serialize, Deserialize)]
pub(super) struct Manifest {
    pub format: String,
    pub keel: String,
    pub platform: String,
    pub adapter: String,
    pub driver: String,
    pub variant: String,
    pub compiled_for: String,
    pub error_budget: f32,
    pub failure: String,
    #[serde(flatten)]
    pub origin: Origin,
    pub workgroups: [u32; 3],
    pub buffers: Vec<Buffer>,
    pub outputs: Vec<Output>,
    pub source_sha256: String,
    /// See [`dispatch_digest`].
    pub dispatch_sha256: String,
}

/// What a trial was made from.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::doctor) struct Origin {
    pub needs: Capabilities,
    /// A model's dispatch has none.
    pub seed: Option<u64>,
    pub problem: String,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Buffer {
    pub bindings: Vec<u32>,
    pub access: Access,
    pub sha256: String,
}

impl Buffer {
    pub(super) fn file(&self) -> String {
        format!("binding-{}.bin", self.bindings.first().unwrap_or(&0))
    }
}

pub(super) fn digest(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// Line ends do not count, since a checkout or an editor may have changed them.
pub(super) fn source_digest(wgsl: &str) -> String {
    digest(wgsl.lines().collect::<Vec<_>>().join("\n").as_bytes())
}

/// Of the grid, the bindings and the expected values, however their files spell them.
pub(super) fn dispatch_digest(Trial { invocation, outputs }: &Trial) -> String {
    let bindings: Vec<_> =
        invocation.operands.iter().map(|operand| (&operand.bindings, operand.access)).collect();
    let mut hasher =
        Sha256::new_with_prefix(serde_json::json!([invocation.grid, bindings, outputs]).to_string());
    for element in outputs.iter().flat_map(|output| &output.elements) {
        let numbers = [element.index.into(), element.expected, element.tolerance.into()];
        numbers
            .into_iter()
            .for_each(|number| hasher.update(if number.is_nan() { 0.0 } else { number }.to_le_bytes()));
    }
    hex::encode(hasher.finalize())
}
