//! The instructions that multiply bytes and add them up in fours, where the CPU has any.
//!
//! Everything here is inlined, so that on x86 the choice between them is made with the SIMD level.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use fearless_simd::Level;
use fearless_simd::prelude::*;
#[cfg(target_arch = "x86_64")]
use fearless_simd::{i16x16, i32x8, i32x16};

use crate::format::blocks::Block;

/// Proof that the CPU has one of these.
#[derive(Clone, Copy, Debug)]
pub(super) enum Int8 {
    #[cfg(target_arch = "x86_64")]
    Vnni(fearless_simd::Avx512),
    /// It adds in pairs, and in 16 bits, which overflow soon.
    #[cfg(target_arch = "x86_64")]
    Avx2(fearless_simd::Avx2),
    /// NEON's dot product extension.
    #[cfg(target_arch = "aarch64")]
    Sdot(fearless_simd::Neon),
}

impl Int8 {
    #[inline(always)]
    pub(super) fn of(level: Level) -> Option<Self> {
        match level {
            #[cfg(target_arch = "x86_64")]
            Level::Avx512(avx512) => Some(Self::Vnni(avx512)),
            #[cfg(target_arch = "x86_64")]
            Level::Avx2(avx2) => Some(Self::Avx2(avx2)),
            #[cfg(target_arch = "aarch64")]
            Level::Neon(neon) if std::arch::is_aarch64_feature_detected!("dotprod") => Some(Self::Sdot(neon)),
            _ => None,
        }
    }

    /// For code that is chosen only where [`Self::of`] finds some.
    #[inline(always)]
    pub(super) fn assumed(level: Level) -> Self {
        Self::of(level).expect("int8 was chosen on a CPU without it")
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Vnni(_) => "avx512_vnni",
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) => "avx2",
            #[cfg(target_arch = "aarch64")]
            Self::Sdot(_) => "neon_dotprod",
        }
    }

    /// How many times [`Self::multiply_add`] may add to one sum, for quants of this many bits.
    #[inline(always)]
    pub(super) fn longest_chain(self, bits: u32) -> usize {
        let adds_in_16_bits = match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) => true,
            _ => false,
        };
        if adds_in_16_bits { 128 >> bits } else { usize::MAX }
    }

    /// What to add to every quant, since x86 takes them unsigned. It must be taken off their sums again.
    #[inline(always)]
    pub(super) fn lift<B: Block>() -> u8 {
        if cfg!(target_arch = "x86_64") && !B::HAS_OFFSETS { 1 << (B::BITS - 1) } else { 0 }
    }

    /// Adds to each lane the products of its four quants and its four digits. Start from zero, and
    /// end with [`Self::widened`].
    #[inline(always)]
    pub(super) fn multiply_add<S: Simd, V: SimdInt<S, Element = i32>>(
        self,
        sums: V,
        quants: V,
        digits: V,
    ) -> V {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Vnni(avx512) => {
                fearless_simd::kernel!(
                    #[inline(always)]
                    fn vnni(avx512: Avx512, sums: __m512i, quants: __m512i, digits: __m512i) -> __m512i {
                        _mm512_dpbusd_epi32(sums, quants, digits)
                    }
                );
                let raw = |vector: V| i32x16::from_slice(avx512, vector.as_slice()).into();
                let result = i32x16::simd_from(avx512, vnni(avx512, raw(sums), raw(quants), raw(digits)));
                V::from_slice(sums.token(), result.as_slice())
            }
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(avx2) => {
                fearless_simd::kernel!(
                    #[inline(always)]
                    fn pairs(avx2: Avx2, sums: __m256i, quants: __m256i, digits: __m256i) -> __m256i {
                        _mm256_add_epi16(sums, _mm256_maddubs_epi16(quants, digits))
                    }
                );
                let raw = |vector: V| i32x8::from_slice(avx2, vector.as_slice()).into();
                let result = i32x8::simd_from(avx2, pairs(avx2, raw(sums), raw(quants), raw(digits)));
                super::fence::fenced(V::from_slice(sums.token(), result.as_slice()))
            }
            #[cfg(target_arch = "aarch64")]
            Self::Sdot(neon) => {
                use std::arch::aarch64::int32x4_t;
                let mut result = sums;
                for at in (0..V::LEN).step_by(4) {
                    let raw = |vector: V| {
                        int32x4_t::from(fearless_simd::i32x4::from_slice(
                            neon,
                            &vector.as_slice()[at..at + 4],
                        ))
                    };
                    let mut quarter = raw(sums);
                    // SAFETY: `Sdot` is made only where the CPU has the instruction, which touches
                    // nothing but these registers. Its intrinsic is not in stable Rust.
                    unsafe {
                        std::arch::asm!(
                            ".arch_extension dotprod",
                            "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
                            inout(vreg) quarter, in(vreg) raw(quants), in(vreg) raw(digits),
                            options(pure, nomem, nostack, preserves_flags),
                        );
                    }
                    fearless_simd::i32x4::simd_from(neon, quarter)
                        .store_slice(&mut result.as_mut_slice()[at..at + 4]);
                }
                result
            }
        }
    }

    /// What a chain of [`Self::multiply_add`] came to.
    #[inline(always)]
    pub(super) fn widened<S: Simd, V: SimdInt<S, Element = i32>>(self, sums: V) -> V {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(avx2) => {
                let pairs: i16x16<_> = i32x8::from_slice(avx2, sums.as_slice()).bitcast();
                V::from_slice(sums.token(), pairs.pairwise_dot_product(i16x16::splat(avx2, 1)).as_slice())
            }
            _ => sums,
        }
    }
}
