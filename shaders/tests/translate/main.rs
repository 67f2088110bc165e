//! Translates every variant for each backend, with the capabilities and limits that it really has.
//! This shows that naga can express a kernel there. `tests/compilers` asks the platforms' own compilers.

mod backends;
mod metal;

use std::sync::LazyLock;

use keel_shaders::CacheFormat::{F16, F32, Q8};
use keel_shaders::{
    Capabilities, INSTRUMENTS, PREPARATIONS, Specialization, VARIANTS, Variant, decoders, layout,
};
use naga::back::hlsl;
use naga::valid::ModuleInfo;
use naga::{AddressSpace, Module, TypeInner};

/// WebGPU's default limits, which every backend reaches.
const WORKGROUP_BYTES: u32 = 16 << 10;
const WORKGROUP_LANES: u32 = 256;
const STORAGE_BUFFERS: usize = 8;

fn specializations(variant: &Variant) -> impl Iterator<Item = Specialization> {
    let weights = decoders().map(|decoder| (decoder, false)).chain([("q4_k", true)]);
    let weights = weights.map(|(decoder, routed)| Specialization::Weights { decoder, routed });
    let heads = [
        (128, 4, Q8),
        (20, 1, F32),
        (256, 1, F16),
        (576, 4, F16),
        (512, layout::MAX_HEADS_TOGETHER as u32, F16),
        (64, 8, F16),
    ]
    .map(|(size, together, cache)| Specialization::Heads { size, together, cache, biased: size == 64 });
    weights
        .chain(heads)
        .chain([Specialization::None])
        .filter(|specialization| variant.serves(*specialization))
}

fn modules(offered: Capabilities) -> impl Iterator<Item = &'static (String, Module, ModuleInfo)> {
    type Compiled = (Capabilities, (String, Module, ModuleInfo));
    static ALL: LazyLock<Vec<Compiled>> = LazyLock::new(|| {
        let each = VARIANTS.iter().chain(PREPARATIONS).chain(INSTRUMENTS).flat_map(|variant| {
            specializations(variant).map(|specialization| {
                let name = format!("{} {specialization:?}", variant.name);
                let parsed = backends::parse(&variant.wgsl(specialization).unwrap(), variant.needs);
                let (module, info) = parsed.unwrap_or_else(|error| panic!("{name}: {error}"));
                (variant.needs, (name, module, info))
            })
        });
        each.collect()
    });
    ALL.iter().filter(move |(needs, _)| offered.contains(*needs)).map(|(_, compiled)| compiled)
}

fn to_hlsl(shader_model: hlsl::ShaderModel, offered: Capabilities, absent: &[&str]) {
    for (name, module, info) in modules(offered) {
        let text =
            backends::to_hlsl(module, info, shader_model).unwrap_or_else(|error| panic!("{name}: {error}"));
        assert_eq!(absent.iter().find(|word| text.contains(**word)), None, "{name}");
    }
}

#[test]
fn dx12_with_fxc() {
    to_hlsl(hlsl::ShaderModel::V5_1, Capabilities::DOT, &["Wave", "dot4add", "float16_t", "half4"]);
}

#[test]
fn dx12_with_dxc() {
    to_hlsl(hlsl::ShaderModel::V6_4, Capabilities::all() - Capabilities::MATRIX, &[]);
}

#[test]
fn vulkan() {
    for (lang_version, offered) in [((1, 0), Capabilities::DOT), ((1, 6), Capabilities::all())] {
        for (name, module, info) in modules(offered) {
            let words = backends::to_spirv(module, info, lang_version)
                .unwrap_or_else(|error| panic!("{name}: {error}"));
            assert_eq!(words[0], 0x0723_0203, "{name}");
        }
    }
}

#[test]
fn every_variant_fits_its_limits() {
    let plain = modules(Capabilities::all() - Capabilities::MATRIX).map(|module| (module, WORKGROUP_BYTES));
    let all = modules(Capabilities::all()).map(|module| (module, Capabilities::MATRIX_WORKGROUP_BYTES));
    for ((name, module, _), max_bytes) in plain.chain(all) {
        let globals = || module.global_variables.iter().map(|(_, global)| global);
        let shared = globals().filter(|global| global.space == AddressSpace::WorkGroup);
        let bytes: u32 = shared.map(|global| module.types[global.ty].inner.size(module.to_ctx())).sum();
        assert!(bytes <= max_bytes, "{name} has {bytes} bytes of workgroup memory");
        assert!(module.entry_points[0].workgroup_size.iter().product::<u32>() <= WORKGROUP_LANES, "{name}");
        let buffers = globals().filter(|global| matches!(global.space, AddressSpace::Storage { .. }));
        assert!(buffers.count() <= STORAGE_BUFFERS, "{name}");
    }
}

/// A matrix must be loaded from a multiple of 16 bytes. NVIDIA's driver seems to pack workgroup variables with no regard for that:
/// with a lone `u32` before the queries it gives the wrong number that lavapipe gives with them shifted by four bytes.
#[test]
fn no_workgroup_variable_can_misalign_a_matrix() {
    for (name, module, _) in modules(Capabilities::all()).filter(|(name, ..)| name.contains("_matrix")) {
        for (_, global) in module.global_variables.iter() {
            let bytes = module.types[global.ty].inner.size(module.to_ctx());
            let is_safe = global.space != AddressSpace::WorkGroup || bytes.is_multiple_of(16);
            assert!(is_safe, "{name}: {:?} has {bytes} bytes", global.name);
        }
    }
}

#[test]
fn every_kernel_has_a_core_variant() {
    for variant in VARIANTS {
        assert!(
            VARIANTS.iter().any(|other| other.kernel == variant.kernel && other.needs.is_empty()),
            "{}",
            variant.name
        );
    }
}

#[test]
fn host_structs_match_the_shaders() {
    let mut unseen: Vec<_> = layout::STRUCTS.iter().map(|(name, _)| *name).collect();
    for (_, module, _) in modules(Capabilities::all()) {
        for (_, kind) in module.types.iter() {
            let host = layout::STRUCTS.iter().find(|(name, _)| kind.name.as_deref() == Some(name));
            let (Some((name, fields)), TypeInner::Struct { members, .. }) = (host, &kind.inner) else {
                continue;
            };
            let sized = members
                .iter()
                .filter(|member| !module.types[member.ty].inner.is_dynamically_sized(&module.types))
                .filter(|member| member.name.as_deref() != Some("picks"));
            let found: Vec<_> =
                sized.map(|member| (member.name.as_deref().unwrap(), member.offset as usize)).collect();
            assert_eq!(found, *fields, "{name}");
            unseen.retain(|other| other != name);
        }
    }
    assert_eq!(unseen, [""; 0]);
}
