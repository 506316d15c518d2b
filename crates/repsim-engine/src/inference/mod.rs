//! Statistical inference on scores, written once for all measures.
//!
//! - Confidence intervals (`docs/intervals.md`): `weights` draws the resamples, `resample` has a route score them,
//!   and `interval` turns their scores into an interval.
//! - Permutation tests (`docs/chance.md`): `orders` draws the permutations, and `shuffle` counts those that reach
//!   the observed score.
//! - Whole models (`docs/model-tests.md`): `summary` gives one number for two models, `ceiling` the noise ceilings,
//!   `sampling` the standard errors, and `best_layer` the tests between models.

mod batches;
pub mod best_layer;
pub mod ceiling;
mod interval;
mod orders;
pub mod plain_bootstrap;
pub mod resample;
pub mod sampling;
mod score;
pub mod shuffle;
mod student;
pub mod subjects;
pub mod summary;
mod weights;

pub use batches::batches;
pub use orders::{PermutationSampler, shuffled_order};
pub use score::{Chance, Interval, Score};
pub use weights::{ResampledUnit, Resampler, resample_weights};

/// Fails unless the two agree to six decimals. NaN agrees with nothing.
#[cfg(test)]
#[track_caller]
fn assert_close(actual: f64, expected: f64) {
    assert!((actual - expected).abs() < 1e-6, "{actual} is not {expected}");
}
