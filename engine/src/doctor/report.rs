//! What the doctor found.

use std::path::PathBuf;

use keel_core::{Fault, FaultKind};
use keel_shaders::Capabilities;
use serde::{Deserialize, Serialize};

use crate::gpu::{AdapterInfo, Api, MatrixShape};

const FXC_ADVICE: &str = "shaders seem to be compiled by FXC, which has no subgroups and no f16, emulates int8 dot \
    products and compiles slowly; put dxcompiler.dll (DirectX Shader Compiler 1.8.2502 or later) beside the program";

/// Everything that [`examine`](super::examine) found.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// The adapters that were tested, best first.
    pub adapters: Vec<AdapterReport>,
    /// What the device list did not find, or passes over.
    pub notes: Vec<String>,
    /// What failed outside any adapter: a graphics API, or a run that had nothing to test.
    pub failures: Vec<String>,
    /// The device that a model would be loaded on, if any. A run of only some kernels does not tell.
    pub would_use: Option<String>,
    /// False until the run has ended.
    pub is_finished: bool,
}

/// One adapter on one backend.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct AdapterReport {
    /// Its number in a device list.
    pub number: usize,
    /// A name that no other adapter has, and that stays the same when its driver is upgraded.
    pub id: String,
    /// Its name, as the driver gives it.
    pub name: String,
    /// Its place on the PCI bus, where the API tells.
    pub address: Option<String>,
    /// `Vulkan`, `Metal`, `DX12` or `OpenGL`.
    pub backend: String,
    /// The driver's name and version.
    pub driver: String,
    /// Whether it runs on the CPU.
    pub is_software: bool,
    /// False for a Vulkan driver that has not passed the conformance tests. `auto` passes over those.
    pub is_conformant: bool,
    /// The number of an earlier adapter that is the same card, through another driver or API.
    pub same_card_as: Option<usize>,
    /// The bytes that a model could have on it now, where the API tells.
    pub room: Option<u64>,
    /// Whether some of those are the system's memory, which the CPU draws on too.
    pub shares_memory: bool,
    /// The cooperative matrices that its driver offers.
    pub matrices: Vec<MatrixReport>,
    /// Which of `matrix`, `dot`, `f16` and `subgroups` it advertises.
    pub capabilities: Vec<String>,
    /// wgpu's features.
    pub features: Vec<String>,
    /// The limits that matter to compute.
    pub limits: std::collections::BTreeMap<String, u64>,
    /// What would make it faster.
    pub advice: Option<String>,
    /// Whether every kernel has a variant that passed.
    pub is_usable: bool,
    /// Each variant, for each format that it was tried with.
    pub kernels: Vec<KernelReport>,
    /// Its faults that belong to no kernel, as in opening it or in its memory.
    pub failures: Vec<String>,
    /// How it stood up to stress, if it was put under any.
    pub stress: Option<StressReport>,
}

/// A long run on one adapter.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StressReport {
    /// That of its first problem. Each later one has the next.
    pub seed: u64,
    /// The bytes that were filled with patterns.
    pub filled_bytes: u64,
    /// All of it so far.
    pub total: Period,
    /// Each hour of it, or shorter parts of a short run.
    pub periods: Vec<Period>,
    /// Of all its time.
    pub errors_per_hour: f64,
    /// How much faster its last period was than its first, as a fraction.
    pub drift: Option<f64>,
}

/// A part of a stress run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Period {
    /// From the start of the run to the end of this part.
    pub until_seconds: f64,
    /// How many seeded problems were checked.
    pub problems: u64,
    /// How many bytes of patterns were checked.
    pub checked_bytes: u64,
    /// Problems, products and blocks of memory that came out wrong, and faults.
    pub errors: u64,
    /// The median of a large product's billions of multiply-adds a second.
    pub speed: Option<f64>,
    /// The median of the billions of bytes of patterns that were read and written a second.
    pub bandwidth: Option<f64>,
}

/// One shape of cooperative matrices.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct MatrixReport {
    /// M x N x K and the types, such as `8x16x16 f16 to f32`.
    pub shape: String,
    /// Why Keel cannot use it.
    pub obstacle: Option<String>,
}

/// One kernel variant on one adapter.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct KernelReport {
    /// The variant's name.
    pub variant: String,
    /// The weight format or head shape that it was compiled for, if it has one.
    pub compiled_for: String,
    /// The sizes that it was run at, if they were a model's or were asked for.
    pub shape: String,
    /// The capabilities that it needs.
    pub needs: Vec<String>,
    /// How it did.
    pub outcome: Outcome,
    /// Why it did not pass, or why it was only checked alone.
    pub cause: Option<String>,
    /// Its largest difference from the CPU, relative to the size of the result.
    pub error: Option<f32>,
    /// The largest error that passes.
    pub error_budget: f32,
    /// Billions of multiply-adds a second, or of values for a kernel that does little arithmetic.
    pub speed: Option<f64>,
    /// Whether Keel would choose it.
    pub is_chosen: bool,
    /// How much longer than its best run the median took, as a fraction of the best.
    pub spread: Option<f64>,
    /// How long it took to test.
    pub seconds: f64,
    /// The folder that reproduces its failure.
    pub reproduction: Option<PathBuf>,
}

