//! The two ways in which a product by rows multiplies bytes by numbers of 16 bits.

use fearless_simd::prelude::*;
use fearless_simd::{Level, i16x16, i32x8, u16x16};

use super::int8::Int8;
use super::rounded;
use crate::format::blocks::Block;

/// What one token has for a vector of quants.
pub(super) type Pair = [[i32; 8]; 2];

/// What the two vectors of a [`Pair`] hold.
#[derive(Clone, Copy)]
pub(super) enum Split {
    /// The high bytes and the low ones.
    Digits(Int8),
    /// In 16 bits, the even values and the odd ones. Quants are widened so without a shuffle, once they are unsigned.
    Parity,
    /// The same, for quants that are signed bytes as they are stored. One instruction widens the even ones.
    #[cfg(target_arch = "x86_64")]
    SignedParity(fearless_simd::Avx2),
}

impl Split {
    #[inline(always)]
    pub(super) fn fastest<B: Block>(level: Level) -> Self {
        match Int8::of(level) {
            // Here int16 takes fewer instructions than int8 does with a lift, or with sums to widen.
            Some(int8) if Int8::lift::<B>() == 0 && int8.longest_chain(B::BITS) == usize::MAX => {
                Self::Digits(int8)
            }
            #[cfg(target_arch = "x86_64")]
            Some(Int8::Avx2(avx2)) if B::BITS == 8 => Self::SignedParity(avx2),
            _ => Self::Parity,
        }
    }

    /// What is added to every quant, and taken off again from each run's sum.
    #[inline(always)]
    pub(super) fn lift<B: Block>(self) -> u8 {
        if matches!(self, Self::Parity) && !B::HAS_OFFSETS { 1 << (B::BITS - 1) } else { 0 }
    }

    /// A group of a token, as the two vectors of a pair.
    #[inline(always)]
    pub(super) fn of<S: Simd>(self, [first, second]: [i16x16<S>; 2]) -> [i32x8<S>; 2] {
        match self {
            Self::Digits(_) => {
                let [high, low] = rounded::digits([first, second]);
                [high.bitcast(), low.bitcast()]
            }
            _ => {
                let (even, odd) = first.deinterleave(second);
                [even.bitcast(), odd.bitcast()]
            }
        }
    }

    /// In each lane, the sum of the products of its four quants.
    #[inline(always)]
    pub(super) fn products<S: Simd>(self, quants: i32x8<S>, [one, other]: &Pair) -> i32x8<S> {
        let simd = quants.simd;
        let (one, other) = (i32x8::from_slice(simd, one), i32x8::from_slice(simd, other));
        let (even, odd): (i16x16<S>, i16x16<S>) = match self {
            Self::Digits(int8) => {
                let high = int8.multiply_add(i32x8::splat(simd, 0), quants, one);
                return int8.multiply_add(high << 8, quants, other);
            }
            Self::Parity => {
                let pairs: u16x16<S> = quants.bitcast();
                ((pairs & 0xff).bitcast(), (pairs >> 8).bitcast())
            }
            #[cfg(target_arch = "x86_64")]
            Self::SignedParity(avx2) => {
                use std::arch::x86_64::{__m256i, _mm256_maddubs_epi16, _mm256_set1_epi16};
                fearless_simd::kernel!(
                    #[inline(always)]
                    fn evens(avx2: Avx2, bytes: __m256i) -> __m256i {
                        _mm256_maddubs_epi16(_mm256_set1_epi16(1), bytes)
                    }
                );
                let even =
                    i16x16::simd_from(avx2, evens(avx2, i32x8::from_slice(avx2, quants.as_slice()).into()));
                (i16x16::from_slice(simd, even.as_slice()), quants.bitcast::<i16x16<S>>() >> 8)
            }
        };
        even.pairwise_dot_product(one.bitcast::<i16x16<S>>())
            + odd.pairwise_dot_product(other.bitcast::<i16x16<S>>())
    }
}
