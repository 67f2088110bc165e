//! Values that overflow a careless kernel. Each must give the right result or a fault, on every path.

use std::sync::Arc;

use keel_core::{Batch, FaultKind, PerGroup, Readback};
use keel_shaders::CacheFormat::{F16, F32};
use keel_shaders::layout::PAGE_TOKENS;
use keel_shaders::{Capabilities, Variant};

use super::{ONE_TOKEN, contexts};
use crate::cpu::Cpu;
use crate::format::{Format, Matrix};
use crate::gpu::{Choices, Gpu, Requirement};
use crate::graph::{
    Activation, Attention, Backend, Builder, Capacity, Fusion, Heads, Mask, Scope, Shape, Value,
};

type Outcome = Result<Vec<f32>, FaultKind>;

fn attend(builder: &mut Builder, qkv: Value) -> Value {
    let (heads, parts) = (Heads { query: 1, kv: 1, size: 8 }, builder.split(qkv, [8; 3]));
    builder.attention(parts, Attention::new(heads, 1.0, Mask::Causal))
}

async fn run(backend: &mut impl Backend, batch: &Batch, input: (Value, &[f32]), output: Value) -> Outcome {
    backend.write(input.0, input.1).unwrap();
    backend.step(batch, 0, &[output]).await.map(|results| results.values.concat()).map_err(|fault| fault.kind)
}

/// Runs one operation on a prompt of `inputs`: first on the CPU, then with each variant that could serve it.
fn on_every_path(
    inputs: &[Vec<f32>],
    operation: impl FnOnce(&mut Builder, Value) -> Value,
) -> Vec<(Option<&'static Variant>, Outcome)> {
    let (mut builder, mut batch, tokens) = (Builder::default(), Batch::default(), inputs.len());
    let input = builder.input(Shape { width: inputs[0].len(), scope: Scope::Tokens });
    let output = operation(&mut builder, input);
    let (graph, weights) = builder.finish(&[output]);
    let graph = Arc::new(graph.whole(Fusion::On));
    let pages: Vec<_> = (0..tokens.div_ceil(PAGE_TOKENS) as u32).map(|page| PerGroup([page; 3])).collect();
    let capacity = Capacity {
        tokens,
        outputs: tokens,
        context: tokens,
        pages: PerGroup([pages.len(); 3]),
        cache: F16,
        image_width: 0,
    };
    batch.push_run(&vec![0; tokens], 0, &pages);
    let inputs = inputs.concat();
    let mut cpu = Cpu::new(Arc::clone(&graph), &weights, capacity, Default::default()).unwrap();
    let mut outcomes = vec![(None, pollster::block_on(run(&mut cpu, &batch, (input, &inputs), output)))];
    for (adapter, context) in contexts(&wgpu::Limits::default()) {
        for requirement in Requirement::of(&graph, F16)
            .into_iter()
            .filter(|requirement| ![Requirement::RECEIPT, Requirement::CHECKSUM].contains(requirement))
        {
            for variant in requirement.variants().filter(|variant| adapter.advertised.contains(variant.needs))
            {
                let choices = Choices {
                    variants: vec![(requirement, variant.name.into())],
                    sole: Some(requirement.kernel),
                };
                let gpu = Gpu::new(Arc::clone(&context), Arc::clone(&graph), &weights, capacity, &choices);
                let mut gpu = context.block_on(gpu).unwrap();
                outcomes
                    .push((Some(variant), context.block_on(run(&mut gpu, &batch, (input, &inputs), output))));
            }
        }
    }
    outcomes
}

fn is_near(outcome: &Outcome, expected: &[f32], tolerance: f32) -> bool {
    let is_near = |(found, expected): (&f32, &f32)| (found - expected).abs() <= tolerance;
    outcome
        .as_ref()
        .is_ok_and(|found| found.len() == expected.len() && found.iter().zip(expected).all(is_near))
}

#[test]
fn activations_level_off_far_from_zero() {
    let inputs = [20.6, -20.6, 200.0, -200.0, 1e15, -1e15, 0.0, 100_000.0];
    let (ramp, steps) = (inputs.map(|x: f32| x.max(0.0)), inputs.map(|x| (2.0 * x).clamp(-2.0, 2.0)));
    let ramps = [Activation::Silu, Activation::GeluTanh, Activation::Gelu].map(|function| (function, ramp));
    for (function, expected) in ramps.into_iter().chain([(Activation::SoftCap(2.0), steps)]) {
        for (path, found) in on_every_path(&[inputs.into()], |graph, input| graph.activate(input, function)) {
            assert!(is_near(&found, &expected, 1e-4), "{function:?} on {path:?}: {found:?}");
        }
    }
}

