//! Work that stays on the host's processor, whichever device a run uses.

use std::sync::Arc;

use repsim_core::{Backend, Precision, Result};
pub use repsim_cpu::eigen::LeadingEigenpairs;
use repsim_cpu::{Cpu, Isa, eigen};
pub use repsim_cpu::{ask_for_huge_pages, scratch};

/// A back end that computes on the current thread pool, with `scratch` bytes of working memory.
pub fn backend(precision: Precision, scratch: u64) -> Arc<dyn Backend> {
    Arc::new(Cpu::new(precision, scratch))
}

/// The leading eigenpairs of a row-major Gram matrix with `size` rows. `choose_count` is given all the eigenvalues in
/// descending order, and says how many are wanted.
///
/// Returns `None` if a vector may be off by more than 1e-6. The caller then needs a general solver.
pub fn leading_eigenpairs(
    gram: &[f64],
    size: usize,
    choose_count: impl FnOnce(&[f64]) -> usize,
) -> Result<Option<LeadingEigenpairs>> {
    eigen::leading(Isa::best(), gram, size, choose_count)
}

/// Runs a loop with the widest vector instructions that the processor has. Mark the closure `#[inline(always)]`.
#[inline(always)]
pub fn vectorised<R>(work: impl FnOnce() -> R) -> R {
    Isa::best().run(work)
}
