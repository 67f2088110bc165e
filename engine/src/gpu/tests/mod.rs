//! Every kernel variant against its CPU twin, on every adapter that is present.

mod extremes;
mod faults;
mod quarters;
mod steps;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use keel_core::{Batch, FaultKind};
use keel_shaders::CacheFormat::{F16, F32, Q8};
use keel_shaders::{CacheFormat, Capabilities, Kernel, PREPARATIONS, Suits, VARIANTS, Variant};

use super::context::Access;
use super::dispatch::Launch;
use super::passes::Passes;
use super::probe::{Runs, Sketch};
use super::requirements::Detail;
use super::split::AttentionSplit;
use super::upload::Uploader;
use super::{AdapterInfo, Api, Choices, Context, Requirement, adapters, probe};
use crate::format::Format;
use crate::graph::{Capacity, Scope};
use crate::testing::{fixture, skip};
use crate::{LoadOptions, Model, Request, SharedDevice};

/// Even seeds give long rows and odd ones short.
const SEEDS: [u64; 2] = [0, 3];

/// Every adapter, opened with no more than `limits`, but for the workgroup memory that matrices need.
fn contexts(limits: &wgpu::Limits) -> Vec<(AdapterInfo, Arc<Context>)> {
    let open = |(info, adapter): (AdapterInfo, wgpu::Adapter)| {
        let mut limits = limits.clone().or_worse_values_from(&adapter.limits());
        if info.advertised.intersects(Capabilities::MATRIX) {
            limits.max_compute_workgroup_storage_size = Capabilities::MATRIX_WORKGROUP_BYTES;
        }
        let context =
            Context::open(&adapter, info.advertised, limits, Duration::from_secs(300), Arc::new(|| ()));
        (info, Arc::new(pollster::block_on(context).unwrap()))
    };
    let found: Vec<_> =
        Api::allowed().into_iter().flat_map(|api| pollster::block_on(adapters(api))).map(open).collect();
    if found.is_empty() {
        assert!(
            std::env::var_os("KEEL_TEST_NEEDS_GPU").is_none(),
            "there is no adapter to run the kernels on"
        );
        skip("there is no GPU adapter; tests/run installs a software one");
    }
    found
}

