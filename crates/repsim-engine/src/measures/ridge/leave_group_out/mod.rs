//! The error of a ridge regression on groups of its training rows that are left out in turn, with no new fit.
//!
//! Let e be the residuals of a group's s rows, and H_gg the group's s × s block of the hat matrix. If the group is left
//! out of the fit, its residuals are Me, for M = (I − H_gg)⁻¹. A spill file holds one square *correction* for each
//! group and penalty:
//!
//! - For most groups, the correction is M.
//! - A group of more rows than the basis has columns gets a smaller matrix. Let Z be the group's rows of the basis beside a
//!   column of ones, and H_gg = ZD²Zᵀ for a diagonal D. With S = DZᵀZD and RRᵀ = 2I − S, Woodbury's identity gives
//!   ‖Me‖² = ‖e‖² + ‖FZᵀe‖², and the correction is F = Rᵀ(I − S)⁻¹D.
//!
//! [`Hat::low_rank_correction`] derives F step by step. The basis and the hat matrix are B and H in ridge's
//! [notation](crate::measures::ridge#notation).

mod cholesky;
mod errors;
mod hat;
mod segments;
mod write;

pub use errors::{Corrections, left_out_errors, values_per_trial};
pub use hat::Hat;
pub use segments::{Segment, largest_order};
pub use write::{CorrectionWriter, writer_values};
