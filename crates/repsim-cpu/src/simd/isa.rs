//! Detects the processor's vector instructions, and runs code that is compiled for them.
//!
//! The `pulp` crate does both. A dispatch by hand is no faster on any row of the benchmark.

use std::fmt;

/// A set of vector instructions that this processor has.
#[derive(Clone, Copy, Debug)]
pub struct Isa {
    pub(super) level: Level,
}

/// Each variant holds `pulp`'s token, which can only be made on a processor that has the instructions.
#[derive(Clone, Copy, Debug)]
pub(super) enum Level {
    #[cfg(target_arch = "x86_64")]
    Avx512(pulp::x86::V4),
    #[cfg(target_arch = "x86_64")]
    Avx2(pulp::x86::V3),
    #[cfg(target_arch = "aarch64")]
    Neon(pulp::aarch64::Neon),
    Portable,
}

impl Isa {
    /// Every set that this processor has, the best first.
    pub fn available() -> Vec<Self> {
        let levels = [
            #[cfg(target_arch = "x86_64")]
            pulp::x86::V4::try_new().map(Level::Avx512),
            #[cfg(target_arch = "x86_64")]
            pulp::x86::V3::try_new().map(Level::Avx2),
            #[cfg(target_arch = "aarch64")]
            pulp::aarch64::Neon::try_new().map(Level::Neon),
            Some(Level::Portable),
        ];
        levels.into_iter().flatten().map(|level| Self { level }).collect()
    }

    /// The fastest set that this processor has.
    pub fn best() -> Self {
        Self::available()[0]
    }

    /// Whether `mul_add` is one instruction inside [`Self::run`].
    pub(crate) fn has_fused_multiply_add(self) -> bool {
        !matches!(self.level, Level::Portable)
    }

    /// Runs `work` compiled for these instructions. The closure, and all that it calls, must be `#[inline(always)]`.
    #[inline(always)]
    pub fn run<R>(self, work: impl FnOnce() -> R) -> R {
        match self.level {
            #[cfg(target_arch = "x86_64")]
            Level::Avx512(simd) => simd.vectorize(work),
            #[cfg(target_arch = "x86_64")]
            Level::Avx2(simd) => simd.vectorize(work),
            #[cfg(target_arch = "aarch64")]
            Level::Neon(simd) => simd.vectorize(work),
            Level::Portable => work(),
        }
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self.level {
            #[cfg(target_arch = "x86_64")]
            Level::Avx512(_) => "AVX-512",
            #[cfg(target_arch = "x86_64")]
            Level::Avx2(_) => "AVX2",
            #[cfg(target_arch = "aarch64")]
            Level::Neon(_) => "NEON",
            Level::Portable => "portable",
        })
    }
}
