//! Builds a plan's pipelines on a thread of their own, while its weights are uploaded.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;

use keel_core::Fault;
use keel_shaders::Variant;

use super::context::{Bindings, Context, Pipeline};
use super::requirements::Requirement;

/// Fewer weights than this are there before a thread would have got far.
const MIN_WEIGHT_BYTES: usize = 1 << 18;

type Kernels = VecDeque<(Requirement, &'static Variant, Bindings)>;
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

    pub(super) fn finish(mut self) -> Built {
        match self.thread.take() {
            Some(thread) => thread.join().unwrap_or_else(|panic| Err(Fault::panicked(&*panic))),
            None => build(&self.context, &self.kernels),
        }
    }
}

/// After an upload has failed, the thread builds no more than the pipeline that it is at.
impl Drop for Building {
    fn drop(&mut self) {
        self.kernels.lock().unwrap_or_else(PoisonError::into_inner).clear();
    }
}

fn build(context: &Context, kernels: &Mutex<Kernels>) -> Built {
    let kernels = std::iter::from_fn(|| kernels.lock().unwrap_or_else(PoisonError::into_inner).pop_front());
    let one = |(requirement, variant, bindings): (Requirement, &'static Variant, Bindings)| {
        Ok((context.pipeline(requirement, variant, &bindings)?, bindings))
    };
    kernels.map(one).collect()
}
