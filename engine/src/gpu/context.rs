//! A wgpu device whose every failure comes back as a [`Fault`], and whose every wait has a deadline.

use std::collections::HashMap;
use std::pin::Pin;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::task::{self, Poll, Waker};
use std::time::Duration;

use keel_core::{Fault, FaultKind};
use keel_shaders::{Capabilities, Variant};
use serde::{Deserialize, Serialize};
use wgpu::{Buffer, BufferUsages};

use super::adapter::{Class, Profile, features_for};
use super::errors::{Scopes, driver, fault_of};
use super::requirements::{Detail, Requirement};
use super::wait::{Submission, Waiting};
use crate::graph::Heartbeat;
use crate::platform;
use crate::progress::Meter;

/// Larger buffers get allocations of their own. Packing matrices into big blocks would waste a tenth of a card.
const BLOCK_BYTES: u64 = 4 << 20;

pub(crate) struct Context {
    pub(super) device: wgpu::Device,
    pub(super) queue: wgpu::Queue,
    /// Whether Keel opened it.
    is_own: bool,
    pub(super) class: Class,
    pub(super) heartbeat: Heartbeat,
    pub(crate) meter: Arc<Meter>,
    /// What an application allows each submission on its device.
    pub(super) time_budget: Option<Duration>,
    /// Kept only under a budget.
    latest: Mutex<Option<Submission>>,
    waiting: Waiting,
    /// The first failure. Nothing on the device is trusted after it.
    failure: Arc<OnceLock<Fault>>,
    layouts: Mutex<HashMap<Vec<(u32, Access)>, wgpu::BindGroupLayout>>,
    /// The verdicts that a browser has yet to give on pipelines.
    builds: Mutex<Vec<Verdict>>,
    /// By their source, and again by variant, which saves writing the source out.
    compiled: Mutex<HashMap<(String, wgpu::BindGroupLayout), Pipeline>>,
    pipelines: Mutex<HashMap<(&'static str, Detail), Pipeline>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Access {
    Uniform,
    Read,
    Write,
}

type Verdict = Pin<Box<dyn Future<Output = Result<(), Fault>> + Send>>;

pub(super) type Pipeline = wgpu::ComputePipeline;

/// The buffers of one dispatch.
pub(super) struct Bindings {
    pub group: wgpu::BindGroup,
    layout: wgpu::BindGroupLayout,
    buffers: Vec<(u32, Access, Buffer)>,
}

impl Bindings {
    pub(super) fn buffer(&self, binding: u32) -> Option<&Buffer> {
        self.buffers.iter().find(|(number, ..)| *number == binding).map(|(.., buffer)| buffer)
    }
}

/// A browser would free the device's memory only when it next collects garbage.
impl Drop for Context {
    fn drop(&mut self) {
        if platform::IS_BROWSER && self.is_own {
            self.device.destroy();
        }
    }
}

impl Context {
    /// Enables only what `capabilities` needs, so that a feature which is not used cannot get in the way.
    pub(crate) async fn open(
        adapter: &wgpu::Adapter,
        capabilities: Capabilities,
        limits: wgpu::Limits,
        timeout: Duration,
        heartbeat: Heartbeat,
    ) -> Result<Self, Fault> {
        let descriptor = wgpu::DeviceDescriptor {
            required_features: features_for(capabilities)
                | (adapter.features() & wgpu::Features::TIMESTAMP_QUERY),
            required_limits: limits,
            // SAFETY: this admits cooperative matrices, whose bounds no driver checks. They are loaded from whole pages
            // of the cache and whole bands of a prepared input, and stored only where `stores_directly` finds room.
            experimental_features: unsafe { wgpu::ExperimentalFeatures::enabled() },
            memory_hints: wgpu::MemoryHints::Manual {
                suballocated_device_memory_block_size: BLOCK_BYTES..BLOCK_BYTES,
            },
            ..Default::default()
        };
        let opened = adapter.request_device(&descriptor).await;
        let (device, queue) = opened.map_err(|error| driver(format!("the device did not open: {error}")))?;

        let mut context = Self::borrow(adapter, device.clone(), queue, timeout, heartbeat);
        context.is_own = true;
        let on_error = Arc::clone(&context.failure);
        let on_loss = Arc::clone(&context.failure);
        device.on_uncaptured_error(Arc::new(move |error: wgpu::Error| {
            on_error.get_or_init(|| fault_of(&error));
        }));
        device.set_device_lost_callback(move |_, words| {
            on_loss.get_or_init(|| driver(format!("the device was lost: {words}")));
        });
        Ok(context)
    }

