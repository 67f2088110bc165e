//! Builds a plan's pipelines on a thread of their own, while its weights are uploaded.

use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;

use keel_core::{Fault, FaultKind};
use keel_shaders::Variant;

use super::context::{Bindings, Context, Pipeline};
use super::errors::watch;
use super::requirements::Requirement;

/// Fewer weights than this are there before a thread would have got far.
const MIN_WEIGHT_BYTES: usize = 1 << 18;

type Kernels = Vec<(Requirement, &'static Variant, Bindings)>;
type Built = Result<Vec<(Pipeline, Bindings)>, Fault>;

pub(super) struct Building {
    context: Arc<Context>,
    /// Whoever builds them takes them.
    kernels: Arc<Mutex<Kernels>>,
    thread: Option<JoinHandle<Built>>,
}

impl Building {
    pub(super) fn start(context: &Arc<Context>, kernels: Kernels, weight_bytes: usize) -> Self {
        let (context, kernels) = (Arc::clone(context), Arc::new(Mutex::new(kernels)));
        // OpenGL has one context, which a compiler would hold for longer than an upload may wait.
        let is_worth_it =
            weight_bytes >= MIN_WEIGHT_BYTES && context.device.adapter_info().backend != wgpu::Backend::Gl;
        let (own_context, own_kernels) = (Arc::clone(&context), Arc::clone(&kernels));
        // Shader compilers recurse deeply.
        let thread = std::thread::Builder::new().name("keel-build".into()).stack_size(16 << 20);
        let thread =
            is_worth_it.then(|| thread.spawn(move || build(&own_context, &own_kernels)).ok()).flatten();
        Self { context, kernels, thread }
    }

    pub(super) fn finish(self) -> Built {
        match self.thread {
            Some(thread) => thread.join().unwrap_or_else(|panic| Err(Fault::panicked(&*panic))),
            None => build(&self.context, &self.kernels),
        }
    }
}

fn build(context: &Context, kernels: &Mutex<Kernels>) -> Built {
    let kernels = std::mem::take(&mut *kernels.lock().unwrap_or_else(PoisonError::into_inner));
    let one = |(requirement, variant, bindings): (Requirement, &'static Variant, Bindings)| {
        // Its errors are caught on this thread, so that the upload does not take them for its own.
        let pipeline = watch(&context.device, || context.pipeline(requirement, variant, &bindings));
        let rejected = |fault: Fault| match fault.kind {
            FaultKind::Rejected => fault,
            _ => Fault::new(FaultKind::Rejected, format!("{} did not build: {fault}", variant.name)),
        };
        Ok((pipeline.map_err(rejected)?, bindings))
    };
    kernels.into_iter().map(one).collect()
}
