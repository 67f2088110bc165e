//! The worker's side: it holds the devices and the graphs that are loaded on them, and answers calls.

#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use keel_core::{Candidate, Fault, FaultKind, Pixels};
use keel_shaders::Variant;

use super::encoder::LoadedEncoder;
use super::host::Host;
use super::list::Device;
use super::local::{Local, OffDevice};
use super::protocol::{Call, GraphId, Part, Reply, Target};
use super::room::blame_memory;
use super::signals::Signals;
use crate::arch::{self, Network, Role, Stage};
use crate::cpu::{Cpu, CpuPrecision};
use crate::format::{Checkpoint, Location};
use crate::gpu::probe::{FullSize, Sizes, Sketch};
use crate::gpu::{
    self, AdapterInfo, Api, Choices, Context, Gpu, Memory, Patterns, Requirement, SharedDevice, probe,
};
use crate::graph::{self, Announce, Capacity, Chain, Fusion, Heartbeat, Node, Subgraph, Weights};
use crate::progress::Meter;

const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(200);

pub(super) struct Session {
    heartbeat: Heartbeat,
    announce: Announce,
    off_device: OffDevice,
    shared: Option<SharedDevice>,
    meter: Arc<Meter>,
    graphs: HashMap<GraphId, Chain<Local>>,
    encoder: Option<LoadedEncoder>,
    /// The latest, since the variants of a kernel are probed in a row.
    full_size: Option<(Sketch, Arc<FullSize>)>,
    patterns: Option<Patterns>,
    contexts: Vec<(Target, Arc<Context>)>,
    adapters: HashMap<Api, Vec<(AdapterInfo, wgpu::Adapter)>>,
}

