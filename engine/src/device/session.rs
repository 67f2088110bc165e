//! The worker's side: it holds the device and the loaded model, and answers calls.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use keel_shaders::Variant;

use super::host::Host;
use super::list::Device;
use super::protocol::{Call, Part, Reply, Target};
use super::room::blame_memory;
use super::worker::{Handler, Signals};
use crate::arch;
use crate::cpu::{Cpu, CpuPrecision};
use crate::format::{Checkpoint, Location};
use crate::gpu::probe::FullSize;
use crate::gpu::{self, AdapterInfo, Api, Choices, Context, Gpu, Memory, Requirement, SharedDevice, probe};
use crate::graph::{
    Announce, Backend, Batch, Capacity, Chain, Fault, FaultKind, Graph, Heartbeat, Prediction, Segment,
    StepTimes, Value,
};

const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(200);

pub(super) struct Session {
    heartbeat: Heartbeat,
    announce: Announce,
    /// Set during work that touches no driver. That cannot hang, so a timer sends its heartbeats.
    off_device: Arc<AtomicBool>,
    shared: Option<SharedDevice>,
    model: Option<Chain>,
    /// The latest, since the variants of a kernel are probed in a row.
    full_size: Option<((Target, Requirement), Arc<FullSize>)>,
    contexts: Vec<(Target, Arc<Context>)>,
    adapters: HashMap<Api, Vec<(AdapterInfo, wgpu::Adapter)>>,
}

impl Session {
    pub(super) fn new(Signals { heartbeat, announce }: Signals) -> Self {
        let off_device = Arc::new(AtomicBool::new(false));
        let (flag, timer_heartbeat) = (Arc::downgrade(&off_device), Arc::downgrade(&heartbeat));
        // If it cannot start, long work on the CPU meets the same deadline as a GPU's.
        let _ = std::thread::Builder::new().name("keel-heartbeat".into()).spawn(move || {
            while let Some(off_device) = flag.upgrade().map(|flag| flag.load(Ordering::Relaxed)) {
                timer_heartbeat.upgrade().filter(|_| off_device).inspect(|heartbeat| heartbeat());
                std::thread::sleep(HEARTBEAT_INTERVAL);
            }
        });
        Self {
            heartbeat,
            announce,
            off_device,
            shared: None,
            model: None,
            full_size: None,
            contexts: Vec::new(),
            adapters: HashMap::new(),
        }
    }

    pub(super) fn sharing(self, shared: Option<SharedDevice>) -> Self {
        Self { shared, ..self }
    }

    fn adapters(&mut self, api: Api) -> &[(AdapterInfo, wgpu::Adapter)] {
        let list = || self.shared.as_ref().map_or_else(|| gpu::adapters(api), |shared| shared.adapters(api));
        self.adapters.entry(api).or_insert_with(list)
    }

    fn adapter(&mut self, wanted: &AdapterInfo) -> Result<wgpu::Adapter, Fault> {
        let found = self.adapters(wanted.api).iter().find(|(info, _)| info == wanted);
        found
            .map(|(_, adapter)| adapter.clone())
            .ok_or_else(|| Fault::new(FaultKind::Driver, "the adapter has disappeared"))
    }

    fn context(&mut self, target: Target) -> Result<Arc<Context>, Fault> {
        if let Some((_, context)) = self.contexts.iter().find(|(open, _)| *open == target) {
            return Ok(Arc::clone(context));
        }
        let (adapter, heartbeat) = (self.adapter(&target.adapter)?, Arc::clone(&self.heartbeat));
        let context = Arc::new(match &self.shared {
            Some(shared) => Context::borrow(shared, target.timeout, heartbeat),
            None => {
                Context::open(&adapter, target.capabilities, adapter.limits(), target.timeout, heartbeat)?
            }
        });
        self.contexts.push((target, Arc::clone(&context)));
        Ok(context)
    }

    fn full_size(&mut self, target: &Target, requirement: Requirement) -> Result<Arc<FullSize>, Fault> {
        let key = (target.clone(), requirement);
        let problem = match self.full_size.take().filter(|(known, _)| *known == key) {
            Some((_, problem)) => problem,
            None => {
                self.off_device.store(true, Ordering::Relaxed);
                let problem = FullSize::new(requirement, target.adapter.is_software(), target.room);
                self.off_device.store(false, Ordering::Relaxed);
                Arc::new(problem?)
            }
        };
        self.full_size = Some((key, Arc::clone(&problem)));
        Ok(problem)
    }

    /// A fault on one of the open devices, put down to its memory if that has run out.
    fn explain(&mut self, fault: Fault) -> Fault {
        let mut open = self.contexts.iter().map(|(target, _)| target.adapter.clone());
        let culprit = open.find(|adapter| fault.device == Some(Device::Gpu(adapter.clone()).key()));
        let Some(culprit) = culprit.filter(|_| fault.kind == FaultKind::Unproven) else { return fault };
        match self.adapter(&culprit).ok().and_then(|adapter| Memory::of(&adapter)) {
            Some(memory) => blame_memory(fault, &culprit, &memory, Host::now()),
            None => fault,
        }
    }

