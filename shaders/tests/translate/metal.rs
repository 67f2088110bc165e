//! Holds the MSL that naga writes to the limits in Apple's "Metal Feature Set Tables" and "Metal Shading Language
//! Specification". They are the same for every Mac, and no compiler for Metal runs elsewhere.

use keel_shaders::Capabilities;
use naga::back::msl;
use naga::valid::ModuleInfo;
use naga::{AddressSpace, Module, StorageAccess};

use super::modules;

const BUFFER_SLOTS: usize = 31;
const THREADGROUP_SLOTS: usize = 31;
const THREADGROUP_BYTES: u32 = 32 << 10;
/// Each threadgroup allocation is rounded up to this.
const THREADGROUP_ALIGNMENT: u32 = 16;
const THREADS: u32 = 1024;

/// With slots given out as wgpu does: in the order of the bindings, and then one for the buffers' sizes.
fn to_msl(
    module: &Module,
    info: &ModuleInfo,
    lang_version: (u8, u8),
) -> Result<String, Box<dyn std::error::Error>> {
    let bound =
        module.global_variables.iter().filter_map(|(_, global)| Some((global.binding?, global.space)));
    let resources: msl::BindingMap = bound
        .map(|(binding, space)| {
            let mutable =
                matches!(space, AddressSpace::Storage { access } if access.contains(StorageAccess::STORE));
            (binding, msl::BindTarget { buffer: Some(binding.binding as u8), mutable, ..Default::default() })
        })
        .collect();
    let sizes_buffer = resources.keys().map(|binding| binding.binding as u8 + 1).max();
    let options = msl::Options {
        lang_version,
        per_entry_point_map: [(
            "main".into(),
            msl::EntryPointResources { resources, sizes_buffer, immediates_buffer: None },
        )]
        .into(),
        fake_missing_bindings: false,
        zero_initialize_workgroup_memory: false,
        force_loop_bounding: false,
        ..Default::default()
    };
    let (text, written) = msl::write_string(module, info, &options, &Default::default())?;
    written.entry_point_names.into_iter().try_for_each(|name| name.map(drop))?;
    Ok(text)
}

/// The text that follows each `start`, up to the next character that is not a part of a name or a number.
fn words_after<'a>(text: &'a str, start: &'a str) -> impl Iterator<Item = &'a str> {
    text.split(start)
        .skip(1)
        .filter_map(|rest| rest.split(|letter: char| !letter.is_alphanumeric() && letter != '_').next())
}

/// What a module asks of Metal that it does not have.
fn excess(module: &Module, text: &str) -> Option<String> {
    let last_slot = words_after(text, "[[buffer(").map(|slot| slot.parse::<usize>().unwrap()).max().unwrap();
    let shared = module.global_variables.iter().filter(|(_, global)| global.space == AddressSpace::WorkGroup);
    let sizes: Vec<u32> =
        shared.map(|(_, global)| module.types[global.ty].inner.size(module.to_ctx())).collect();
    let bytes: u32 = sizes.iter().map(|size| size.next_multiple_of(THREADGROUP_ALIGNMENT)).sum();
    let threads: u32 = module.entry_points[0].workgroup_size.iter().product();
    let mut matrices =
        words_after(text, "simdgroup_").filter(|name| name.starts_with("half") || name.starts_with("float"));
    let limits = [
        (last_slot >= BUFFER_SLOTS).then(|| format!("buffer {last_slot}")),
        (sizes.len() > THREADGROUP_SLOTS).then(|| format!("{} threadgroup arguments", sizes.len())),
        (bytes > THREADGROUP_BYTES).then(|| format!("{bytes} bytes of threadgroup memory")),
        (threads > THREADS).then(|| format!("{threads} threads")),
        matrices.find(|name| !["half8x8", "float8x8"].contains(name)).map(|name| format!("simdgroup_{name}")),
    ];
    limits.into_iter().flatten().next()
}

#[test]
fn every_variant_that_metal_is_given_fits_its_limits() {
    // MSL 2.3 of macOS 11 is the first with matrices, and 4.0 is the latest that wgpu writes.
    for version in [(2, 3), (4, 0)] {
        for (name, module, info) in modules(Capabilities::all() - Capabilities::MATRIX_16) {
            let text = to_msl(module, info, version).unwrap_or_else(|error| panic!("{name}: {error}"));
            assert_eq!(excess(module, &text), None, "{name}");
            assert_eq!(name.contains("_matrix8"), text.contains("simdgroup_half8x8"), "{name}");
        }
    }
}

#[test]
fn matrices_of_sixteen_do_not() {
    let (_, module, info) =
        modules(Capabilities::all()).find(|(name, ..)| name.starts_with("matmul_matrix16")).unwrap();
    let text = to_msl(module, info, (4, 0)).unwrap();
    assert!(excess(module, &text).is_some_and(|excess| excess.ends_with("16x16")));
}
