//! How devices are chosen and driven, from the caller's options and the environment.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use keel_shaders::{Capabilities, VARIANTS, Variant};

use super::host::Host;
use super::ledger::Ledger;
use super::list::{DeviceList, items};
use super::room::MemoryLimit;
use super::session::Session;
use super::worker::{Launcher, Worker};
#[cfg(not(target_family = "wasm"))]
use super::{WorkerCommand, process};
use crate::cpu::CpuPrecision;
use crate::environment::variable;
use crate::error::{Error, Result, quoted};
use crate::gpu::SharedDevice;
use crate::graph::Fusion;
use crate::platform;
use crate::progress::Meter;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(24 * 60 * 60);

/// Which devices may be used, and how. A field left at `None` is read from its environment variable.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceOptions {
    /// `KEEL_DEVICE`: a comma-separated list of `auto`, `gpu`, `cpu`, adapter numbers and parts of
    /// adapter names, in the order to try them. Default `auto`: hardware adapters, then the CPU. In a browser it is `gpu`.
    pub list: Option<String>,
    /// `KEEL_DISABLE`: a comma-separated list of `matrix`, `dot`, `f16`, `subgroups` and `fusion`.
    pub disable: Option<String>,
    /// `KEEL_KERNELS`: a comma-separated list of kernel variants to prefer to the fastest.
    /// It is for experiments: the names may change between releases.
    pub kernels: Option<String>,
    /// `KEEL_CPU_PRECISION`: `f32`, `int16` or `int8`. Default `int16`.
    pub cpu_precision: Option<CpuPrecision>,
    /// `KEEL_GPU_TIMEOUT`, in seconds: the longest wait for a device. Default 30.
    pub timeout: Option<Duration>,
    /// The most bytes for this model to use on each adapter. `KEEL_GPU_MEMORY`, such as `6GiB`, is for all of the
    /// process's models together. Default: what the adapter has free, less a margin for the display.
    pub memory: Option<u64>,
    /// Where the results of probing are kept. Default `cache` in `KEEL_HOME`, or else in `~/.keel`.
    pub cache: Option<PathBuf>,
    /// A program to drive the device in, so that even a driver's crash is survived. Default none:
    /// a thread of this process.
    #[cfg(not(target_family = "wasm"))]
    pub worker: Option<WorkerCommand>,
    /// The application's own device, which is then the only adapter. The list defaults to `gpu,cpu`.
    pub shared: Option<SharedDevice>,
}

/// Unloads another model from one of the devices with these labels. False if there is none that can go.
pub(crate) type Evict = Arc<dyn Fn(&[String]) -> bool + Send + Sync>;
/// Is told the cause of each fault.
pub(crate) type OnFault = Arc<dyn Fn(&str) + Send + Sync>;

/// [`DeviceOptions`], checked and complete.
#[derive(Clone)]
pub(crate) struct Policy {
    pub(crate) list: DeviceList,
    pub(crate) disabled: Capabilities,
    pub(crate) fusion: Fusion,
    pub(crate) pinned: Vec<&'static Variant>,
    pub(crate) precision: CpuPrecision,
    pub(crate) timeout: Duration,
    pub(crate) memory: Option<MemoryLimit>,
    pub(super) ledger: Ledger,
    pub(crate) evict: Evict,
    pub(crate) on_fault: OnFault,
    pub(crate) meter: Arc<Meter>,
    /// Whether submissions take turns with an application's frames.
    pub(super) takes_turns: bool,
    pub(crate) host: Arc<dyn Fn() -> Host + Send + Sync>,
    pub(crate) cache: Option<PathBuf>,
    pub(super) launcher: Launcher,
    /// The wait before a rebuild, which doubles with each fault in a row, so that a reset can finish.
    pub(super) pause: Duration,
}

