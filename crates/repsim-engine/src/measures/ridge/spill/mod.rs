//! A predictor's decomposed folds, on disk.
//!
//! The file of the kind [`FOLDS`] holds these arrays for one fold after another. The wide type is f32 or f64, by the
//! run's precision.
//!
//! | Array | Shape | Type |
//! |---|---|---|
//! | B on the training rows | t × r | wide |
//! | B on the test rows | test rows × r | wide |
//! | The largest absolute value of B on the test rows | 1 | f64 |
//! | λ | r | f64 |
//! | Without groups: 1 − leverage | t × p | f64 |
//! | With groups: the largest absolute value of the corrections | segments × p | f64 |
//!
//! If samples come in groups, a file of the kind [`CORRECTIONS`] holds the [corrections](super::leave_group_out) in the
//! wide type: fold by fold, within a fold segment by segment, and within a segment penalty by penalty. A *segment* is
//! one large group, or several small ones.
//!
//! In ridge's [notation](crate::measures::ridge#notation), a fold has t training rows, p penalties and r eigenvalues λ,
//! and B is its basis.

mod files;
mod read;
mod write;

pub use files::{CORRECTIONS, FOLDS, FoldFiles, OpenFiles};
pub use read::read_folds;
pub use write::{BasisEncoder, EncodedRows, FoldWriter};
