//! Tests every kernel variant on every adapter, with no model and no network.

use keel_core::Candidate;
use keel_core::{Fault, FaultKind};
use keel_shaders::{Capabilities, Variant};
use serde::{Deserialize, Serialize};

use super::choose::{Passed, fastest, race_the_leaders, tiers};
use super::link::Link;
use super::list::{Device, DeviceList};
use super::opening::open;
use super::protocol::Target;
use super::room::Room;
use super::verdicts::{Verdict, Verdicts};
use super::{DeviceOptions, Policy};
use crate::error::{Error, Result};
use crate::gpu::probe::{Measured, error_budget};
use crate::gpu::{AdapterInfo, MatrixShape, Requirement};

const FXC_ADVICE: &str = "shaders seem to be compiled by FXC, which has no subgroups and no f16, emulates int8 dot \
    products and compiles slowly; put dxcompiler.dll (DirectX Shader Compiler 1.8.2502 or later) beside the program";

/// Everything that [`examine`] found.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// The adapters that were tested, best first.
    pub adapters: Vec<AdapterReport>,
    /// What the device list did not find, or passes over.
    pub notes: Vec<String>,
    /// Graphics APIs that failed when asked for their adapters.
    pub failures: Vec<String>,
    /// The device that a model would be loaded on, if any.
    pub would_use: Option<String>,
}

/// One adapter on one backend.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct AdapterReport {
    /// Its number in a device list.
    pub number: usize,
    /// Its name, as the driver gives it.
    pub name: String,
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
    /// The capabilities that it needs.
    pub needs: Vec<String>,
    /// How it did.
    pub outcome: Outcome,
    /// Why it did not pass.
    pub cause: Option<String>,
    /// Its largest difference from the CPU, relative to the size of the result.
    pub error: Option<f32>,
    /// The largest error that passes.
    pub error_budget: f32,
    /// Billions of multiply-adds a second, or of values for a kernel that does little arithmetic.
    pub speed: Option<f64>,
    /// Whether Keel would choose it.
    pub is_chosen: bool,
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
}

impl Outcome {
    /// Whether the adapter failed at something it advertises.
    pub fn is_failure(self) -> bool {
        !matches!(self, Self::Passed | Self::Unsupported)
    }
}

/// Tests the adapters that `options` names, or all of them if it names none. The product kernels are
/// tried with two weight formats and attention with one size of head, or with all formats and five sizes if
/// `thorough`. `progress` gets each result as it comes.
pub fn examine(
    options: &DeviceOptions,
    thorough: bool,
    progress: impl FnMut(&str, &KernelReport),
) -> Result<Report> {
    examine_under(&Policy::new(options)?, &Requirement::sample(thorough), progress)
}

/// Like [`examine`], but it only describes the adapters. None is tested, so each counts as usable.
pub fn list(options: &DeviceOptions) -> Result<Report> {
    examine_under(&Policy::new(options)?, &[], |_, _| ())
}

pub(super) fn examine_under(
    policy: &Policy,
    needs: &[Requirement],
    mut progress: impl FnMut(&str, &KernelReport),
) -> Result<Report> {
    let mut link = Link::new(policy);
    let (adapters, failures) =
        if policy.list.wants_adapters() { link.adapters() } else { Default::default() };
    let (wanted, unmatched) =
        if policy.list.is_auto() { DeviceList::parse("gpu,cpu") } else { policy.list.clone() }
            .resolve(&adapters);
    if wanted.is_empty() {
        return Err(Error::Device { causes: [failures, unmatched].concat() });
    }

    let mut reports = Vec::new();
    for (number, adapter) in
        adapters.iter().enumerate().filter(|(_, adapter)| wanted.contains(&Device::Gpu((*adapter).clone())))
    {
        let mut progress = |kernel: &KernelReport| progress(&adapter.label(), kernel);
        let report = examine_adapter(&mut link, policy, number, adapter, needs, &mut progress)?;
        let same_card_as = adapters[..number].iter().position(|earlier| earlier.is_same_card(adapter));
        reports.push(AdapterReport { same_card_as, ..report });
    }
    let works = |device: &Device| match device {
        Device::Cpu => true,
        Device::Gpu(adapter) => {
            reports.iter().any(|report| adapters[report.number] == *adapter && report.is_usable)
        }
    };
    let (devices, notes) = policy.list.resolve(&adapters);
    let would_use = devices.into_iter().find(works).map(|device| device.label());
    Ok(Report { adapters: reports, notes, failures, would_use })
}

