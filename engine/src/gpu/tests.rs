//! Every kernel variant against its CPU twin, on every adapter that is present.

use std::sync::Arc;
use std::time::Duration;

use keel_shaders::{Kernel, VARIANTS};

use super::{AdapterInfo, Api, Context, Detail, Need, adapters, probe};
use crate::format::Format;
use crate::testing::skip;

/// Even seeds give long rows and odd ones short; four cover every form of RoPE.
const SEEDS: std::ops::Range<u64> = 0..4;

/// Every adapter, opened with no more than WebGPU's default limits.
fn contexts(limits: &wgpu::Limits) -> Vec<(AdapterInfo, Arc<Context>)> {
    let open = |(info, adapter): (AdapterInfo, wgpu::Adapter)| {
        let limits = limits.clone().or_worse_values_from(&adapter.limits());
        let context =
            Context::open(&adapter, info.advertised, limits, Duration::from_secs(300), Arc::new(|| ()));
        (info, Arc::new(context.unwrap()))
    };
    let found: Vec<_> = Api::allowed().into_iter().flat_map(adapters).map(open).collect();
    if found.is_empty() {
        assert!(
            std::env::var_os("KEEL_TEST_NEEDS_GPU").is_none(),
            "there is no adapter to run the kernels on"
        );
        skip("there is no GPU adapter; tests/run installs a software one");
    }
    found
}

fn check(needs: impl IntoIterator<Item = Need>, limits: &wgpu::Limits) {
    let needs: Vec<Need> = needs.into_iter().collect();
    for (adapter, context) in contexts(limits) {
        for (need, variant) in
            needs.iter().flat_map(|&need| need.variants().map(move |variant| (need, variant)))
        {
            for seed in SEEDS.filter(|_| adapter.advertised.contains(variant.needs)) {
                let case = format!("{} {}, seed {seed}, {}", variant.name, need.detail, adapter.label());
                let error = probe::check(&context, need, variant, seed)
                    .unwrap_or_else(|fault| panic!("{case}: {fault}"));
                assert!(error <= probe::error_budget(variant), "{case}: off by {error}");
            }
        }
    }
}

fn with_every_format(kernel: Kernel) -> impl Iterator<Item = Need> {
    Format::ALL.iter().map(move |&format| Need::weights(kernel, format))
}

#[test]
fn kernels_without_weights_match_the_cpu() {
    check(
        Need::sample(false).into_iter().filter(|need| need.detail == Detail::None),
        &wgpu::Limits::default(),
    );
}

#[test]
fn embedding_matches_the_cpu() {
    check(with_every_format(Kernel::Embed), &wgpu::Limits::default());
}

#[test]
fn mat_vec_matches_the_cpu() {
    check(with_every_format(Kernel::MatVec), &wgpu::Limits::default());
}

#[test]
fn mat_mul_matches_the_cpu() {
    check(with_every_format(Kernel::MatMul), &wgpu::Limits::default());
}

#[test]
fn attention_matches_the_cpu() {
    let shapes =
        [(2, 1, false), (20, 3, false), (64, 8, true), (96, 1, false), (128, 7, false), (512, 2, false)];
    let needs = shapes.into_iter().flat_map(|(size, together, wide)| {
        [Kernel::Rope, Kernel::Attention]
            .map(|kernel| Need { kernel, detail: Detail::Heads { size, together, wide } })
    });
    check(needs, &wgpu::Limits::default());
}

#[test]
fn matrices_beyond_one_binding_are_split() {
    let limits = wgpu::Limits { max_storage_buffer_binding_size: 512 << 10, ..wgpu::Limits::default() };
    check([Kernel::Embed, Kernel::MatVec].map(|kernel| Need::weights(kernel, Format::F32)), &limits);
}

#[test]
fn the_sample_that_doctor_runs_covers_every_variant() {
    let covered: Vec<_> = Need::sample(false).into_iter().flat_map(Need::variants).collect();
    assert_eq!(VARIANTS.iter().find(|variant| !covered.contains(variant)), None);
}
