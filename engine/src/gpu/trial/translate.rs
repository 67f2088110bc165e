//! What naga makes of a kernel for an adapter's API, with the options that wgpu gives it.

use std::error::Error;

use wgpu::naga::valid::{Capabilities, ModuleInfo, ValidationFlags, Validator};
use wgpu::naga::{self, Module};

use super::invocation::Invocation;
use crate::gpu::adapter::{AdapterInfo, Api};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

pub(crate) fn parse(wgsl: &str) -> Result<(Module, ModuleInfo)> {
    let module = naga::front::wgsl::parse_str(wgsl).map_err(|error| {
        let line = error.location(wgsl).map(|place| format!(" at line {}", place.line_number));
        format!("{error}{}", line.unwrap_or_default())
    })?;
    let info = Validator::new(ValidationFlags::all(), Capabilities::all()).validate(&module)?;
    module.entry_points.iter().find(|entry| entry.name == "main").ok_or("it has no entry point `main`")?;
    Ok((module, info))
}

/// A file's extension, and its bytes. Every API gets the bindings numbered from zero, with no gaps.
pub(crate) fn translate(invocation: &Invocation, adapter: &AdapterInfo) -> Result<(&'static str, Vec<u8>)> {
    let (module, info) = parse(&invocation.wgsl)?;
    let slots = invocation.bindings().into_iter().zip(0u8..);
    let slots = slots.map(|((binding, _), slot)| (naga::ResourceBinding { group: 0, binding }, slot));
    match adapter.api {
        #[cfg(not(target_vendor = "apple"))]
        Api::Vulkan => Ok(("spv", spirv(&module, &info, slots, adapter)?)),
        #[cfg(not(target_vendor = "apple"))]
        Api::Gl => Ok(("comp", glsl(&module, &info, slots)?.into())),
        #[cfg(windows)]
        Api::Dx12 => Ok(("hlsl", hlsl(&module, &info, slots, adapter)?.into())),
        #[cfg(target_vendor = "apple")]
        Api::Metal => Ok(("metal", msl(&module, &info, slots)?.into())),
        api => Err(format!("this build has no {}", api.name()).into()),
    }
}

#[cfg(not(target_vendor = "apple"))]
fn spirv(
    module: &Module,
    info: &ModuleInfo,
    slots: impl Iterator<Item = (naga::ResourceBinding, u8)>,
    adapter: &AdapterInfo,
) -> Result<Vec<u8>> {
    use naga::back::spv::{self, Capability::*};
    let dialect = adapter.spirv.ok_or("the adapter does not tell its version of SPIR-V")?;
    // The dialect decides whether these are emulated. Any other that a kernel uses, its adapter has.
    let emulated = [(Int8, dialect.has_int8), (DotProductInput4x8BitPacked, dialect.has_dot)];
    let capabilities = (0..1 << 13).filter_map(spv::Capability::from_u32);
    let place = |slot: u8| spv::BindingInfo { descriptor_set: 0, binding: slot.into(), ..Default::default() };
    let options = spv::Options {
        lang_version: dialect.version,
        flags: spv::WriterFlags::empty(),
        capabilities: Some(
            capabilities.filter(|capability| !emulated.contains(&(*capability, false))).collect(),
        ),
        binding_map: slots.map(|(binding, slot)| (binding, place(slot))).collect(),
        zero_initialize_workgroup_memory: spv::ZeroInitializeWorkgroupMemoryMode::None,
        force_loop_bounding: false,
        emit_int_div_checks: false,
        use_storage_input_output_16: dialect.has_f16_inputs,
        ..Default::default()
    };
    let entry = spv::PipelineOptions { shader_stage: naga::ShaderStage::Compute, entry_point: "main".into() };
    Ok(bytemuck::cast_slice(&spv::write_vec(module, info, &options, Some(&entry))?).into())
}

#[cfg(not(target_vendor = "apple"))]
fn glsl(
    module: &Module,
    info: &ModuleInfo,
    slots: impl Iterator<Item = (naga::ResourceBinding, u8)>,
) -> Result<String> {
    use naga::back::glsl;
    let options = glsl::Options {
        version: glsl::Version::Desktop(450),
        binding_map: slots.collect(),
        zero_initialize_workgroup_memory: false,
        ..Default::default()
    };
    let entry = glsl::PipelineOptions {
        shader_stage: naga::ShaderStage::Compute,
        entry_point: "main".into(),
        multiview: None,
    };
    let mut text = String::new();
    glsl::Writer::new(&mut text, module, info, &options, &entry, Default::default())?.write()?;
    Ok(text)
}

#[cfg(windows)]
fn hlsl(
    module: &Module,
    info: &ModuleInfo,
    slots: impl Iterator<Item = (naga::ResourceBinding, u8)>,
    adapter: &AdapterInfo,
) -> Result<String> {
    use naga::back::hlsl;
    let register = |slot: u8| hlsl::BindTarget { register: slot.into(), ..Default::default() };
    let binding_map: hlsl::BindingMap = slots.map(|(binding, slot)| (binding, register(slot))).collect();
    let options = hlsl::Options {
        shader_model: if adapter.seems_to_use_fxc() {
            hlsl::ShaderModel::V5_1
        } else {
            hlsl::ShaderModel::V6_4
        },
        // It holds the size of the grid.
        special_constants_binding: Some(register(binding_map.len() as u8)),
        binding_map,
        zero_initialize_workgroup_memory: false,
        restrict_indexing: false,
        force_loop_bounding: false,
        ..Default::default()
    };
    let mut text = String::new();
    hlsl::Writer::new(&mut text, &options, &Default::default()).write(module, info, None)?;
    Ok(text)
}

#[cfg(target_vendor = "apple")]
fn msl(
    module: &Module,
    info: &ModuleInfo,
    slots: impl Iterator<Item = (naga::ResourceBinding, u8)>,
) -> Result<String> {
    use naga::back::msl;
    let is_written = |binding: naga::ResourceBinding| {
        module.global_variables.iter().any(|(_, global)| {
            global.binding == Some(binding) && global.space.access().contains(naga::StorageAccess::STORE)
        })
    };
    let target = |binding, slot| msl::BindTarget {
        buffer: Some(slot),
        mutable: is_written(binding),
        ..Default::default()
    };
    let resources: msl::BindingMap = slots.map(|(binding, slot)| (binding, target(binding, slot))).collect();
    let sizes_buffer = Some(resources.len() as u8);
    let resources = msl::EntryPointResources { resources, sizes_buffer, immediates_buffer: None };
    let options = msl::Options {
        lang_version: (3, 0),
        per_entry_point_map: [("main".into(), resources)].into(),
        zero_initialize_workgroup_memory: false,
        force_loop_bounding: false,
        emit_int_div_checks: false,
        ..Default::default()
    };
    Ok(msl::write_string(module, info, &options, &Default::default())?.0)
}