    /// It hears of no error, so all work on it must be watched with `SharedDevice::watch`.
    pub(super) fn borrow(
        adapter: &wgpu::Adapter,
        device: wgpu::Device,
        queue: wgpu::Queue,
        timeout: Duration,
        heartbeat: Heartbeat,
    ) -> Self {
        let (failure, builds, layouts, compiled, pipelines) = Default::default();
        Self {
            device,
            queue,
            is_own: false,
            class: Class::of(&adapter.get_info()),
            heartbeat,
            meter: Arc::default(),
            time_budget: None,
            latest: Mutex::default(),
            waiting: Waiting::new(timeout),
            failure,
            builds,
            layouts,
            compiled,
            pipelines,
        }
    }

    pub(super) fn is_software(&self) -> bool {
        self.class == Class::Software
    }

    pub(super) fn profile(&self) -> Profile {
        Profile { class: self.class, largest_binding: self.largest_binding() }
    }

    /// What the driver has really handed over, where wgpu knows.
    pub(crate) fn allocated(&self) -> Option<u64> {
        self.device.generate_allocator_report().map(|report| report.total_reserved_bytes)
    }

    pub(super) fn healthy(&self) -> Result<(), Fault> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// The most bytes that a kernel can see of one buffer.
    pub(super) fn largest_binding(&self) -> usize {
        let limits = self.device.limits();
        limits.max_storage_buffer_binding_size.min(limits.max_buffer_size).min(u32::MAX.into()) as usize
    }

    /// A zeroed buffer that kernels can bind whole.
    pub(super) fn storage(&self, what: &str, bytes: usize) -> Result<Buffer, Fault> {
        if bytes > self.largest_binding() {
            let limit = self.largest_binding();
            let detail = format!("{what} needs {bytes} bytes in one buffer, and the device allows {limit}");
            return Err(Fault::new(FaultKind::Permanent, detail));
        }
        let copies = BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        self.buffer(what, bytes, BufferUsages::STORAGE | copies)
    }

    pub(super) fn buffer(&self, what: &str, bytes: usize, usage: BufferUsages) -> Result<Buffer, Fault> {
        let size = bytes.max(1).next_multiple_of(16) as u64;
        let descriptor = wgpu::BufferDescriptor { label: Some(what), size, usage, mapped_at_creation: false };
        let buffer = self.device.create_buffer(&descriptor);
        self.healthy().map(|()| buffer)
    }

    pub(super) fn bind(&self, buffers: &[(u32, Access, &Buffer)]) -> Result<Bindings, Fault> {
        let pattern = buffers.iter().map(|&(binding, access, _)| (binding, access)).collect();
        let mut layouts = self.layouts.lock().unwrap_or_else(PoisonError::into_inner);
        let layout = layouts.entry(pattern).or_insert_with_key(|pattern| self.layout(pattern)).clone();
        let entry = |&(binding, _, buffer): &(u32, Access, _)| wgpu::BindGroupEntry {
            binding,
            resource: Buffer::as_entire_binding(buffer),
        };
        let entries: Vec<_> = buffers.iter().map(entry).collect();
        let descriptor = wgpu::BindGroupDescriptor { label: None, layout: &layout, entries: &entries };
        let group = self.device.create_bind_group(&descriptor);
        let buffers =
            buffers.iter().map(|&(binding, access, buffer)| (binding, access, buffer.clone())).collect();
        self.healthy().map(|()| Bindings { group, layout, buffers })
    }

    /// Has `bindings` use `new` wherever they use `old`.
    pub(super) fn rebind(&self, bindings: &mut Bindings, old: &Buffer, new: &Buffer) -> Result<(), Fault> {
        if bindings.buffers.iter().any(|(.., buffer)| buffer == old) {
            let swapped = (bindings.buffers.iter()).map(|(binding, access, buffer)| {
                (*binding, *access, if buffer == old { new } else { buffer })
            });
            *bindings = self.bind(&swapped.collect::<Vec<_>>())?;
        }
        Ok(())
    }

