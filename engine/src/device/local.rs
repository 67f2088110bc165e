//! Either backend, as a worker holds it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use keel_core::{Batch, Fault, PerGroup};

use crate::cpu::Cpu;
use crate::gpu::Gpu;
use crate::graph::{Backend, Results, StepTimes, Value};

/// Set during work that touches no driver. That cannot hang, so a timer sends its heartbeats.
#[derive(Clone, Default)]
pub(super) struct OffDevice(pub Arc<AtomicBool>);

impl OffDevice {
    pub(super) async fn during<T>(&self, work: impl Future<Output = T>) -> T {
        self.0.store(true, Ordering::Relaxed);
        let result = work.await;
        self.0.store(false, Ordering::Relaxed);
        result
    }
}

pub(super) enum Local {
    Cpu(Box<Cpu>, OffDevice),
    Gpu(Box<Gpu>),
}

impl Local {
    /// The bytes that its device has allocated, where that is known.
    pub(super) fn allocated(&self) -> Option<u64> {
        if let Self::Gpu(gpu) = self { gpu.allocated() } else { None }
    }
}

impl Backend for Local {
    async fn submit(&mut self, batch: &Batch, segment: usize, reads: &[Value]) -> Result<(), Fault> {
        match self {
            Self::Cpu(cpu, off_device) => off_device.during(cpu.submit(batch, segment, reads)).await,
            Self::Gpu(gpu) => gpu.submit(batch, segment, reads).await,
        }
    }

    async fn collect(&mut self) -> Result<Results, Fault> {
        match self {
            Self::Cpu(cpu, _) => cpu.collect().await,
            Self::Gpu(gpu) => gpu.collect().await,
        }
    }

    async fn time(&mut self, batch: &Batch, segment: usize, times: &mut StepTimes) -> Result<(), Fault> {
        match self {
            Self::Cpu(cpu, off_device) => off_device.during(cpu.time(batch, segment, times)).await,
            Self::Gpu(gpu) => gpu.time(batch, segment, times).await,
        }
    }

    async fn grow(&mut self, pages: PerGroup<usize>) -> Result<(), Fault> {
        match self {
            Self::Cpu(cpu, off_device) => off_device.during(cpu.grow(pages)).await,
            Self::Gpu(gpu) => gpu.grow(pages).await,
        }
    }

    fn write(&mut self, value: Value, vectors: &[f32]) -> Result<(), Fault> {
        match self {
            Self::Cpu(cpu, _) => cpu.write(value, vectors),
            Self::Gpu(gpu) => gpu.write(value, vectors),
        }
    }

    fn is_too_long(&self, batch: &Batch) -> bool {
        matches!(self, Self::Gpu(gpu) if gpu.is_too_long(batch))
    }
}
