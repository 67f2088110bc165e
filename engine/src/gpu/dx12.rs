//! Chooses the shader compiler for each DX12 adapter: DXC where it works, and else FXC, which Windows comes with.
//!
//! wgpu's own choice is DXC whenever it finds the library. It then hides adapters without shader model 6,
//! and builds nothing at all if that library is too old to sign its output.

use std::path::{Path, PathBuf};

use wgpu::Dx12Compiler;

const LIBRARY: &str = "dxcompiler.dll";

/// Each adapter that `list` gives under either compiler, and why it does not use DXC although that is there.
pub(super) fn adapters(
    list: impl Fn(Dx12Compiler) -> Vec<wgpu::Adapter>,
) -> Vec<(wgpu::Adapter, Option<String>)> {
    let alone = |compiler| list(compiler).into_iter().map(|adapter| (adapter, None)).collect();
    match (Dx12Compiler::from_env(), find_dxc()) {
        (Some(asked), _) => alone(asked),
        (None, None) => alone(Dx12Compiler::Fxc),
        (None, Some(library)) => {
            let with_dxc = list(Dx12Compiler::DynamicDxc { dxc_path: library.to_string_lossy().into() });
            let is_same = |a: &wgpu::Adapter, b: &wgpu::Adapter| a.get_info().name == b.get_info().name;
            prefer_dxc(&library, with_dxc, list(Dx12Compiler::Fxc), is_same, try_to_build)
        }
    }
}

/// Beside the program, or else on `PATH`. Windows would also look in the current folder, which may hold anything.
fn find_dxc() -> Option<PathBuf> {
    let beside = std::env::current_exe().ok().and_then(|program| Some(program.parent()?.to_path_buf()));
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders =
        beside.into_iter().chain(std::env::split_paths(&path)).filter(|folder| folder.is_absolute());
    folders.map(|folder| folder.join(LIBRARY)).find(|library| library.is_file())
}

fn prefer_dxc<A>(
    library: &Path,
    mut with_dxc: Vec<A>,
    with_fxc: Vec<A>,
    is_same: impl Fn(&A, &A) -> bool,
    try_to_build: impl Fn(&A) -> Result<(), String>,
) -> Vec<(A, Option<String>)> {
    let mut chosen = Vec::new();
    for fallback in with_fxc {
        let twin = with_dxc.iter().position(|twin| is_same(twin, &fallback)).map(|at| with_dxc.remove(at));
        let twin = twin.ok_or_else(|| "it does not load, or the driver lacks shader model 6".to_string());
        chosen.push(match twin.and_then(|twin| try_to_build(&twin).map(|()| twin)) {
            Ok(twin) => (twin, None),
            Err(cause) => {
                (fallback, Some(format!("{} cannot be used, so FXC is: {cause}", library.display())))
            }
        });
    }
    chosen.extend(with_dxc.into_iter().map(|adapter| (adapter, None)));
    chosen
}

fn try_to_build(adapter: &wgpu::Adapter) -> Result<(), String> {
    let opened = pollster::block_on(adapter.request_device(&Default::default()));
    let (device, _queue) = opened.map_err(|error| error.to_string())?;
    let scopes = super::errors::Scopes::push(&device);
    let source = wgpu::ShaderSource::Wgsl("@compute @workgroup_size(1) fn main() {}".into());
    let _pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: None,
        layout: None,
        module: &device.create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source }),
        entry_point: None,
        compilation_options: Default::default(),
        cache: None,
    });
    pollster::block_on(scopes.pop()).map_err(|fault| fault.detail)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dxc_never_costs_an_adapter() {
        let with = |compiler, names: &[&'static str]| names.iter().map(|name| (*name, compiler)).collect();
        let chosen = prefer_dxc(
            Path::new(LIBRARY),
            with("dxc", &["new", "new", "refusing"]),
            with("fxc", &["old", "new", "new", "refusing"]),
            |a, b| a.0 == b.0,
            |adapter| if adapter.0 == "refusing" { Err("unsigned".into()) } else { Ok(()) },
        );
        let (adapters, causes): (Vec<_>, Vec<_>) = chosen.into_iter().unzip();
        assert_eq!(adapters, [("old", "fxc"), ("new", "dxc"), ("new", "dxc"), ("refusing", "fxc")]);
        assert!(causes[0].as_ref().unwrap().ends_with("lacks shader model 6") && causes[1].is_none());
        assert_eq!(causes[3].as_deref(), Some("dxcompiler.dll cannot be used, so FXC is: unsigned"));
    }
}
