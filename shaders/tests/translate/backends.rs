//! Parses and translates a kernel with the options that wgpu gives naga when the engine builds it.

use std::error::Error;

use keel_shaders::Capabilities;
use naga::back::{hlsl, spv};
use naga::valid::{self, ModuleInfo, ValidationFlags, Validator};
use naga::{Module, compact};

pub type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Validated with no more than the capabilities that it `needs`, and rid of what its entry point does not use.
pub fn parse(source: &str, needs: Capabilities) -> Result<(Module, ModuleInfo)> {
    let gated = [
        (Capabilities::SUBGROUPS, valid::Capabilities::SUBGROUP),
        (Capabilities::F16, valid::Capabilities::SHADER_FLOAT16),
        (Capabilities::MATRIX, valid::Capabilities::COOPERATIVE_MATRIX),
    ];
    let allowed = gated
        .into_iter()
        .filter(|(requirement, _)| needs.intersects(*requirement))
        .map(|(_, gate)| gate)
        .collect();
    let mut validator = Validator::new(ValidationFlags::all(), allowed);
    let mut module = naga::front::wgsl::parse_str(source).map_err(|error| error.emit_to_string(source))?;
    validator.validate(&module).map_err(|error| error.emit_to_string(source))?;
    compact::compact(&mut module, compact::KeepUnused::No);
    let info = validator.validate(&module)?;
    Ok((module, info))
}

pub fn to_hlsl(module: &Module, info: &ModuleInfo, shader_model: hlsl::ShaderModel) -> Result<String> {
    let options = hlsl::Options {
        shader_model,
        zero_initialize_workgroup_memory: false,
        restrict_indexing: false,
        force_loop_bounding: false,
        ..Default::default()
    };
    let mut text = String::new();
    let written = hlsl::Writer::new(&mut text, &options, &Default::default()).write(module, info, None)?;
    written.entry_point_names.into_iter().try_for_each(|name| name.map(drop))?;
    Ok(text)
}

/// A device of Vulkan 1.0 gets a version of (1, 0), and int8 dot products are then emulated.
pub fn to_spirv(module: &Module, info: &ModuleInfo, lang_version: (u8, u8)) -> Result<Vec<u32>> {
    let core = [spv::Capability::Shader, spv::Capability::Matrix];
    let options = spv::Options {
        lang_version,
        capabilities: (lang_version == (1, 0)).then(|| core.into_iter().collect()),
        flags: spv::WriterFlags::empty(),
        zero_initialize_workgroup_memory: spv::ZeroInitializeWorkgroupMemoryMode::None,
        force_loop_bounding: false,
        emit_int_div_checks: false,
        ..Default::default()
    };
    Ok(spv::write_vec(module, info, &options, None)?)
}