impl Session {
    pub(super) fn new(Signals { heartbeat, announce }: Signals) -> Self {
        let off_device = OffDevice::default();
        let flag = Arc::downgrade(&off_device.0);
        let timer_heartbeat = Arc::downgrade(&heartbeat);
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
            meter: Arc::default(),
            graphs: HashMap::new(),
            encoder: None,
            full_size: None,
            patterns: None,
            contexts: Vec::new(),
            adapters: HashMap::new(),
        }
    }

    /// What only a worker in the application's own process can have.
    pub(super) fn sharing(self, shared: Option<SharedDevice>, meter: Arc<Meter>) -> Self {
        Self { shared, meter, ..self }
    }

    async fn adapters(&mut self, api: Api) -> &[(AdapterInfo, wgpu::Adapter)] {
        if !self.adapters.contains_key(&api) {
            let listed = match &self.shared {
                Some(shared) => shared.adapters(api),
                None => gpu::adapters(api).await,
            };
            self.adapters.insert(api, listed);
        }
        &self.adapters[&api]
    }

    async fn adapter(&mut self, wanted: &AdapterInfo) -> Result<wgpu::Adapter, Fault> {
        let found = self.adapters(wanted.api).await.iter().find(|(info, _)| info == wanted);
        found
            .map(|(_, adapter)| adapter.clone())
            .ok_or_else(|| Fault::new(FaultKind::Driver, "the adapter has disappeared"))
    }

    async fn context(&mut self, target: Target) -> Result<Arc<Context>, Fault> {
        if let Some((_, context)) = self.contexts.iter().find(|(open, _)| open.opens_like(&target)) {
            return Ok(Arc::clone(context));
        }
        let adapter = self.adapter(&target.adapter).await?;
        let heartbeat = Arc::clone(&self.heartbeat);
        let mut context = match &self.shared {
            Some(shared) => shared.context(target.timeout, heartbeat),
            None => {
                // A browser's adapter opens only one device.
                self.adapters.remove(&Api::WebGpu);
                Context::open(&adapter, target.capabilities, adapter.limits(), target.timeout, heartbeat)
                    .await?
            }
        };
        context.meter = Arc::clone(&self.meter);
        let context = Arc::new(context);
        self.contexts.push((target, Arc::clone(&context)));
        Ok(context)
    }

    async fn full_size(
        &mut self,
        target: &Target,
        requirement: Requirement,
        sizes: Option<Sizes>,
    ) -> Result<Arc<FullSize>, Fault> {
        let sketch = Sketch::to_time(requirement, sizes, target.adapter.is_software(), target.room);
        let problem = match self.full_size.take().filter(|(known, _)| *known == sketch) {
            Some((_, problem)) => problem,
            None => Arc::new(self.off_device.during(FullSize::new(&sketch)).await?),
        };
        self.full_size = Some((sketch, Arc::clone(&problem)));
        Ok(problem)
    }

    /// A fault on one of the open devices, put down to its memory if that has run out.
    async fn explain(&mut self, fault: Fault) -> Fault {
        let mut open = self.contexts.iter().map(|(target, _)| target.adapter.clone());
        let culprit = open.find(|adapter| fault.device == Some(Device::Gpu(adapter.clone()).key()));
        let Some(culprit) = culprit.filter(|_| fault.kind == FaultKind::Unproven) else { return fault };
        match self.adapter(&culprit).await.ok().and_then(|adapter| Memory::of(&adapter)) {
            Some(memory) => blame_memory(fault, &culprit, &memory, Host::now()),
            None => fault,
        }
    }

    async fn load(
        &mut self,
        network: Network,
        capacity: Capacity,
        fusion: Fusion,
        parts: &[Part],
    ) -> Result<Chain<Local>, Fault> {
        let Network { graph, weights, .. } = network;
        let owner_of = |node: &Node| parts.iter().position(|part| part.holding.holds(node)).unwrap_or(0);
        let mut loaded = Vec::new();
        for (index, Part { gpu, precision, .. }) in parts.iter().enumerate() {
            let subgraph = Arc::new(graph.subgraph(owner_of, index, fusion));
            let backend =
                self.backend(Arc::clone(&subgraph), &weights, capacity, gpu.as_ref(), *precision).await?;
            loaded.push(graph::Part { backend, device: key_of(gpu.as_ref()), subgraph });
        }
        let can_split_batches = !graph.traits(1).needs_whole_sequences;
        Ok(Chain::new(loaded, graph.segments(owner_of), can_split_batches, Arc::clone(&self.announce))
            .giving(graph.hidden))
    }

    async fn backend(
        &mut self,
        subgraph: Arc<Subgraph>,
        weights: &Weights,
        capacity: Capacity,
        gpu: Option<&(Target, Choices)>,
        precision: CpuPrecision,
    ) -> Result<Local, Fault> {
        let device = key_of(gpu);
        (self.announce)(&device);
        let backend = match gpu {
            None => Cpu::new(subgraph, weights, capacity, precision)
                .map(|cpu| Local::Cpu(Box::new(cpu), self.off_device.clone())),
            Some((target, choices)) => match self.context(target.clone()).await {
                Ok(context) => {
                    let gpu = Gpu::new(Arc::clone(&context), subgraph, weights, capacity, choices);
                    context.drive(gpu).await.map(|gpu| Local::Gpu(Box::new(gpu)))
                }
                Err(fault) => Err(fault),
            },
        };
        backend.map_err(|fault| fault.on(&device))
    }

    async fn encode(&mut self, tile: &Pixels) -> Result<Vec<f32>, Fault> {
        let encoder = self.encoder.as_mut().ok_or_else(Fault::misunderstood)?;
        (self.announce)(&encoder.device);
        let contexts: Vec<&Context> = self.contexts.iter().map(|(_, context)| &**context).collect();
        Context::drive_all(&contexts, encoder.encode(tile)).await.map_err(|fault| fault.on(&encoder.device))
    }

    /// The worker sleeps whenever the graph waits for a device.
    async fn with_graph<T>(
        &mut self,
        graph: GraphId,
        work: impl AsyncFnOnce(&mut Chain<Local>) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let contexts: Vec<&Context> = self.contexts.iter().map(|(_, context)| &**context).collect();
        Context::drive_all(&contexts, work(self.graphs.get_mut(&graph).ok_or_else(Fault::misunderstood)?))
            .await
    }

    async fn answer(&mut self, call: Call) -> Result<Reply, Fault> {
        match call {
            Call::Adapters(api) => {
                Ok(Reply::Adapters(self.adapters(api).await.iter().map(|(info, _)| info.clone()).collect()))
            }
            Call::Open(target) => self.context(target).await.map(|_| Reply::Opened),
            Call::WhyNoVulkanAdapter => Ok(Reply::Reason(gpu::why_no_vulkan_adapter())),
            Call::Invoke(target, invocation) => {
                let context = self.context(target).await?;
                context.drive(invocation.run(&context)).await.map(Reply::Written)
            }
            Call::Sweep(target, block) => {
                let context = self.context(target).await?;
                let patterns =
                    self.patterns.take().map_or_else(|| Patterns::new(Arc::clone(&context)), Ok)?;
                context.drive(self.patterns.insert(patterns).sweep(block)).await.map(Reply::Swept)
            }
            Call::Probe { target, requirement, variant, sizes, runs } => {
                let variant = Variant::named(&variant).ok_or_else(Fault::misunderstood)?;
                let full_size = if requirement.is_timed() {
                    Some(self.full_size(&target, requirement, sizes).await?)
                } else {
                    None
                };
                let context = self.context(target).await?;
                context
                    .drive(probe::measure(&context, requirement, variant, full_size.as_deref(), runs))
                    .await
                    .map(Reply::Measured)
            }
            Call::Race { target, requirement, variants } => {
                let [first, second] =
                    variants.map(|name| Variant::named(&name).ok_or_else(Fault::misunderstood));
                let full_size = self.full_size(&target, requirement, None).await?;
                let context = self.context(target).await?;
                context
                    .drive(probe::race(&context, requirement, [first?, second?], &full_size))
                    .await
                    .map(Reply::Raced)
            }
            Call::TimeCpu { requirement, precision } => {
                self.off_device.during(probe::time_cpu(requirement, precision)).await.map(Reply::CpuTiming)
            }
            Call::Memory(adapter) => Ok(Reply::Memory(Memory::of(&self.adapter(&adapter).await?))),
            Call::Load { graph, .. } if self.graphs.contains_key(&graph) => Err(Fault::misunderstood()),
            Call::Load { graph, role, location, fingerprint, capacity, fusion, parts } => {
                self.full_size = None;
                let network = self.off_device.during(async { reopen(&location, fingerprint, role) }).await?;
                let chain = self.load(network, capacity, fusion, &parts).await?;
                Ok(allocated(self.graphs.entry(graph).or_insert(chain)))
            }
            Call::Grow(graph, pages) => {
                self.with_graph(graph, async |chain| chain.grow(pages).await.map(|()| allocated(chain))).await
            }
            Call::Step(graph, batches) => {
                self.with_graph(graph, async |chain| {
                    for batch in batches {
                        chain.submit(batch).await?;
                    }
                    chain.collect().await.map(Reply::Stepped)
                })
                .await
            }
            Call::Time(graph, batch) => {
                self.with_graph(graph, async |chain| chain.time(&batch).await.map(Reply::Times)).await
            }
            Call::LoadEncoder { location, fingerprint, capacities, fusion, gpu, precision } => {
                (self.full_size, self.encoder) = (None, None);
                let network =
                    self.off_device.during(async { reopen(&location, fingerprint, Role::Model) }).await?;
                let encoder = network.vision.map_err(|_| Fault::misunderstood())?.encoder;
                let mut load = async |Stage { graph, weights, .. }: &Stage, capacity| {
                    self.backend(graph.whole(fusion).into(), weights, capacity, gpu.as_ref(), precision).await
                };
                let backends = [
                    load(&encoder.tower, capacities[0]).await?,
                    load(&encoder.projector, capacities[1]).await?,
                ];
                self.encoder = Some(LoadedEncoder { encoder, backends, device: key_of(gpu.as_ref()) });
                Ok(Reply::Opened)
            }
            Call::Encode(tile) => self.encode(&tile).await.map(Reply::Vectors),
            Call::UnloadEncoder => {
                self.encoder = None;
                Ok(Reply::Unloaded)
            }
            Call::Unload(graph) => {
                // A device keeps the buffers of a step that is in flight.
                self.with_graph(graph, async |chain| chain.drain().await).await?;
                self.graphs.remove(&graph);
                Ok(Reply::Unloaded)
            }
        }
    }

    pub(super) async fn respond(&mut self, call: Call) -> Result<Reply, Fault> {
        let reply = match self.shared.clone() {
            Some(shared) => shared.watch(self.answer(call)).await,
            None => self.answer(call).await,
        };
        match reply {
            Err(fault) => Err(self.explain(fault).await),
            reply => reply,
        }
    }
}

fn key_of(gpu: Option<&(Target, Choices)>) -> String {
    gpu.map_or(Device::Cpu, |(target, _)| Device::Gpu(target.adapter.clone())).key()
}

fn allocated(chain: &Chain<Local>) -> Reply {
    Reply::Allocated(chain.backends().map(Local::allocated).collect())
}

/// An answer must not go on with other weights than it began with.
fn reopen(location: &Location, fingerprint: u64, role: Role) -> Result<Network, Fault> {
    let checkpoint =
        Checkpoint::open(location).ok().filter(|checkpoint| checkpoint.fingerprint() == fingerprint);
    let network = checkpoint.and_then(|checkpoint| arch::build_as(&checkpoint, role).ok());
    let changed =
        || Fault::new(FaultKind::Permanent, "the model's files were changed or removed; load it again");
    network.ok_or_else(changed)
}
