//! Asks for memory before it is read. The CPU's own prefetcher stops at the end of each page.

pub(super) const PAGE_BYTES: usize = 4096;

/// Asks for as many bytes, `distance` further on.
#[inline(always)]
pub(super) fn prefetch(bytes: &[u8], distance: usize) {
    prefetch_at(bytes.as_ptr().wrapping_add(distance), bytes.len());
}

/// The bytes need not exist.
#[inline(always)]
pub(super) fn prefetch_at(start: *const u8, bytes: usize) {
    for line in 0..bytes.div_ceil(64) {
        let ahead = start.wrapping_add(64 * line);
        #[cfg(target_arch = "x86_64")]
        // SAFETY: every x86-64 CPU has the instruction, and it faults on no address.
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(ahead.cast());
        }
        #[cfg(target_arch = "aarch64")]
        // SAFETY: the same holds of this one, whose intrinsic is not in stable Rust.
        unsafe {
            std::arch::asm!("prfm pldl1keep, [{}]", in(reg) ahead, options(readonly, nostack, preserves_flags));
        }
        let _ = ahead;
    }
}
