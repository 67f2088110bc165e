//! Keeps the compiler from regrouping integer sums, which it would do until they spill from AVX2's few registers.

use fearless_simd::prelude::*;

/// The same sums, computed before any that are fenced later.
#[inline(always)]
pub(super) fn fenced<S: Simd, V: SimdInt<S, Element = i32>>(sums: V) -> V {
    #[cfg(target_arch = "x86_64")]
    if let fearless_simd::Level::Avx2(avx2) = sums.token().level() {
        use std::arch::x86_64::__m256i;

        use fearless_simd::i32x8;
        fearless_simd::kernel!(
            #[inline(always)]
            fn opaque(avx2: Avx2, sums: __m256i) -> __m256i {
                let mut sums = sums;
                // SAFETY: the assembly is empty.
                unsafe {
                    std::arch::asm!("/* {0} */", inout(ymm_reg) sums, options(nomem, nostack, preserves_flags))
                };
                sums
            }
        );
        let result = i32x8::simd_from(avx2, opaque(avx2, i32x8::from_slice(avx2, sums.as_slice()).into()));
        return V::from_slice(sums.token(), result.as_slice());
    }
    sums
}
