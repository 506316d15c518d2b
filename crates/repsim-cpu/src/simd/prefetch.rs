//! Hints that a cache line will be needed. They do nothing except on x86-64.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};

/// Asks for a line in the first-level cache, for values that are needed soon.
#[inline(always)]
pub fn prefetch_l1<T>(_address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has this instruction, and it never faults, whatever the address.
    unsafe {
        _mm_prefetch::<_MM_HINT_T0>(_address.cast())
    }
}

/// Asks for a line in the second-level cache, for values that are needed later.
#[inline(always)]
pub fn prefetch_l2<T>(_address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has this instruction, and it never faults, whatever the address.
    unsafe {
        _mm_prefetch::<_MM_HINT_T1>(_address.cast())
    }
}
