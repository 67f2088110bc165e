//! Every method, at every SIMD level that this CPU has, against the plain product.

use fearless_simd::Level;

use super::int8::Int8;
use super::rounded::Rounding;
use super::{CpuPrecision, Method, Multiplier};
use crate::cpu::plain;
use crate::format::{Format, Matrix};
use crate::testing::skip;

/// They overhang each width of panel, and fall on both sides of each change of method.
const TOKEN_COUNTS: [usize; 8] = [1, 2, 3, 5, 8, 13, 17, 35];

fn multipliers() -> Vec<Multiplier> {
    let best = Level::new();
    #[cfg(target_arch = "x86_64")]
    let lower = [best.as_avx2().map(Level::Avx2), best.as_sse4_2().map(Level::Sse4_2)];
    #[cfg(not(target_arch = "x86_64"))]
    let lower = [None];
    let levels = [Some(best), Some(Level::baseline())].into_iter().chain(lower).flatten();
    let kinds = [CpuPrecision::F32, CpuPrecision::Int16, CpuPrecision::Int8];
    let all: Vec<_> =
        levels.flat_map(|level| kinds.map(|precision| Multiplier::at(level, precision))).collect();
    // Every CPU with AVX-512 has its extension, and the others may lack theirs.
    let older = all.iter().filter(|one| one.newer.is_some_and(|newer| newer.name() != "avx512_vnni"));
    older.map(|one| Multiplier { newer: None, ..*one }).chain(all.clone()).collect()
}

/// Each token's largest error, relative to the size of its result. NaN if any is.
fn errors(multiplier: Multiplier, input: &[f32], weights: &[Matrix]) -> Vec<f32> {
    let rows: usize = weights.iter().map(|matrix| matrix.rows).sum();
    let [mut found, mut expected] = [(); 2].map(|()| vec![0.0; input.len() / weights[0].columns * rows]);
    multiplier.product(input, weights, &mut found);
    plain::product(input, weights, &mut expected);
    let error = |(found, expected): (&[f32], &[f32])| {
        let size = expected.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>() / rows as f64;
        let largest = found.iter().zip(expected).map(|(a, b)| (a - b).abs()).max_by(f32::total_cmp).unwrap();
        largest / (size.sqrt() as f32).max(f32::MIN_POSITIVE)
    };
    found.chunks(rows).zip(expected.chunks(rows)).map(error).collect()
}

fn budget(multiplier: Multiplier, format: Format, tokens: usize) -> f32 {
    match multiplier.method(format, tokens) {
        Method::Rows(Rounding::Byte) | Method::Bands(Rounding::Byte) | Method::Blocked(Rounding::Byte) => {
            4e-2
        }
        _ => 5e-4,
    }
}

fn noise(count: usize, random: &mut fastrand::Rng) -> Vec<f32> {
    (0..count).map(|_| random.f32() - 0.5).collect()
}

#[test]
fn every_format_matches_the_plain_product() {
    let mut random = fastrand::Rng::with_seed(5);
    for &format in Format::ALL {
        // Where blocks allow it, the columns end inside a slice.
        let columns = 300usize.next_multiple_of(format.spec().block_weights);
        let weights = [Matrix::random(format, 53, columns, &mut random)];
        for tokens in TOKEN_COUNTS {
            let input = noise(tokens * columns, &mut random);
            for multiplier in multipliers() {
                let (errors, budget) =
                    (errors(multiplier, &input, &weights), budget(multiplier, format, tokens));
                assert!(errors.iter().all(|&error| error < budget), "{format:?}, {multiplier:?}: {errors:?}");
            }
        }
    }
}

#[test]
fn a_tokens_product_has_the_same_bits_in_any_company() {
    let mut random = fastrand::Rng::with_seed(8);
    for (&format, least) in Format::ALL.iter().flat_map(|format| [(format, 75usize), (format, 1100)]) {
        let columns = least.next_multiple_of(format.spec().block_weights);
        let weights = [Matrix::random(format, 14, columns, &mut random)];
        let input = noise(35 * columns, &mut random);
        for multiplier in multipliers() {
            let in_steps_of = |tokens: usize| {
                let mut output = vec![0.0f32; 35 * 14];
                for (input, output) in input.chunks(tokens * columns).zip(output.chunks_mut(tokens * 14)) {
                    multiplier.product(input, &weights, output);
                }
                output.into_iter().map(f32::to_bits).collect::<Vec<_>>()
            };
            let alone = in_steps_of(1);
            for tokens in &TOKEN_COUNTS[1..] {
                assert!(in_steps_of(*tokens) == alone, "{format:?}, {multiplier:?}, {tokens} tokens");
            }
        }
    }
}

