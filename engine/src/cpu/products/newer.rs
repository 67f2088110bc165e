//! Which [`Extension`](super::turned::Extension) this CPU has, if any.

use fearless_simd::Level;

use super::bands::{self, MAX_TOKENS};
use super::rounded::Rounding;
use super::task::Task;

#[derive(Clone, Copy, Debug)]
pub(super) enum Newer {
    #[cfg(target_arch = "x86_64")]
    Avx512(fearless_simd::Avx512),
    #[cfg(target_arch = "x86_64")]
    AvxVnni(super::vnni::AvxVnni),
    #[cfg(target_arch = "aarch64")]
    I8mm(super::i8mm::I8mm),
}

impl Newer {
    pub(super) fn of(level: Level) -> Option<Self> {
        match level {
            #[cfg(target_arch = "x86_64")]
            Level::Avx512(avx512) => Some(Self::Avx512(avx512)),
            #[cfg(target_arch = "x86_64")]
            Level::Avx2(avx2) => super::vnni::AvxVnni::detect(avx2).map(Self::AvxVnni),
            #[cfg(target_arch = "aarch64")]
            Level::Neon(neon) => super::i8mm::I8mm::detect(neon).map(Self::I8mm),
            _ => None,
        }
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(_) => "avx512_vnni",
            #[cfg(target_arch = "x86_64")]
            Self::AvxVnni(_) => "avx_vnni",
            #[cfg(target_arch = "aarch64")]
            Self::I8mm(_) => "neon_i8mm",
        }
    }

    /// Whether bands are faster than a blocked product. They multiply two digits even if the input is rounded to one.
    pub(super) fn pays(rounding: Rounding, tokens: usize) -> bool {
        // Apple's cores take as long for `i8mm` as for the two dot products that it replaces.
        let leads_always = cfg!(all(target_arch = "aarch64", not(target_vendor = "apple")));
        tokens <= MAX_TOKENS || (leads_always && rounding == Rounding::Short)
    }

    pub(super) fn multiply(self, tokens: &[&[f32]], rounding: Rounding, tasks: &mut [Task<'_>]) {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(extension) => bands::multiply(extension, tokens, rounding, tasks),
            #[cfg(target_arch = "x86_64")]
            Self::AvxVnni(extension) => bands::multiply(extension, tokens, rounding, tasks),
            #[cfg(target_arch = "aarch64")]
            Self::I8mm(extension) => bands::multiply(extension, tokens, rounding, tasks),
        }
    }
}
