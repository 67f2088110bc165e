//! What the formats IQ1 to IQ3 share. A few weights are an entry of a fixed codebook, and most have signs apart.
//!
//! `tests/reference/codebooks.py` writes the files.

use fearless_simd::prelude::*;
use fearless_simd::{f32x8, i32x8, mask8x32, u8x32, u32x8};

/// A signed byte for each weight. No entry straddles two cache lines.
#[repr(align(8))]
pub(crate) struct Codebook<const BYTES: usize>(pub [u8; BYTES]);

pub(crate) static IQ1: Codebook<{ 2048 * 8 }> = Codebook(*include_bytes!("../../codebooks/iq1_s.bin"));
pub(crate) static IQ2_XXS: Codebook<{ 256 * 8 }> = Codebook(*include_bytes!("../../codebooks/iq2_xxs.bin"));
pub(crate) static IQ2_XS: Codebook<{ 512 * 8 }> = Codebook(*include_bytes!("../../codebooks/iq2_xs.bin"));
pub(crate) static IQ2_S: Codebook<{ 1024 * 8 }> = Codebook(*include_bytes!("../../codebooks/iq2_s.bin"));
pub(crate) static IQ3_XXS: Codebook<{ 256 * 4 }> = Codebook(*include_bytes!("../../codebooks/iq3_xxs.bin"));
pub(crate) static IQ3_S: Codebook<{ 512 * 4 }> = Codebook(*include_bytes!("../../codebooks/iq3_s.bin"));

impl<const BYTES: usize> Codebook<BYTES> {
    /// Group `part` of a block whose entries have these `names`, and eight weights each.
    #[inline(always)]
    pub(super) fn octets<S: Simd>(
        &self,
        simd: S,
        names: &[impl Copy + Into<usize>],
        part: usize,
    ) -> u8x32<S> {
        let entry = |i: usize| self.entry::<u64>(reloaded(&names[4 * part + i]).into());
        u8x32::from_slice(simd, bytemuck::bytes_of(&[entry(0), entry(1), entry(2), entry(3)]))
    }

    /// The same, for entries of four weights.
    #[inline(always)]
    pub(super) fn quads<S: Simd>(&self, simd: S, names: &[impl Copy + Into<usize>], part: usize) -> u8x32<S> {
        u32x8::from_fn(simd, |i| self.entry(reloaded(&names[8 * part + i]).into())).bitcast()
    }

    /// Bits of the name beyond the last entry are ignored.
    #[inline(always)]
    fn entry<T: bytemuck::Pod>(&self, name: usize) -> T {
        bytemuck::pod_read_unaligned(
            &self.0[name % (BYTES / size_of::<T>()) * size_of::<T>()..][..size_of::<T>()],
        )
    }
}

/// Loading an item again is faster than picking it out of a vector, which the compiler would do.
#[inline(always)]
fn reloaded<T: Copy>(item: &T) -> T {
    // SAFETY: a reference can be read.
    unsafe { std::ptr::read_volatile(item) }
}

/// The scattered bits of a block, gathered for all its groups at once. Other formats leave it alone.
#[derive(Clone, Copy, bytemuck::Zeroable)]
#[repr(align(32))]
pub(crate) struct Gathered {
    /// Where they have more than eight bits.
    pub names: [u16; 64],
    /// For each group: a bit for each weight, or in IQ1 a byte for each eight, which is their shift in eighths.
    pub signs: [u32; 8],
}

impl Gathered {
    /// Thirty-two names from `first` on, from their low bytes and their high ones.
    #[inline(always)]
    pub(super) fn set_names<S: Simd>(&mut self, first: usize, low: &[u8], high: u32x8<S>) {
        let (start, end) = u8x32::from_slice(high.simd, &low[..32]).interleave(high.bitcast::<u8x32<S>>());
        let names: &mut [u8] = bytemuck::cast_slice_mut(&mut self.names[first..first + 32]);
        start.store_slice(&mut names[..32]);
        end.store_slice(&mut names[32..]);
    }

    /// Each byte has seven signs. They imply an eighth, which makes the count of minuses even.
    #[inline(always)]
    pub(super) fn set_sevens<S: Simd>(&mut self, sevens: u32x8<S>) {
        let mut folded = sevens ^ sevens << 4;
        folded ^= folded << 2;
        folded ^= folded << 1;
        self.signs = *(sevens | folded & 0x8080_8080);
    }

    /// Each byte is one where the shift is downwards.
    #[inline(always)]
    pub(super) fn set_shifts<S: Simd>(&mut self, are_lowered: u32x8<S>) {
        self.signs = *(((are_lowered << 8) - are_lowered) | 0x0101_0101);
    }

    #[inline(always)]
    pub(super) fn signed<S: Simd>(&self, magnitudes: u8x32<S>, part: usize) -> u8x32<S> {
        signed(magnitudes, reloaded(&self.signs[part]))
    }

    #[inline(always)]
    pub(super) fn shifted<S: Simd>(&self, eighths: u8x32<S>, part: usize) -> u8x32<S> {
        let shifts: u8x32<S> = u32x8::splat(eighths.simd, reloaded(&self.signs[part])).bitcast();
        eighths + shifts.swizzle_dyn_within_blocks(u8x32::from_fn(eighths.simd, |i| i as u8 / 8))
    }
}

/// Into each byte of a lane, `width` bits of it. Those for the next byte are `stride` bits further on.
#[inline(always)]
pub(super) fn fields<S: Simd>(words: u32x8<S>, width: u32, stride: u32) -> u32x8<S> {
    let mask = (1 << width) - 1;
    let gap = 8 - stride;
    words & mask
        | words << gap & mask << 8
        | words << (2 * gap) & mask << 16
        | words << (3 * gap) & mask << 24
}

/// `signs` has a bit for each weight.
#[inline(always)]
pub(super) fn signed<S: Simd>(magnitudes: u8x32<S>, signs: u32) -> u8x32<S> {
    let are_minus = mask8x32::from_bitmask(magnitudes.simd, signs.into());
    are_minus.select(u8x32::splat(magnitudes.simd, 0) - magnitudes, magnitudes)
}

/// Each of these formats scales a run by an odd multiple of a unit: `2 * field + 1`.
#[inline(always)]
pub(super) fn odd_multiples<S: Simd>(fields: u32x8<S>, unit: f32, scales: &mut [f32]) {
    let odd: i32x8<S> = (fields << 1 | 1).bitcast();
    (odd.to_float::<f32x8<S>>() * unit).store_slice(scales);
}

/// IQ1_M has no room of its own for its f16 unit, which is the top nibbles of its last four halves.
pub(super) const IQ1_M_UNIT_AT: [usize; 4] = [49, 51, 53, 55];
