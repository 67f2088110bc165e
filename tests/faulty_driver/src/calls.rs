//! The calls in which faults are committed.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Mutex;
use std::time::Duration;

use ash::vk;

use crate::orders::{self, Order};
use crate::{chain, spirv};

struct Pipeline {
    module: Vec<u32>,
    /// A hash of the module, as the file `pipelines` lists it.
    name: String,
    layout: vk::PipelineLayout,
    /// By the order that each was miscompiled for. None if that changed nothing.
    twins: BTreeMap<Vec<String>, Option<vk::Pipeline>>,
}

static MODULES: Mutex<BTreeMap<vk::ShaderModule, Vec<u32>>> = Mutex::new(BTreeMap::new());
static PIPELINES: Mutex<BTreeMap<vk::Pipeline, Pipeline>> = Mutex::new(BTreeMap::new());
static BOUND: Mutex<BTreeMap<vk::CommandBuffer, vk::Pipeline>> = Mutex::new(BTreeMap::new());
static BUFFERS: Mutex<BTreeMap<vk::Buffer, u64>> = Mutex::new(BTreeMap::new());

/// A buffer that can `rot` has at least this many bytes.
const LARGE: u64 = 64 << 20;

impl Order {
    /// For the faults named `VERB-FEATURE`.
    fn strikes_module(&self, verb: &str, module: &[u32]) -> bool {
        self.name.strip_prefix(verb).is_some_and(|feature| spirv::uses(module, feature))
            && self.strikes(&self.name)
    }

    fn miscompile(&self, Pipeline { module, name, .. }: &Pipeline) -> Option<Vec<u32>> {
        let changed = match self.name.as_str() {
            "miscompile" => {
                let [right, wrong] = [0, 1].map(|at| spirv::Instruction::named(&self.arguments[at]));
                spirv::substituted(module, right, wrong)
            }
            "skew" if self.arguments.get(1).is_none_or(|only| only == name) => {
                spirv::skewed(module, self.factor(2.0))
            }
            _ => return None,
        };
        (changed != *module).then_some(changed)
    }
}

pub(crate) unsafe extern "system" fn allocate(
    device: vk::Device,
    info: *const vk::MemoryAllocateInfo<'_>,
    allocator: *const vk::AllocationCallbacks<'_>,
    memory: *mut vk::DeviceMemory,
) -> vk::Result {
    if Order::now().strikes("oom") {
        return vk::Result::ERROR_OUT_OF_DEVICE_MEMORY;
    }
    // SAFETY: the arguments go on unchanged.
    unsafe { (chain::device(device).calls.fp_v1_0().allocate_memory)(device, info, allocator, memory) }
}

pub(crate) unsafe extern "system" fn create_buffer(
    device: vk::Device,
    info: &vk::BufferCreateInfo<'_>,
    allocator: *const vk::AllocationCallbacks<'_>,
    buffer: *mut vk::Buffer,
) -> vk::Result {
    // SAFETY: the arguments go on unchanged.
    unsafe {
        let result = (chain::device(device).calls.fp_v1_0().create_buffer)(device, info, allocator, buffer);
        if result == vk::Result::SUCCESS
            && info.size >= LARGE
            && info.usage.contains(vk::BufferUsageFlags::STORAGE_BUFFER)
        {
            BUFFERS.lock().unwrap().insert(*buffer, info.size);
        }
        result
    }
}

pub(crate) unsafe extern "system" fn destroy_buffer(
    device: vk::Device,
    buffer: vk::Buffer,
    allocator: *const vk::AllocationCallbacks<'_>,
) {
    BUFFERS.lock().unwrap().remove(&buffer);
    // SAFETY: the arguments go on unchanged.
    unsafe { (chain::device(device).calls.fp_v1_0().destroy_buffer)(device, buffer, allocator) }
}

pub(crate) unsafe extern "system" fn create_module(
    device: vk::Device,
    info: &vk::ShaderModuleCreateInfo<'_>,
    allocator: *const vk::AllocationCallbacks<'_>,
    module: *mut vk::ShaderModule,
) -> vk::Result {
    // SAFETY: the arguments go on unchanged, and `info` gives the size of its code.
    unsafe {
        let result =
            (chain::device(device).calls.fp_v1_0().create_shader_module)(device, info, allocator, module);
        MODULES
            .lock()
            .unwrap()
            .insert(*module, std::slice::from_raw_parts(info.p_code, info.code_size / 4).to_vec());
        result
    }
}