#[test]
fn matrices_that_take_different_methods_share_an_output() {
    let mut random = fastrand::Rng::with_seed(6);
    let weights =
        [(Format::Q4K, 50), (Format::Q6K, 7), (Format::F16, 3), (Format::Q8_0, 20), (Format::Q4K, 1)]
            .map(|(format, rows)| Matrix::random(format, rows, 256, &mut random));
    for (tokens, multiplier) in
        TOKEN_COUNTS.into_iter().flat_map(|tokens| multipliers().into_iter().map(move |one| (tokens, one)))
    {
        let errors = errors(multiplier, &noise(tokens * 256, &mut random), &weights);
        let budget = budget(multiplier, Format::Q4K, tokens);
        assert!(errors.iter().all(|&error| error < budget), "{multiplier:?}: {errors:?}");
    }
}

/// AVX2 adds in 16 bits, so every quant and every digit is at one end of its range.
#[test]
fn the_largest_quants_and_digits_overflow_nothing() {
    for &format in Format::ALL.iter().filter(|format| format.is_quantised()) {
        let mut data = [0xff, 0x7f, 0x80, 0x00].map(|byte| vec![byte; format.bytes_for(256)]).concat();
        format.set_scales(&mut data, |which| [1.0, 0.0][which]);
        let weights = [Matrix { format, rows: 4, columns: 256, data: data.into() }];
        // The first value sets the unit to one. Then 32,384 has the digits 127 and -128.
        let token = |value: f32| [vec![32_639.0], vec![value; 255]].concat();
        let input = [32_639.0, -32_639.0, 32_384.0, -32_384.0].map(token).concat().repeat(4);
        for (tokens, multiplier) in
            [4, 8, 16].into_iter().flat_map(|tokens| multipliers().into_iter().map(move |one| (tokens, one)))
        {
            let (errors, budget) =
                (errors(multiplier, &input[..tokens * 256], &weights), budget(multiplier, format, tokens));
            assert!(errors.iter().all(|&error| error < budget), "{format:?}, {multiplier:?}: {errors:?}");
        }
    }
}

#[test]
fn rounding_hides_no_nan_and_one_token_spoils_no_other() {
    let mut random = fastrand::Rng::with_seed(7);
    for (format, tokens) in [Format::Q8_0, Format::Q4K, Format::Q6K]
        .into_iter()
        .flat_map(|format| [4, 8, 16].map(|tokens| (format, tokens)))
    {
        let weights = [Matrix::random(format, 9, 256, &mut random)];
        for (multiplier, bad) in
            multipliers().into_iter().flat_map(|one| [f32::NAN, f32::INFINITY].map(|bad| (one, bad)))
        {
            let mut input = noise(tokens * 256, &mut random);
            for (values, size) in input.chunks_mut(256).skip(1).zip([0.0, 1e25, 1e-25]) {
                values.iter_mut().for_each(|value| *value *= size);
            }
            input[100] = bad;
            let mut output = vec![0.0; tokens * 9];
            multiplier.product(&input, &weights, &mut output);
            assert!(
                output[..9].iter().all(|value| !value.is_finite()),
                "{format:?}, {multiplier:?}: {output:?}"
            );
            let (errors, budget) = (errors(multiplier, &input, &weights), budget(multiplier, format, tokens));
            assert!(
                errors[1..].iter().all(|&error| error < budget),
                "{format:?}, {multiplier:?}: {errors:?}"
            );
        }
    }
}

#[test]
fn a_cpu_with_int8_instructions_uses_them() {
    if Int8::of(Level::new()).is_none() {
        return skip("this CPU has no int8 dot products");
    }
    let method = |precision| Multiplier::new(precision).method(Format::Q4K, 64);
    assert!(matches!(
        [CpuPrecision::Int8, CpuPrecision::default(), CpuPrecision::F32].map(method),
        [
            Method::Blocked(Rounding::Byte),
            Method::Blocked(Rounding::Short) | Method::Bands(Rounding::Short),
            Method::Floats
        ]
    ));
}