/// How a kernel variant did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    /// It matched the CPU.
    Passed,
    /// It ran, or was said to, and did not match.
    Wrong,
    /// It did not build.
    Rejected,
    /// It killed, lost or hung the device.
    Crashed,
    /// The adapter does not advertise what it needs, or that is turned off.
    Unsupported,
    /// It failed, and then passed the same test.
    Flaky,
    /// The run has not got to it, or the device stopped working first.
    NotRun,
}

impl Outcome {
    /// Whether the adapter failed at something it advertises.
    pub fn is_failure(self) -> bool {
        !matches!(self, Self::Passed | Self::Unsupported)
    }
}

impl std::fmt::Display for Outcome {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.pad(&if *self == Self::NotRun { "not run".into() } else { format!("{self:?}").to_lowercase() })
    }
}

impl KernelReport {
    /// Its variant, what that was compiled for, and its shape. No other result of its adapter has the same.
    pub fn name(&self) -> String {
        let parts = [&self.variant, &self.compiled_for, &self.shape].map(String::as_str);
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" ")
    }

    pub(super) fn untried(
        variant: &str,
        compiled_for: String,
        needs: Capabilities,
        error_budget: f32,
    ) -> Self {
        Self {
            variant: variant.into(),
            compiled_for,
            shape: String::new(),
            needs: names(needs),
            outcome: Outcome::NotRun,
            cause: None,
            error: None,
            error_budget,
            speed: None,
            is_chosen: false,
            spread: None,
            seconds: 0.0,
            reproduction: None,
        }
    }
}

pub(super) fn outcome_of(fault: &Fault) -> Outcome {
    match fault.kind {
        FaultKind::Rejected | FaultKind::Permanent | FaultKind::OutOfMemory => Outcome::Rejected,
        FaultKind::Unproven | FaultKind::Wrong | FaultKind::Overflow | FaultKind::NonFinite => Outcome::Wrong,
        FaultKind::Driver | FaultKind::Timeout | FaultKind::Crash => Outcome::Crashed,
    }
}

impl AdapterReport {
    /// The adapter of this number, with nothing known of its memory or its kernels.
    pub(super) fn of(adapters: &[AdapterInfo], number: usize) -> Self {
        let adapter = &adapters[number];
        let matrix_report = |shape: &MatrixShape| MatrixReport {
            shape: shape.to_string(),
            obstacle: shape.obstacle(adapter.advertised).map(String::from),
        };
        let namesakes =
            adapters[..number].iter().filter(|earlier| lasting_name(earlier) == lasting_name(adapter));
        Self {
            number,
            id: match namesakes.count() {
                0 => lasting_name(adapter),
                earlier => format!("{} #{}", lasting_name(adapter), earlier + 1),
            },
            name: adapter.name.clone(),
            address: adapter.address.clone(),
            backend: adapter.api.name().into(),
            driver: adapter.driver.clone(),
            is_software: adapter.is_software(),
            is_conformant: adapter.is_conformant,
            same_card_as: adapters[..number].iter().position(|earlier| earlier.is_same_card(adapter)),
            room: None,
            shares_memory: false,
            matrices: adapter.matrices.iter().map(matrix_report).collect(),
            capabilities: names(adapter.advertised),
            features: adapter.features.clone(),
            limits: adapter.limits.iter().cloned().collect(),
            advice: adapter
                .dxc_failure
                .clone()
                .or_else(|| adapter.seems_to_use_fxc().then(|| FXC_ADVICE.into())),
            is_usable: true,
            kernels: Vec::new(),
            failures: Vec::new(),
            stress: None,
        }
    }
}

/// Drivers put their versions in brackets after a card's name. Only on Vulkan can a card have two, and they have names.
fn lasting_name(adapter: &AdapterInfo) -> String {
    let card = adapter.name.split(" (").next().unwrap_or_default().trim();
    let driver = adapter
        .driver
        .split(' ')
        .next()
        .filter(|driver| adapter.api == Api::Vulkan && !card.starts_with(driver));
    format!(
        "{card} on {}{}",
        adapter.api.name(),
        driver.map_or(String::new(), |driver| format!(" ({driver})"))
    )
}

fn names(capabilities: Capabilities) -> Vec<String> {
    capabilities.names().into_iter().map(String::from).collect()
}