/// wgpu creates one at a time.
pub(crate) unsafe extern "system" fn create_pipelines(
    device: vk::Device,
    cache: vk::PipelineCache,
    count: u32,
    info: &vk::ComputePipelineCreateInfo<'_>,
    allocator: *const vk::AllocationCallbacks<'_>,
    pipeline: *mut vk::Pipeline,
) -> vk::Result {
    assert_eq!(count, 1);
    let module = MODULES.lock().unwrap()[&info.stage.module].clone();
    let order = Order::now();
    if order.strikes_module("crash-", &module) {
        std::process::abort();
    }
    let is_rejected = order.strikes_module("reject-", &module);
    let mut hasher = DefaultHasher::new();
    module.hash(&mut hasher);
    let name = format!("{:016x}", hasher.finish());
    orders::append("pipelines", &format!("{name}\n"));
    orders::keep(&format!("{name}.spv"), &module);
    // SAFETY: the arguments go on unchanged, and `pipeline` has room for one.
    unsafe {
        if is_rejected {
            *pipeline = vk::Pipeline::null();
            return vk::Result::ERROR_UNKNOWN;
        }
        let create = chain::device(device).calls.fp_v1_0().create_compute_pipelines;
        let result = create(device, cache, count, info, allocator, pipeline);
        PIPELINES
            .lock()
            .unwrap()
            .insert(*pipeline, Pipeline { module, name, layout: info.layout, twins: BTreeMap::new() });
        result
    }
}

/// A miscompiled twin is built only now, so that a kernel can go wrong while it is in use.
pub(crate) unsafe extern "system" fn bind_pipeline(
    commands: vk::CommandBuffer,
    point: vk::PipelineBindPoint,
    handle: vk::Pipeline,
) {
    let calls = &chain::device(commands).calls;
    let order = Order::now();
    BOUND.lock().unwrap().insert(commands, handle);
    let twin = PIPELINES.lock().unwrap().get_mut(&handle).and_then(|pipeline| {
        let key = [std::slice::from_ref(&order.name), &order.arguments].concat();
        if !pipeline.twins.contains_key(&key) {
            let twin = order.miscompile(pipeline).map(|module| build(calls, &module, pipeline.layout));
            pipeline.twins.insert(key.clone(), twin);
        }
        pipeline.twins[&key]
    });
    // SAFETY: a twin has the layout of the pipeline that it stands in for.
    unsafe {
        calls.cmd_bind_pipeline(
            commands,
            point,
            twin.filter(|_| order.strikes(&order.name)).unwrap_or(handle),
        )
    }
}

fn build(calls: &ash::Device, code: &[u32], layout: vk::PipelineLayout) -> vk::Pipeline {
    // SAFETY: the code is valid, and wgpu keeps a layout for as long as a pipeline that has it.
    unsafe {
        let module =
            calls.create_shader_module(&vk::ShaderModuleCreateInfo::default().code(code), None).unwrap();
        let stage = vk::PipelineShaderStageCreateInfo::default().stage(vk::ShaderStageFlags::COMPUTE);
        let info =
            vk::ComputePipelineCreateInfo::default().stage(stage.module(module).name(c"main")).layout(layout);
        let built = calls.create_compute_pipelines(vk::PipelineCache::null(), &[info], None).unwrap();
        calls.destroy_shader_module(module, None);
        built[0]
    }
}

pub(crate) unsafe extern "system" fn dispatch(
    commands: vk::CommandBuffer,
    across: u32,
    down: u32,
    deep: u32,
) {
    let order = Order::now();
    let bound = BOUND.lock().unwrap()[&commands];
    if order.strikes_module("wrong-", &PIPELINES.lock().unwrap()[&bound].module) {
        return;
    }
    let large = BUFFERS.lock().unwrap().first_key_value().map(|(buffer, size)| (*buffer, *size));
    if let Some((buffer, size)) = large.filter(|_| order.strikes("rot")) {
        // SAFETY: the word is within a live buffer, and wgpu lets all storage be copied to.
        unsafe {
            chain::device(commands).calls.cmd_fill_buffer(commands, buffer, size / 8 * 4, 4, 0xdead_beef)
        };
    }
    let mut grid = [across, down, deep];
    if let Some(longest) = grid.iter_mut().max().filter(|_| order.strikes("partial")) {
        *longest = (*longest as f32 * order.factor(0.5)) as u32;
    }
    // SAFETY: a smaller grid touches nothing that the whole one would not.
    unsafe { chain::device(commands).calls.cmd_dispatch(commands, grid[0], grid[1], grid[2]) }
}

pub(crate) unsafe extern "system" fn submit(
    queue: vk::Queue,
    count: u32,
    infos: *const vk::SubmitInfo<'_>,
    fence: vk::Fence,
) -> vk::Result {
    let order = Order::now();
    if order.strikes("lost") {
        return vk::Result::ERROR_DEVICE_LOST;
    } else if order.strikes("crash") {
        std::process::abort();
    } else if order.strikes("hang") {
        std::thread::sleep(Duration::from_secs(600));
    } else if order.strikes("slow") {
        std::thread::sleep(Duration::from_millis(50));
    }
    // SAFETY: `infos` has `count` entries, and one with no commands still waits and signals.
    unsafe {
        let mut infos = (0..count as usize).map(|at| *infos.add(at)).collect::<Vec<_>>();
        if order.strikes("drop") {
            infos.iter_mut().for_each(|info| info.command_buffer_count = 0);
        }
        (chain::device(queue).calls.fp_v1_0().queue_submit)(queue, count, infos.as_ptr(), fence)
    }
}