impl Policy {
    pub(crate) fn new(options: &DeviceOptions) -> Result<Self> {
        let setting =
            |option: &Option<String>, name| option.clone().or_else(|| variable(name)).unwrap_or_default();
        let mut list = setting(&options.list, "KEEL_DEVICE");
        if list.is_empty() && variable("OLLAMA_LLM_LIBRARY").is_some_and(|library| library.starts_with("cpu"))
        {
            list = "cpu".into();
        }
        if list.is_empty() && platform::IS_BROWSER {
            list = "gpu".into();
        }
        if list.is_empty() && options.shared.is_some() {
            list = "gpu,cpu".into();
        }
        let rungs = Capabilities::LADDER.into_iter().map(|(name, rung)| (name, Some(rung)));
        let disabled = look_up(
            &setting(&options.disable, "KEEL_DISABLE"),
            "capability",
            rungs.chain([("fusion", None)]),
        )?;
        let variants = VARIANTS.iter().map(|variant| (variant.name, variant));
        let meter = Arc::<Meter>::default();
        Ok(Self {
            meter: Arc::clone(&meter),
            takes_turns: options.shared.as_ref().is_some_and(|shared| shared.time_budget.is_some()),
            list: DeviceList::parse(&list),
            fusion: if disabled.contains(&None) { Fusion::Off } else { Fusion::On },
            disabled: disabled.into_iter().flatten().collect(),
            pinned: look_up(&setting(&options.kernels, "KEEL_KERNELS"), "kernel variant", variants)?,
            precision: options.cpu_precision.map_or_else(precision_variable, Ok)?,
            timeout: options.timeout.map_or_else(timeout_variable, Ok)?.min(LONGEST_TIMEOUT),
            memory: match options.memory {
                Some(bytes) => Some(MemoryLimit::Model(bytes)),
                None => memory_variable()?.map(MemoryLimit::Process),
            },
            ledger: Ledger::of_this_process(),
            evict: Arc::new(|_| false),
            on_fault: Arc::new(|_| ()),
            host: Arc::new(Host::now),
            cache: options.cache.clone().or_else(platform::cache_folder),
            launcher: launcher(options, meter)?,
            pause: Duration::from_millis(40),
        })
    }
}

fn launcher(options: &DeviceOptions, meter: Arc<Meter>) -> Result<Launcher> {
    let shared = options.shared.clone();
    #[cfg(not(target_family = "wasm"))]
    if let Some(command) = options.worker.clone() {
        return match shared {
            Some(_) => Err(Error::Invalid("a shared device cannot be driven from a worker process".into())),
            None => Ok(Arc::new(move || process::launch(&command))),
        };
    }
    Ok(Arc::new(move || {
        let (shared, meter) = (shared.clone(), Arc::clone(&meter));
        Worker::beside(|signals| Session::new(signals).sharing(shared, meter))
    }))
}

fn look_up<T>(
    list: &str,
    what: &str,
    known: impl Iterator<Item = (&'static str, T)> + Clone,
) -> Result<Vec<T>> {
    let find = |item: String| {
        known.clone().find(|(name, _)| *name == item).map(|(_, found)| found).ok_or_else(|| {
            let names: Vec<&str> = known.clone().map(|(name, _)| name).collect();
            Error::Invalid(format!("there is no {what} {}; choose from {}", quoted(&item), names.join(", ")))
        })
    };
    items(list).map(find).collect()
}

fn precision_variable() -> Result<CpuPrecision> {
    let parsed = variable("KEEL_CPU_PRECISION").map_or(Ok(CpuPrecision::default()), |text| text.parse());
    parsed.map_err(|error| Error::Invalid(format!("KEEL_CPU_PRECISION: {error}")))
}

fn timeout_variable() -> Result<Duration> {
    let Some(text) = variable("KEEL_GPU_TIMEOUT") else { return Ok(DEFAULT_TIMEOUT) };
    let seconds = text.strip_suffix('s').unwrap_or(&text).parse().ok();
    let timeout =
        seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).filter(|time| !time.is_zero());
    timeout.ok_or_else(|| {
        Error::Invalid(format!(
            "KEEL_GPU_TIMEOUT is {}, and must be a positive number of seconds",
            quoted(&text)
        ))
    })
}

fn memory_variable() -> Result<Option<u64>> {
    let Some(text) = variable("KEEL_GPU_MEMORY") else { return Ok(None) };
    let wrong = |_| {
        Error::Invalid(format!(
            "KEEL_GPU_MEMORY is {}, and must be a size such as 6GiB or 500MB",
            quoted(&text)
        ))
    };
    text.parse::<bytesize::ByteSize>().map(|size| Some(size.as_u64())).map_err(wrong)
}