    fn load(&mut self, graph: Arc<Graph>, capacity: Capacity, parts: Vec<Part>) -> Result<Reply, Fault> {
        let (mut segments, mut allocated) = (Vec::new(), Vec::new());
        for Part { stages, gpu, precision } in parts {
            let (first_stage, part) = (stages.start, Arc::new(graph.part(stages)));
            self.off_device.store(gpu.is_none(), Ordering::Relaxed);
            let device =
                gpu.as_ref().map_or(Device::Cpu, |(target, _)| Device::Gpu(target.adapter.clone())).key();
            (self.announce)(&device);
            let (backend, bytes) =
                self.backend(part, capacity, gpu, precision).map_err(|fault| fault.on(&device))?;
            segments.push(Segment { first_stage, device, backend });
            allocated.push(bytes);
        }
        self.model = Some(Chain::new(graph, segments, Arc::clone(&self.announce)));
        Ok(Reply::Loaded(allocated))
    }

    /// With the bytes that its device has allocated, where that is known.
    fn backend(
        &mut self,
        graph: Arc<Graph>,
        capacity: Capacity,
        gpu: Option<(Target, Choices)>,
        precision: CpuPrecision,
    ) -> Result<(Box<dyn Backend>, Option<u64>), Fault> {
        let Some((target, choices)) = gpu else {
            let cpu = Cpu::new(graph, capacity, precision)?;
            return Ok((Box::new(WithHeartbeat(cpu, Arc::clone(&self.off_device))), None));
        };
        let context = self.context(target)?;
        Ok((Box::new(Gpu::new(Arc::clone(&context), graph, capacity, &choices)?), context.allocated()))
    }

    fn answer(&mut self, call: Call) -> Result<Reply, Fault> {
        match call {
            Call::Adapters(api) => {
                Ok(Reply::Adapters(self.adapters(api).iter().map(|(info, _)| info.clone()).collect()))
            }
            Call::Open(target) => self.context(target).map(|_| Reply::Opened),
            Call::Probe { target, requirement, variant } => {
                let variant = Variant::named(&variant).ok_or_else(Fault::misunderstood)?;
                let full_size =
                    requirement.is_timed().then(|| self.full_size(&target, requirement)).transpose()?;
                probe::measure(&self.context(target)?, requirement, variant, full_size.as_deref())
                    .map(Reply::Measured)
            }
            Call::Race { target, requirement, variants } => {
                let [first, second] =
                    variants.map(|name| Variant::named(&name).ok_or_else(Fault::misunderstood));
                let full_size = self.full_size(&target, requirement)?;
                probe::race(&self.context(target)?, requirement, [first?, second?], &full_size)
                    .map(Reply::Raced)
            }
            Call::TimeCpu { requirement, precision } => {
                self.off_device.store(true, Ordering::Relaxed);
                probe::time_cpu(requirement, precision).map(Reply::CpuTiming)
            }
            Call::Memory(adapter) => Ok(Reply::Memory(Memory::of(&self.adapter(&adapter)?))),
            Call::Load { location, fingerprint, capacity, parts } => {
                self.full_size = None;
                self.off_device.store(true, Ordering::Relaxed);
                self.load(reopen(&location, fingerprint)?, capacity, parts)
            }
            Call::Step(batch) => {
                self.model.as_mut().ok_or_else(Fault::misunderstood)?.step(&batch).map(Reply::Predictions)
            }
            Call::Time(batch) => {
                self.model.as_mut().ok_or_else(Fault::misunderstood)?.time(&batch).map(Reply::Times)
            }
        }
    }
}

impl Handler for Session {
    fn handle(&mut self, call: Call) -> Result<Reply, Fault> {
        let reply = match self.shared.clone() {
            Some(shared) => shared.watch(|| self.answer(call)),
            None => self.answer(call),
        };
        self.off_device.store(false, Ordering::Relaxed);
        reply.map_err(|fault| self.explain(fault))
    }
}

/// The CPU, with the flag that has the timer send heartbeats while it works.
struct WithHeartbeat(Cpu, Arc<AtomicBool>);

impl WithHeartbeat {
    fn work<T>(&mut self, work: impl FnOnce(&mut Cpu) -> T) -> T {
        self.1.store(true, Ordering::Relaxed);
        let result = work(&mut self.0);
        self.1.store(false, Ordering::Relaxed);
        result
    }
}

impl Backend for WithHeartbeat {
    fn step(&mut self, batch: &Batch) -> Result<Vec<Prediction>, Fault> {
        self.work(|cpu| cpu.step(batch))
    }

    fn time(&mut self, batch: &Batch, times: &mut StepTimes) -> Result<(), Fault> {
        self.work(|cpu| cpu.time(batch, times))
    }

    fn write(&mut self, value: Value, vectors: &[f32]) -> Result<(), Fault> {
        self.0.write(value, vectors)
    }

    fn read(&mut self, value: Value, count: usize) -> Result<Vec<f32>, Fault> {
        self.0.read(value, count)
    }
}

/// An answer must not go on with other weights than it began with.
fn reopen(location: &Location, fingerprint: u64) -> Result<Arc<Graph>, Fault> {
    let checkpoint =
        Checkpoint::open(location).ok().filter(|checkpoint| checkpoint.fingerprint() == fingerprint);
    let network = checkpoint.and_then(|checkpoint| arch::build(&checkpoint).ok());
    let changed =
        || Fault::new(FaultKind::Permanent, "the model's files were changed or removed; load it again");
    network.map(|network| Arc::new(network.graph)).ok_or_else(changed)
}