type Case = (Requirement, &'static Variant);

fn cases(needs: impl IntoIterator<Item = Requirement>) -> impl Iterator<Item = Case> {
    needs
        .into_iter()
        .flat_map(|requirement| requirement.variants().map(move |variant| (requirement, variant)))
}

/// Every pair would take too long, so the rarer formats meet one variant for each way that a decoder is used:
/// as scaled floats, as plain floats, as bytes, as centred bytes, and as halves.
fn is_routine((requirement, variant): &Case) -> bool {
    let is_rarer = ["IQ1", "IQ2", "IQ3", "MXFP4"]
        .iter()
        .any(|start| requirement.format().spec().name.starts_with(start));
    !is_rarer || ["embed", "matvec_ahead", "matvec_dot", "matmul_dot", "matmul_f16"].contains(&variant.name)
}

fn check(needs: impl IntoIterator<Item = Requirement>, limits: &wgpu::Limits) {
    check_cases(&cases(needs).filter(is_routine).collect::<Vec<_>>(), limits);
}

fn check_cases(cases: &[Case], limits: &wgpu::Limits) {
    for (adapter, context) in contexts(limits) {
        let (offered, lacking): (Vec<Case>, Vec<Case>) =
            cases.iter().partition(|(_, variant)| adapter.advertised.contains(variant.needs));
        let lacking: BTreeSet<_> = lacking.iter().map(|(_, variant)| variant.name).collect();
        if !lacking.is_empty() {
            skip(&format!("{} does not advertise what {lacking:?} need", adapter.label()));
        }
        for (requirement, variant) in offered {
            for seed in SEEDS {
                let case =
                    format!("{} {}, seed {seed}, {}", variant.name, requirement.detail, adapter.label());
                let error = context
                    .block_on(probe::check(&context, requirement, variant, seed))
                    .unwrap_or_else(|fault| panic!("{case}: {fault}"));
                assert!(error <= probe::error_budget(variant), "{case}: off by {error}");
            }
        }
    }
}

fn with_every_format(kernel: Kernel) -> impl Iterator<Item = Requirement> {
    Format::ALL.iter().map(move |&format| Requirement::weights(kernel, format))
}

#[test]
fn kernels_without_weights_match_the_cpu() {
    check(
        Requirement::sample(false)
            .into_iter()
            .filter(|requirement| requirement.detail == Detail::None && *requirement != Requirement::PREPARE),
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
fn products_for_a_few_tokens_match_the_cpu() {
    check(with_every_format(Kernel::MatFew), &wgpu::Limits::default());
}

#[test]
fn mat_mul_matches_the_cpu() {
    check(with_every_format(Kernel::MatMul), &wgpu::Limits::default());
}

#[test]
#[ignore = "takes minutes to compile on a software adapter"]
fn the_rarer_formats_match_the_cpu_in_every_other_variant() {
    let needs = [Kernel::MatVec, Kernel::MatFew, Kernel::MatMul].into_iter().flat_map(with_every_format);
    let of_experts = [Kernel::MatVec, Kernel::MatMul].into_iter().flat_map(|kernel| {
        [Format::Mxfp4, Format::Iq2S].map(|format| Requirement::product(kernel, format, Scope::Routes(2)))
    });
    check_cases(&cases(of_experts).collect::<Vec<_>>(), &wgpu::Limits::default());
    let others: Vec<_> = cases(needs).filter(|case| !is_routine(case)).collect();
    check_cases(&others, &wgpu::Limits::default());
}

#[test]
fn products_of_experts_match_the_cpu() {
    let needs =
        [(Kernel::MatVec, Format::Q8_0), (Kernel::MatMul, Format::Q8_0), (Kernel::MatMul, Format::Q4K)]
            .map(|(kernel, format)| Requirement::product(kernel, format, Scope::Routes(2)));
    check(needs, &wgpu::Limits::default());
}

fn check_attention(shapes: &[(usize, usize, CacheFormat)], biased: bool) {
    let needs = shapes.iter().flat_map(|&(size, together, cache)| {
        [Kernel::Attention, Kernel::Flash]
            .map(|kernel| Requirement { kernel, detail: Detail::Heads { size, together, cache, biased } })
    });
    check(needs, &wgpu::Limits::default());
}

#[test]
fn attention_matches_the_cpu() {
    check_attention(&[(2, 1, F16), (20, 3, Q8), (64, 8, F32), (96, 1, Q8), (136, 2, F16)], false);
    check_attention(&[(24, 2, F16)], true);
}

#[test]
#[ignore = "takes minutes to compile on a software adapter"]
fn attention_with_the_largest_heads_matches_the_cpu() {
    check_attention(&[(256, 4, F16), (512, 8, F16), (576, 5, F16)], false);
}

#[test]
fn matrices_beyond_one_binding_are_split() {
    let limits = wgpu::Limits { max_storage_buffer_binding_size: 320 << 10, ..wgpu::Limits::default() };
    check([Kernel::Embed, Kernel::MatVec].map(|kernel| Requirement::weights(kernel, Format::F32)), &limits);
}

#[test]
fn one_wrong_number_at_full_size_fails_a_variant() {
    let requirement = Requirement::weights(Kernel::MatMul, Format::Q4K);
    let variant = Choices::default().variant(requirement).unwrap();
    for (adapter, context) in contexts(&wgpu::Limits::default()) {
        let mut full_size = pollster::block_on(probe::FullSize::new(&Sketch::to_time(
            requirement,
            None,
            adapter.is_software(),
            8 << 20,
        )))
        .unwrap();
        let right = context
            .block_on(probe::measure(&context, requirement, variant, Some(&full_size), Runs::Few))
            .unwrap();
        *full_size.expected.last_mut().unwrap() += 1.0;
        let wrong = context
            .block_on(probe::measure(&context, requirement, variant, Some(&full_size), Runs::Few))
            .unwrap();
        assert!(
            right.timing.is_some() && wrong.timing.is_none() && wrong.error > probe::error_budget(variant)
        );
    }
}

/// Rounding grows with a problem, and a budget that is too tight there would cost every card a sound kernel.
#[test]
#[ignore = "takes minutes on a software adapter"]
fn every_variant_keeps_its_budget_at_a_hardware_adapters_size() {
    for (adapter, context) in contexts(&wgpu::Limits::default()) {
        for requirement in Requirement::sample(false)
            .into_iter()
            .filter(|requirement| requirement.is_timed() && !requirement.is_companion())
        {
            let full_size = pollster::block_on(probe::FullSize::new(&Sketch::to_time(
                requirement,
                None,
                false,
                u64::MAX,
            )))
            .unwrap();
            let is_offered = |variant: &&Variant| adapter.advertised.contains(variant.needs);
            for variant in
                requirement.variants().filter(is_offered).filter(|variant| variant.suits != Suits::Software)
            {
                let (name, budget) = (requirement.label(variant.name), probe::error_budget(variant));
                let error = context
                    .block_on(probe::measure(&context, requirement, variant, Some(&full_size), Runs::Few))
                    .unwrap()
                    .error;
                println!("{name}: {error:.1e} of {budget:.0e}");
                assert!(error <= budget, "{name}");
            }
        }
    }
}

#[test]
fn the_sample_that_doctor_runs_covers_every_variant() {
    let covered: Vec<_> = Requirement::sample(false).into_iter().flat_map(Requirement::variants).collect();
    assert_eq!(VARIANTS.iter().chain(PREPARATIONS).find(|variant| !covered.contains(variant)), None);
}

const ONE_TOKEN: Capacity = Capacity {
    tokens: 1,
    outputs: 1,
    context: 1,
    pages: keel_core::PerGroup([1; 3]),
    cache: F16,
    image_width: 0,
};

#[test]
fn a_single_workgroup_that_does_not_run_is_noticed() {
    for (_, context) in contexts(&wgpu::Limits::default()) {
        let mut passes = Passes::new(Arc::clone(&context), ONE_TOKEN).unwrap();
        assert!(passes.reserve_marks(40_000).unwrap().is_some());
        let bindings = passes.bind(None, &[(Access::Read, &context.storage("data", 16).unwrap())]).unwrap();
        let variant = Choices::default().variant(Requirement::CHECKSUM).unwrap();
        let pipeline = context.pipeline(Requirement::CHECKSUM, variant, &bindings).unwrap();
        let faults = [40_000, 39_999].map(|run| {
            let [counted, run] =
                [40_000, run].map(|items| [Launch::new(&pipeline, &bindings, [items, 1, 1])]);
            passes.begin(&Batch::default(), &AttentionSplit::default());
            passes.send([passes.encode(&run, None).finish()], &counted, || ()).unwrap();
            context.block_on(passes.finish(&[], &[])).err().map(|fault| fault.kind)
        });
        assert_eq!(faults, [None, Some(FaultKind::Unproven)]);
    }
}

#[test]
fn an_upload_with_one_wrong_bit_is_noticed() {
    for (_, context) in contexts(&wgpu::Limits::default()) {
        let mut uploader = Uploader::new(Arc::clone(&context), 0);
        let buffer = uploader.constant(&[7u32; 1000]).unwrap();
        context.queue.write_buffer(&buffer, 400, bytemuck::bytes_of(&(7u32 | 1 << 31)));
        let verified =
            context.block_on(uploader.verify(&mut Passes::new(Arc::clone(&context), ONE_TOKEN).unwrap()));
        assert_eq!(verified.unwrap_err().kind, FaultKind::Unproven);
    }
}

#[test]
fn a_shared_device_answers_as_the_cpu_does_and_keeps_its_own_error_handler() {
    let answer = |options: &LoadOptions| {
        let model = Model::load_with(fixture("llama.gguf"), options).unwrap();
        let mut request = Request::text("The harbour master kept a");
        (request.max_tokens, request.sampling.temperature) = (Some(8), 0.0);
        (model.generate(request).unwrap().into_text().unwrap(), model.device().is_gpu)
    };
    let Some((_, adapter)) =
        Api::allowed().into_iter().flat_map(|api| pollster::block_on(adapters(api))).next()
    else {
        return skip("there is no GPU adapter; tests/run installs a software one");
    };
    let (device, queue) = pollster::block_on(adapter.request_device(&Default::default())).unwrap();
    let (heard, errors) = std::sync::mpsc::channel();
    device.on_uncaptured_error(Arc::new(move |error: wgpu::Error| drop(heard.send(error.to_string()))));
    let (cache, mut options) = (tempfile::tempdir().unwrap(), LoadOptions::default());
    let shared = SharedDevice::from_wgpu_31(&adapter, &device, &queue);
    (options.device.shared, options.device.cache) = (Some(shared.clone()), Some(cache.path().into()));
    let expected = answer(&LoadOptions { gpu_layers: Some(0), ..LoadOptions::default() }).0;
    assert_eq!(answer(&options), (expected, true));

    let usage = wgpu::BufferUsages::empty();
    let err = || {
        drop(device.create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size: 4,
            usage,
            mapped_at_creation: false,
        }))
    };
    assert!(
        pollster::block_on(shared.watch(async { Ok(()).inspect(|()| err()) })).is_err()
            && errors.try_recv().is_err()
    );
    err();
    assert!(errors.try_recv().is_ok());
}