    fn layout(&self, pattern: &[(u32, Access)]) -> wgpu::BindGroupLayout {
        let entry = |&(binding, access): &(u32, Access)| {
            let ty = match access {
                Access::Uniform => wgpu::BufferBindingType::Uniform,
                _ => wgpu::BufferBindingType::Storage { read_only: access == Access::Read },
            };
            let ty = wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None };
            wgpu::BindGroupLayoutEntry { binding, visibility: wgpu::ShaderStages::COMPUTE, ty, count: None }
        };
        let entries: Vec<_> = pattern.iter().map(entry).collect();
        self.device
            .create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries })
    }

    /// Compiles a variant as a module of its own, the first time it is asked for.
    pub(super) fn pipeline(
        &self,
        requirement: Requirement,
        variant: &'static Variant,
        bindings: &Bindings,
    ) -> Result<Pipeline, Fault> {
        let mut pipelines = self.pipelines.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(pipeline) = pipelines.get(&(variant.name, requirement.detail)) {
            return Ok(pipeline.clone());
        }
        let pipeline = self.compile(variant.name, requirement.wgsl(variant)?, bindings)?;
        pipelines.insert((variant.name, requirement.detail), pipeline.clone());
        Ok(pipeline)
    }

    pub(super) fn compile(&self, name: &str, wgsl: String, bindings: &Bindings) -> Result<Pipeline, Fault> {
        let mut compiled = self.compiled.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (wgsl, bindings.layout.clone());
        if let Some(pipeline) = compiled.get(&key) {
            return Ok(pipeline.clone());
        }
        self.healthy()?;
        (self.heartbeat)();
        let scopes = Scopes::push(&self.device);
        let label = Some(name);
        let source =
            wgpu::ShaderModuleDescriptor { label, source: wgpu::ShaderSource::Wgsl(key.0.as_str().into()) };
        // SAFETY: every loop in the kernels ends, and every index follows from tensor shapes that
        // were checked at load, from token ids checked at submission, and from the scheduler's pages.
        // A reproduction is such a kernel with its inputs, which the user has asked to run in a worker process.
        let module = unsafe {
            self.device.create_shader_module_trusted(source, wgpu::ShaderRuntimeChecks::unchecked())
        };
        let layout = self.device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
            label,
            bind_group_layouts: &[Some(&bindings.layout)],
            immediate_size: 0,
        });
        let pipeline = self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label,
            layout: Some(&layout),
            module: &module,
            entry_point: Some("main"),
            compilation_options: wgpu::PipelineCompilationOptions {
                constants: &[],
                zero_initialize_workgroup_memory: false,
            },
            cache: None,
        });
        self.judge_build(name, scopes)?;

        compiled.insert(key, pipeline.clone());
        Ok(pipeline)
    }

    /// Vulkan refuses a kernel by losing the device, so a loss during the build is a rejection too. A browser tells
    /// only later, and the next wait then gives its verdict.
    fn judge_build(&self, name: &str, scopes: Scopes) -> Result<(), Fault> {
        let (name, errors) = (name.to_string(), scopes.pop());
        let rejected = move |fault: Fault| match fault.kind {
            FaultKind::OutOfMemory => fault,
            _ => Fault::new(FaultKind::Rejected, format!("{name} did not build: {fault}")),
        };
        cfg_select! {
            target_family = "wasm" => {
                let verdict = Box::pin(async move { errors.await.map_err(rejected) });
                self.builds.lock().unwrap_or_else(PoisonError::into_inner).push(verdict);
                Ok(())
            }
            _ => pollster::block_on(errors).and_then(|()| self.healthy()).map_err(rejected),
        }
    }

    /// `then` may ask for buffers to be mapped, which the submission's wait covers too.
    pub(super) fn submit(
        &self,
        commands: impl IntoIterator<Item = wgpu::CommandBuffer>,
        then: impl FnOnce(),
    ) -> Result<Submission, Fault> {
        (self.heartbeat)();
        let index = self.queue.submit(commands);
        self.healthy()?;
        then();
        let submission = Submission::watch(index, &self.queue)?;
        *self.latest.lock().unwrap_or_else(PoisonError::into_inner) =
            self.time_budget.map(|_| submission.clone());
        Ok(submission)
    }

    /// Under a budget, waits for the latest submission. A frame then never queues behind more than one.
    pub(super) async fn take_turn(&self) -> Result<(), Fault> {
        let latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner).take();
        let Some(latest) = latest else { return Ok(()) };
        self.wait(latest).await
    }

    pub(super) async fn wait(&self, submission: Submission) -> Result<(), Fault> {
        let waited = self.waiting.wait(submission).await;
        let builds = std::mem::take(&mut *self.builds.lock().unwrap_or_else(PoisonError::into_inner));
        for verdict in builds.into_iter().filter(|_| waited.is_ok()) {
            verdict.await?;
        }
        self.healthy().and(waited)
    }

    pub(crate) async fn drive<T>(&self, work: impl Future<Output = T>) -> T {
        Self::drive_all(&[self], work).await
    }

    /// Runs `work`, which waits for these devices. Only a browser polls them by itself.
    #[cfg_attr(target_family = "wasm", expect(unused_variables))]
    pub(crate) async fn drive_all<T>(contexts: &[&Self], work: impl Future<Output = T>) -> T {
        cfg_select! {
            target_family = "wasm" => work.await,
            _ => Self::block_on_all(contexts, work),
        }
    }

    #[cfg(test)]
    pub(crate) fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        Self::block_on_all(&[self], work)
    }

    /// Runs `work` to its end on this thread, which sleeps whenever that waits for one of these devices.
    #[cfg(not(target_family = "wasm"))]
    fn block_on_all<T>(contexts: &[&Self], work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        loop {
            match work.as_mut().poll(&mut task::Context::from_waker(Waker::noop())) {
                Poll::Ready(result) => return result,
                Poll::Pending => contexts.iter().for_each(|context| context.waiting.block(&context.device)),
            }
        }
    }
}
