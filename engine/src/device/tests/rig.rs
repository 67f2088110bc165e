//! The fault-injection seam: a worker with make-believe adapters, which computes on the CPU and
//! fails when a test's script says so.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use keel_core::Candidate;
use keel_core::{Fault, FaultKind, Prediction};
use keel_shaders::{CacheFormat, Capabilities, Variant};

use crate::arch::Role;
use crate::device::host::Host;
use crate::device::ledger::Ledger;
use crate::device::list::Device;
use crate::device::protocol::{Call, Reply};
use crate::device::room::MemoryLimit;
use crate::device::session::Session;
use crate::device::signals::Signals;
use crate::device::worker::{Handler, Worker};
use crate::device::{DeviceOptions, Policy};
use crate::gpu::probe::{Measured, Timing};
use crate::gpu::{AdapterInfo, Api, Class, Heap, Memory};
use crate::graph::Announce;
use crate::testing::fixture;
use crate::{LoadOptions, Model, Result, Source};

pub(super) const TIMEOUT: Duration = Duration::from_secs(1);
/// The same weights as `llama.gguf`, so nearly all its guesses are right.
pub(super) const DRAFT: &str = "llama";

/// What a worker is about to do.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Moment {
    Listing,
    Open(Capabilities),
    Probe(&'static Variant),
    /// A wrong result here makes the second twice as fast as the first.
    Race([&'static Variant; 2]),
    Load(Place),
    Grow,
    LoadEncoder {
        is_gpu: bool,
    },
    Encode,
    Step(Place),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Place {
    /// The adapter's name, or `cpu`.
    pub device: String,
    pub capabilities: Capabilities,
    pub wide_cache: bool,
    pub is_split: bool,
    /// Whether it is the worker of a draft model or of a draft head.
    pub is_draft: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Strike {
    Fault(FaultKind),
    /// A driver's fault on the adapter of this number.
    On(usize),
    /// The worker dies, after it has turned to the adapter of this number.
    PanicOn(usize),
    Panic,
    Hang,
    WrongResult,
}

type Script = dyn FnMut(&Moment) -> Option<Strike> + Send;

#[derive(Clone)]
pub(super) struct Rig {
    script: Arc<Mutex<Box<Script>>>,
    /// Each worker holds a clone.
    workers: Arc<()>,
    pub adapters: Vec<(AdapterInfo, Memory)>,
    pub limit: Option<MemoryLimit>,
    pub host: Host,
    pub timeout: Duration,
    /// For a product, against the 1 of an adapter's core kernels. The default is slower than any adapter.
    pub cpu_seconds: f64,
    /// What the steps of drafts have found.
    pub guesses: Arc<Mutex<Vec<Prediction>>>,
    ledger: Ledger,
    cache: Arc<tempfile::TempDir>,
}

impl Rig {
    pub(super) fn new() -> Self {
        let cache = Arc::new(tempfile::tempdir().unwrap());
        Self {
            script: Arc::new(Mutex::new(Box::new(|_| None))),
            workers: Arc::default(),
            adapters: [(0, "first"), (1, "second")]
                .map(|(index, name)| (adapter(index, name, Class::Discrete), one_heap(8 << 30)))
                .into(),
            limit: None,
            timeout: TIMEOUT,
            host: Host::with_total(16 << 30, 8 << 30),
            cpu_seconds: 2.0,
            guesses: Arc::default(),
            ledger: Ledger::default(),
            cache,
        }
    }

    pub(super) fn script(&self, script: impl FnMut(&Moment) -> Option<Strike> + Send + 'static) -> &Self {
        *self.script.lock().unwrap() = Box::new(script);
        self
    }

    pub(super) fn living_workers(&self) -> usize {
        Arc::strong_count(&self.workers) - 1
    }

    pub(super) fn load(&self, list: &str) -> Result<Model> {
        self.load_with("llama.gguf", &LoadOptions::default(), list)
    }

    pub(super) fn load_with(&self, name: &str, options: &LoadOptions, list: &str) -> Result<Model> {
        Model::load_under(Source::from(fixture(name)).0, options, self.policy(list))
    }

    pub(super) fn policy(&self, list: &str) -> Policy {
        let options = DeviceOptions {
            cpu_precision: Some(Default::default()),
            list: Some(list.into()),
            disable: Some(String::new()),
            kernels: Some(String::new()),
            timeout: Some(self.timeout),
            cache: Some(self.cache.path().into()),
            memory: Some(u64::MAX),
            worker: None,
            shared: None,
        };
        let (script, workers) = (Arc::clone(&self.script), Arc::downgrade(&self.workers));
        let Self { adapters, host, cpu_seconds, guesses, .. } = self.clone();
        let launcher = Arc::new(move || {
            let (script, adapters, _alive) = (Arc::clone(&script), adapters.clone(), workers.upgrade());
            let guesses = Arc::clone(&guesses);
            Worker::thread(move |signals: Signals| Faulty {
                announce: Arc::clone(&signals.announce),
                session: Session::new(signals),
                adapters,
                cpu_seconds,
                place: Place::default(),
                script,
                guesses,
                _alive,
            })
        });
        Policy {
            launcher,
            pause: Duration::ZERO,
            memory: self.limit,
            ledger: self.ledger.clone(),
            host: Arc::new(move || host),
            ..Policy::new(&options).unwrap()
        }
    }
}

struct Faulty {
    session: Session,
    announce: Announce,
    adapters: Vec<(AdapterInfo, Memory)>,
    cpu_seconds: f64,
    place: Place,
    script: Arc<Mutex<Box<Script>>>,
    guesses: Arc<Mutex<Vec<Prediction>>>,
    _alive: Option<Arc<()>>,
}

impl Handler for Faulty {
    fn handle(&mut self, call: Call) -> Result<Reply, Fault> {
        let moment = match &call {
            Call::Adapters(_) => Moment::Listing,
            Call::Memory(asked) => {
                let found = self.adapters.iter().find(|(adapter, _)| adapter == asked);
                return Ok(Reply::Memory(found.map(|(_, memory)| memory.clone())));
            }
            Call::TimeCpu { .. } => {
                return Ok(Reply::CpuTiming(Timing { seconds: self.cpu_seconds, work: 1.0, spread: 0.0 }));
            }
            Call::Open(target) => Moment::Open(target.capabilities),
            Call::Probe { variant, .. } => Moment::Probe(Variant::named(variant).unwrap()),
            Call::Race { variants, .. } => {
                Moment::Race(variants.each_ref().map(|name| Variant::named(name).unwrap()))
            }
            Call::Load { parts, capacity, role, location, .. } => {
                let gpu = &parts[0].gpu;
                self.place = Place {
                    device: gpu.as_ref().map_or("cpu".into(), |(target, _)| target.adapter.name.clone()),
                    capabilities: gpu.iter().map(|(_, choices)| choices.capabilities()).collect(),
                    wide_cache: capacity.cache == CacheFormat::F32,
                    is_split: parts.len() > 1,
                    is_draft: *role == Role::Head || location.path() == fixture(DRAFT),
                };
                Moment::Load(self.place.clone())
            }
            Call::Grow(..) => Moment::Grow,
            Call::LoadEncoder { gpu, .. } => Moment::LoadEncoder { is_gpu: gpu.is_some() },
            Call::Encode(_) => Moment::Encode,
            Call::Step(..) | Call::Time(..) => Moment::Step(self.place.clone()),
            Call::Unload(_)
            | Call::UnloadEncoder
            | Call::WhyNoVulkanAdapter
            | Call::Invoke(..)
            | Call::Sweep(..) => {
                return self.session.handle(call);
            }
        };
        let strike = (self.script.lock().unwrap())(&moment);
        let key = |index: usize| Device::Gpu(self.adapters[index].0.clone()).key();
        match strike {
            Some(Strike::Fault(kind)) => return Err(Fault::new(kind, format!("injected {kind:?}"))),
            Some(Strike::On(index)) => {
                return Err(Fault::new(FaultKind::Driver, "injected Driver").on(&key(index)));
            }
            Some(Strike::PanicOn(index)) => {
                (self.announce)(&key(index));
                std::panic::resume_unwind(Box::new("injected panic"))
            }
            Some(Strike::Panic) => std::panic::resume_unwind(Box::new("injected panic")),
            Some(Strike::Hang) => std::thread::sleep(3 * TIMEOUT),
            Some(Strike::WrongResult) | None => {}
        }
        match (call, moment) {
            (Call::Adapters(api), _) if Some(&api) == Api::allowed().first() => {
                Ok(Reply::Adapters(self.adapters.iter().map(|(adapter, _)| adapter.clone()).collect()))
            }
            (Call::Adapters(_), _) => Ok(Reply::Adapters(Vec::new())),
            (Call::Open(_), _) => Ok(Reply::Opened),
            (_, Moment::Probe(variant)) => {
                let timing = Some(Timing { seconds: seconds(variant), work: 1.0, spread: 0.0 });
                Ok(Reply::Measured(Measured { error: if strike.is_some() { 1.0 } else { 0.0 }, timing }))
            }
            (_, Moment::Race([first, second])) => {
                Ok(Reply::Raced(if strike.is_some() { 0.5 } else { seconds(second) / seconds(first) }))
            }
            (Call::Load { graph, role, location, fingerprint, capacity, fusion, mut parts }, _) => {
                parts.iter_mut().for_each(|part| part.gpu = None);
                self.session.handle(Call::Load {
                    graph,
                    role,
                    location,
                    fingerprint,
                    capacity,
                    fusion,
                    parts,
                })
            }
            (Call::LoadEncoder { location, fingerprint, capacities, fusion, precision, .. }, _) => {
                self.session.handle(Call::LoadEncoder {
                    location,
                    fingerprint,
                    capacities,
                    fusion,
                    gpu: None,
                    precision,
                })
            }
            (call, _) => self.session.handle(call).inspect(|reply| {
                if let (Reply::Stepped(outcome), true) = (reply, self.place.is_draft) {
                    self.guesses.lock().unwrap().extend_from_slice(&outcome.predictions);
                }
            }),
        }
    }
}

/// The more a variant needs, the faster it is.
fn seconds(variant: &Variant) -> f64 {
    1.0 / f64::from(1 + variant.needs.bits())
}

/// A card of its own, with every capability.
pub(super) fn adapter(index: usize, name: &str, class: Class) -> AdapterInfo {
    AdapterInfo {
        api: Api::allowed()[0],
        index,
        name: name.into(),
        driver: "make-believe".into(),
        class,
        vendor: None,
        model: None,
        address: None,
        is_conformant: true,
        dxc_failure: None,
        advertised: Capabilities::all(),
        matrices: Vec::new(),
        spirv: None,
        features: Vec::new(),
        limits: Vec::new(),
    }
}

/// One local heap, all of it free.
pub(super) fn one_heap(size: u64) -> Memory {
    Memory { heaps: vec![Heap { size, budget: size, usage: 0, is_local: true }], carved_out: 0 }
}
