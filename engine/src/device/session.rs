//! The worker's side: it holds the device and the loaded model, and answers calls.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use keel_shaders::Variant;

use super::protocol::{Call, Reply, Target};
use super::worker::Handler;
use crate::arch;
use crate::cpu::Cpu;
use crate::format::{Checkpoint, Location};
use crate::gpu::{self, AdapterInfo, Api, Context, Gpu, probe};
use crate::graph::{Backend, Fault, FaultKind, Graph, Pulse};

const PULSE_INTERVAL: Duration = Duration::from_millis(200);

pub(super) struct Session {
    pulse: Pulse,
    /// Set during work that touches no driver. That cannot hang, so a timer pulses for it.
    off_device: Arc<AtomicBool>,
    backend: Option<(Box<dyn Backend>, bool)>,
    context: Option<(Target, Arc<Context>)>,
    adapters: HashMap<Api, Vec<(AdapterInfo, wgpu::Adapter)>>,
}

impl Session {
    pub(super) fn new(pulse: Pulse) -> Self {
        let off_device = Arc::new(AtomicBool::new(false));
        let (flag, timer_pulse) = (Arc::downgrade(&off_device), Arc::downgrade(&pulse));
        // If it cannot start, long work on the CPU meets the same deadline as a GPU's.
        let _ = std::thread::Builder::new().name("keel-pulse".into()).spawn(move || {
            while let Some(off_device) = flag.upgrade().map(|flag| flag.load(Ordering::Relaxed)) {
                timer_pulse.upgrade().filter(|_| off_device).inspect(|pulse| pulse());
                std::thread::sleep(PULSE_INTERVAL);
            }
        });
        Self { pulse, off_device, backend: None, context: None, adapters: HashMap::new() }
    }

    fn adapters(&mut self, api: Api) -> &[(AdapterInfo, wgpu::Adapter)] {
        self.adapters.entry(api).or_insert_with(|| gpu::adapters(api))
    }

    fn context(&mut self, target: Target) -> Result<Arc<Context>, Fault> {
        if let Some((_, context)) = self.context.as_ref().filter(|(open, _)| *open == target) {
            return Ok(Arc::clone(context));
        }
        self.context = None;
        let pulse = Arc::clone(&self.pulse);
        let found = self.adapters(target.adapter.api).iter().find(|(info, _)| *info == target.adapter);
        let (_, adapter) =
            found.ok_or_else(|| Fault::new(FaultKind::Driver, "the adapter has disappeared"))?;
        let context =
            Arc::new(Context::open(adapter, target.capabilities, adapter.limits(), target.timeout, pulse)?);
        self.context = Some((target, Arc::clone(&context)));
        Ok(context)
    }

    fn answer(&mut self, call: Call) -> Result<Reply, Fault> {
        match call {
            Call::Adapters(api) => {
                Ok(Reply::Adapters(self.adapters(api).iter().map(|(info, _)| info.clone()).collect()))
            }
            Call::Probe { target, need, variant, timed } => {
                let variant = Variant::named(&variant).ok_or_else(Fault::misunderstood)?;
                probe::measure(&self.context(target)?, need, variant, timed).map(Reply::Measured)
            }
            Call::Load { location, fingerprint, capacity, gpu } => {
                self.off_device.store(true, Ordering::Relaxed);
                let graph = reopen(&location, fingerprint)?;
                self.off_device.store(gpu.is_none(), Ordering::Relaxed);
                self.backend = Some(match gpu {
                    Some((target, choices)) => {
                        (Box::new(Gpu::new(self.context(target)?, graph, capacity, &choices)?), false)
                    }
                    None => (Box::new(Cpu::new(graph, capacity)?), true),
                });
                Ok(Reply::Loaded)
            }
            Call::Step(batch) => {
                let (backend, on_cpu) = self.backend.as_mut().ok_or_else(Fault::misunderstood)?;
                self.off_device.store(*on_cpu, Ordering::Relaxed);
                backend.step(&batch).map(Reply::Predictions)
            }
        }
    }
}

impl Handler for Session {
    fn handle(&mut self, call: Call) -> Result<Reply, Fault> {
        let reply = self.answer(call);
        self.off_device.store(false, Ordering::Relaxed);
        reply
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
