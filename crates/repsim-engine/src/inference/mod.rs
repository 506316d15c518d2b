//! How sure a score is. Resamples and shuffles are drawn and summed up here, once for all measures, and so are
//! the summaries of models and the tests between them.

pub mod best_layer;
pub mod ceiling;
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

use std::ops::Range;

pub use orders::{Orders, shuffled_order};
pub use score::{Chance, Interval, Score};
pub use weights::{ResampledUnit, Resampler, resample_weights};

use crate::plan::Plan;
use crate::routes::ReplicateCost;

/// Cuts `count` replicates into units, each with its flops.
pub fn batches(
    plan: &Plan,
    count: usize,
    ReplicateCost { fixed, each, most }: ReplicateCost,
) -> impl Iterator<Item = (Range<usize>, f64)> + use<> {
    // Work that every unit repeats must stay the smaller part. A unit that is too long for that keeps its place as it goes.
    let fitting = ((plan.unit_flops() / 2.0).max(2.0 * fixed) / each) as usize;
    let size = if fitting > 48 { fitting / 48 * 48 } else { fitting }
        .min(most)
        .max(1);
    let batches = (0..count)
        .step_by(size)
        .map(move |start| start..count.min(start + size));
    batches.map(move |batch| (batch.clone(), fixed + each * batch.len() as f64))
}
