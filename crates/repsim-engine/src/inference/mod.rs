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
    cost: ReplicateCost,
) -> impl Iterator<Item = (Range<usize>, f64)> + use<> {
    /// Larger batches are cut to a multiple of this, which fills the strips of a product.
    const BATCH_STEP: usize = 48;

    // Work that every unit repeats must stay the smaller part. If that makes a unit long, it leaves bookmarks as it goes.
    let flops_for_replicates = (plan.unit_flops() / 2.0).max(2.0 * cost.flops_per_unit);
    let mut size = (flops_for_replicates / cost.flops_per_replicate) as usize;
    if size > BATCH_STEP {
        size = size / BATCH_STEP * BATCH_STEP;
    }
    let size = size.min(cost.largest_batch).max(1);
    (0..count).step_by(size).map(move |start| {
        let batch = start..count.min(start + size);
        let flops = cost.flops_per_unit + cost.flops_per_replicate * batch.len() as f64;
        (batch, flops)
    })
}
