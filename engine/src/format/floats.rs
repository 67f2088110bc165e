//! The formats that are plain floats, widened eight at a time. A tensor need not be aligned in its file.

use fearless_simd::prelude::*;
use fearless_simd::{f32x8, u8x16, u8x32, u16x8, u32x8};
use half::f16;
use half::slice::HalfFloatSliceExt;

pub(crate) trait Float {
    const BYTES: usize;

    fn widen<S: Simd>(simd: S, eight: &[u8]) -> f32x8<S>;
}

pub(crate) struct F32;
pub(crate) struct F16;
pub(crate) struct Bf16;

impl Float for F32 {
    const BYTES: usize = 4;

    #[inline(always)]
    fn widen<S: Simd>(simd: S, eight: &[u8]) -> f32x8<S> {
        u8x32::from_slice(simd, eight).bitcast()
    }
}

impl Float for Bf16 {
    const BYTES: usize = 2;

    #[inline(always)]
    fn widen<S: Simd>(simd: S, eight: &[u8]) -> f32x8<S> {
        let (low, high) = u8x16::from_slice(simd, eight).bitcast::<u16x8<S>>().widen();
        let both: u32x8<S> = low.combine(high);
        (both << 16).bitcast()
    }
}

impl Float for F16 {
    const BYTES: usize = 2;

    #[inline(always)]
    fn widen<S: Simd>(simd: S, eight: &[u8]) -> f32x8<S> {
        let mut values = [0.0; 8];
        // The `half` crate has this instruction too, but behind a call and a check that cost several times as much.
        #[cfg(target_arch = "x86_64")]
        if let Some(avx2) = simd.level().as_avx2() {
            use std::arch::x86_64::{__m128i, __m256, _mm256_cvtph_ps};
            fearless_simd::kernel!(
                #[inline(always)]
                fn widened(avx2: Avx2, halves: __m128i) -> __m256 {
                    _mm256_cvtph_ps(halves)
                }
            );
            let widened: f32x8<_> = widened(avx2, u8x16::from_slice(avx2, eight).into()).simd_into(avx2);
            return f32x8::from_slice(simd, widened.as_slice());
        }
        bytemuck::pod_read_unaligned::<[f16; 8]>(eight).convert_to_f32_slice(&mut values);
        f32x8::from_slice(simd, &values)
    }
}

/// Every f16, widened, for CPUs on which the conversion would be a call.
static HALVES: [f32; 1 << 16] = {
    let mut table = [0.0; 1 << 16];
    let mut bits = 0;
    while bits < 1 << 16 {
        table[bits] = f16::from_bits(bits as u16).to_f32_const();
        bits += 1;
    }
    table
};

#[inline(always)]
pub(super) fn half_at<S: Simd>(simd: S, bytes: &[u8], at: usize) -> f32 {
    let bits = bytemuck::pod_read_unaligned::<u16>(&bytes[at..at + 2]);
    #[cfg(target_arch = "x86_64")]
    if simd.level().as_avx2().is_some() {
        return F16::widen(simd, bytemuck::cast_slice(&[bits; 8]))[0];
    }
    let _ = simd;
    HALVES[usize::from(bits)]
}

#[inline(always)]
pub(crate) fn decode<S: Simd, F: Float>(simd: S, bytes: &[u8], values: &mut [f32]) {
    let eights = bytes.chunks_exact(8 * F::BYTES);
    let (whole, last) = values.as_chunks_mut::<8>();
    if !last.is_empty() {
        let mut padded = [0; 32];
        padded[..eights.remainder().len()].copy_from_slice(eights.remainder());
        last.copy_from_slice(&F::widen(simd, &padded[..8 * F::BYTES]).as_slice()[..last.len()]);
    }
    for (eight, values) in eights.zip(whole) {
        F::widen(simd, eight).store_slice(values);
    }
}