fn examine_adapter(
    link: &mut Link,
    policy: &Policy,
    number: usize,
    adapter: &AdapterInfo,
    needs: &[Requirement],
    progress: &mut dyn FnMut(&KernelReport),
) -> Result<AdapterReport> {
    let capabilities = adapter.advertised - policy.disabled;
    // A driver that fails here fails its first probe too, which says so.
    let memory = link.memory(adapter).unwrap_or(None);
    let room = Room::of(adapter, memory.as_ref(), 0, policy.memory);
    let bytes = room.bytes((policy.host)());
    let wanted = Target { adapter: adapter.clone(), capabilities, timeout: policy.timeout, room: bytes };
    // If it does not open at all, the first probe says so.
    let opened = needs.first().and_then(|_| open(link, wanted.clone()).ok());
    let (target, refusal) = opened.unwrap_or((wanted, None));
    // Results are always fresh. They replace what the cache held, so a mended driver is used at once.
    let mut verdicts = Verdicts::open(policy.cache.as_deref(), adapter);
    let mut kernels = Vec::<KernelReport>::new();
    let mut is_usable = true;
    let mut broken = None::<Fault>;
    for &requirement in needs {
        let first = kernels.len();
        let mut results = Vec::new();
        for variant in requirement.variants() {
            let verdict = capabilities.contains(variant.needs).then(|| {
                if let Some(refusal) =
                    refusal.as_ref().filter(|_| !target.capabilities.contains(variant.needs))
                {
                    return Verdict::Failed(refusal.clone());
                }
                let reached =
                    broken.clone().map_or_else(|| Verdict::reach(link, &target, requirement, variant), Err);
                reached.unwrap_or_else(|fault| Verdict::Failed(broken.insert(fault).clone()))
            });
            kernels.push(kernel_report(requirement, variant, verdict.as_ref()));
            kernels.last().inspect(|kernel| progress(kernel));
            results.extend(verdict.map(|verdict| (variant, verdict)));
        }

        let passed = |variant: &'static Variant| match results.iter().find(|(tried, _)| *tried == variant) {
            Some((_, Verdict::Passed(measured))) => Some((variant, *measured)),
            _ => None,
        };
        let mut tiers = tiers(requirement, &target, &policy.pinned)
            .into_iter()
            .map(|tier| tier.into_iter().filter_map(passed).collect());
        let mut leaders: Vec<Passed> = tiers.find(|passed: &Vec<_>| !passed.is_empty()).unwrap_or_default();
        race_the_leaders(link, &target, requirement, &mut leaders);
        let winner = fastest(&leaders);
        for (variant, verdict) in &mut results {
            if let Some(&(_, measured)) = leaders.iter().find(|(leader, _)| leader == variant) {
                *verdict = Verdict::Passed(measured);
            }
        }
        for kernel in &mut kernels[first..] {
            kernel.is_chosen = winner.is_some_and(|(winner, _)| winner.name == kernel.variant);
        }
        is_usable &= winner.is_some();
        for (variant, verdict) in results.into_iter().filter(|_| winner.is_some() && broken.is_none()) {
            verdicts.insert(
                Verdicts::key(requirement, variant)
                    .map_err(|fault| Error::Device { causes: vec![fault.detail] })?,
                verdict,
                target.timeout,
            );
        }
    }
    // What passed before would otherwise let models use the adapter.
    if !is_usable {
        verdicts.forget_passes();
    }
    let matrix_report = |shape: &MatrixShape| MatrixReport {
        shape: shape.to_string(),
        obstacle: shape.obstacle(adapter.advertised).map(String::from),
    };
    Ok(AdapterReport {
        number,
        name: adapter.name.clone(),
        backend: adapter.api.name().into(),
        driver: adapter.driver.clone(),
        is_software: adapter.is_software(),
        is_conformant: adapter.is_conformant,
        same_card_as: None,
        room: memory.map(|_| bytes),
        shares_memory: room.shared > 0,
        matrices: adapter.matrices.iter().map(matrix_report).collect(),
        capabilities: names(adapter.advertised),
        features: adapter.features.clone(),
        limits: adapter.limits.iter().cloned().collect(),
        advice: adapter.dxc_failure.clone().or_else(|| adapter.seems_to_use_fxc().then(|| FXC_ADVICE.into())),
        is_usable,
        kernels,
    })
}

fn kernel_report(requirement: Requirement, variant: &Variant, verdict: Option<&Verdict>) -> KernelReport {
    let (outcome, measured): (_, Option<&Measured>) = match verdict {
        None => (Outcome::Unsupported, None),
        Some(Verdict::Passed(measured)) => (Outcome::Passed, Some(measured)),
        Some(Verdict::Wrong(measured)) => (Outcome::Wrong, Some(measured)),
        Some(Verdict::Failed(fault)) => match fault.kind {
            FaultKind::Rejected | FaultKind::Permanent | FaultKind::OutOfMemory => (Outcome::Rejected, None),
            FaultKind::Unproven | FaultKind::Wrong | FaultKind::Overflow | FaultKind::NonFinite => {
                (Outcome::Wrong, None)
            }
            FaultKind::Driver | FaultKind::Timeout | FaultKind::Crash => (Outcome::Crashed, None),
        },
    };
    KernelReport {
        variant: variant.name.into(),
        compiled_for: requirement.detail.to_string(),
        needs: names(variant.needs),
        outcome,
        cause: verdict.map_or_else(|| matrix_size(variant.needs), Verdict::complaint),
        error: measured.map(|measured| measured.error),
        error_budget: error_budget(variant),
        speed: measured.and_then(|measured| measured.timing).map(|timing| 1e-9 / timing.pace()),
        is_chosen: false,
    }
}

/// An adapter may have matrices, and not of this size.
fn matrix_size(needs: Capabilities) -> Option<String> {
    let sizes = [(Capabilities::MATRIX_8, "8x8"), (Capabilities::MATRIX_16, "16x16")];
    sizes.iter().find(|(size, _)| needs.contains(*size)).map(|(_, name)| format!("needs {name} matrices"))
}

fn names(capabilities: Capabilities) -> Vec<String> {
    capabilities.names().into_iter().map(String::from).collect()
}