#[test]
fn a_product_of_an_activation_beyond_f16_is_right_or_overflows_in_the_open() {
    let matrix = Matrix::random(Format::Q8_0, 8, 32, &mut fastrand::Rng::with_seed(0));
    let mut weights = [0.0; 8 * 32];
    matrix.format.decode(&matrix.data, &mut weights);
    for tokens in [1, 63, 64] {
        let mut inputs = vec![vec![0.0; 32]; tokens];
        inputs[tokens - 1][0] = 100_000.0;
        let expected: Vec<f32> = inputs
            .iter()
            .flat_map(|input| weights.iter().step_by(32).map(|weight| weight * input[0]))
            .collect();
        for (path, found) in on_every_path(&inputs, |graph, input| {
            let weight = graph.weight("any", vec![matrix.clone()]);
            graph.matmul(input, weight)
        }) {
            if path.is_some_and(|variant| variant.needs.contains(Capabilities::F16)) {
                assert_eq!(found, Err(FaultKind::Overflow), "{tokens} tokens on {path:?}");
            } else {
                assert!(is_near(&found, &expected, 1.0), "{tokens} tokens on {path:?}: {found:?}");
            }
        }
    }
}

#[test]
fn a_product_of_a_weight_beyond_f16_is_right_or_overflows_in_the_open() {
    // Q8_0 with a scale of 1,024, and every quant 100.
    let block = [&[0x00, 0x64][..], &[100; 32]].concat();
    let matrix = Matrix { format: Format::Q8_0, rows: 8, columns: 32, data: block.repeat(8).into() };
    for (path, found) in on_every_path(&[vec![0.5; 32]], |graph, input| {
        let weight = graph.weight("any", vec![matrix.clone()]);
        graph.matmul(input, weight)
    }) {
        if path.is_some_and(|variant| variant.needs.contains(Capabilities::F16)) {
            assert_eq!(found, Err(FaultKind::Overflow), "{path:?}");
        } else {
            assert!(is_near(&found, &[1_638_400.0; 8], 10.0), "{path:?}: {found:?}");
        }
    }
}

#[test]
fn attention_scores_beyond_f16_pick_the_right_value() {
    // Every score is over 320,000, and each token's own key beats the earlier ones by far, on its page and before.
    let inputs: Vec<_> =
        (0..150u8).map(f32::from).map(|at| [[200.0; 8], [200.0 + at; 8], [at; 8]].concat()).collect();
    let expected: Vec<f32> = inputs.iter().flat_map(|qkv| &qkv[16..]).copied().collect();
    for (path, found) in on_every_path(&inputs, attend) {
        assert!(is_near(&found, &expected, 1e-3), "{path:?}: {found:?}");
    }
}

#[test]
fn values_beyond_f16_and_logits_that_are_not_finite_are_faults() {
    let mut builder = Builder::default();
    let [qkv, logits] =
        [Scope::Tokens, Scope::Outputs].map(|scope| builder.input(Shape { width: 24, scope }));
    attend(&mut builder, qkv);
    builder.pick(logits);
    let (graph, weights) = builder.finish(&[]);
    let (graph, mut batch) = (Arc::new(graph.whole(Fusion::On)), Batch::default());
    batch.push_run(&[0], 0, &[Default::default()]);
    batch.push_outputs(1, Readback::Best);

    for (_, context) in contexts(&wgpu::Limits::default()) {
        let fault = |cache, value, logit| {
            let capacity = Capacity { cache, ..ONE_TOKEN };
            let choices = Choices::default();
            let gpu = Gpu::new(Arc::clone(&context), Arc::clone(&graph), &weights, capacity, &choices);
            let mut gpu = context.block_on(gpu).unwrap();
            gpu.write(qkv, &[value; 24]).unwrap();
            gpu.write(logits, &[&[1.0; 23][..], &[logit]].concat()).unwrap();
            context.block_on(gpu.step(&batch, 0, &[])).err().map(|fault| fault.kind)
        };
        assert_eq!(fault(F16, 65_504.0, 0.0), None);
        assert_eq!(fault(F16, 100_000.0, 0.0), Some(FaultKind::Overflow));
        assert_eq!(fault(F32, 100_000.0, 0.0), None);
        for logit in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
            assert_eq!(fault(F16, 1.0, logit), Some(FaultKind::NonFinite));
        }
    }
}
