//! Cuts replicates, which are resamples or permutations, into batches. Each batch is one unit of work.

use std::ops::Range;

use crate::plan::Plan;
use crate::routes::ReplicateCost;

/// A batch that is larger than this is rounded down to a multiple of it, so that it fills whole *strips*: the small
/// blocks of rows that a matrix product works on.
const BATCH_STEP: usize = 48;

/// Cuts `count` replicates into batches, each with its flops.
pub fn batches(
    plan: &Plan,
    count: usize,
    cost: ReplicateCost,
) -> impl Iterator<Item = (Range<usize>, f64)> + use<> {
    cut_into_batches(count, plan.unit_flops(), cost)
}

/// `unit_flops` is the work that a unit should take.
fn cut_into_batches(
    count: usize,
    unit_flops: f64,
    cost: ReplicateCost,
) -> impl Iterator<Item = (Range<usize>, f64)> {
    let size = batch_size(unit_flops, &cost);
    (0..count).step_by(size).map(move |start| {
        let batch = start..count.min(start + size);
        let flops = cost.flops_per_unit + cost.flops_per_replicate * batch.len() as f64;
        (batch, flops)
    })
}

fn batch_size(unit_flops: f64, cost: &ReplicateCost) -> usize {
    // Every unit repeats the same overhead, so its replicates get at least twice that work. This can make a unit
    // longer than `unit_flops`, in which case it saves its progress as it goes.
    let overhead = cost.flops_per_unit;
    let flops_for_replicates = (unit_flops / 2.0).max(2.0 * overhead);

    let mut size = (flops_for_replicates / cost.flops_per_replicate) as usize;
    if size > BATCH_STEP {
        size = size / BATCH_STEP * BATCH_STEP;
    }
    size.min(cost.largest_batch).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_overhead(flops_per_unit: f64) -> ReplicateCost {
        ReplicateCost {
            flops_per_unit,
            flops_per_replicate: 10.0,
            largest_batch: 240,
        }
    }

    #[test]
    fn batches_hold_each_replicate_once() {
        let batches = Vec::from_iter(cut_into_batches(25, 200.0, with_overhead(3.0)));
        assert_eq!(batches, [(0..10, 103.0), (10..20, 103.0), (20..25, 53.0)]);
        assert_eq!(cut_into_batches(0, 200.0, with_overhead(3.0)).count(), 0);
    }

    #[test]
    fn a_large_batch_fills_whole_strips() {
        assert_eq!(batch_size(2000.0, &with_overhead(0.0)), 2 * BATCH_STEP);
    }

    #[test]
    fn replicates_take_twice_the_overhead() {
        assert_eq!(batch_size(200.0, &with_overhead(150.0)), 30);
    }

    #[test]
    fn a_batch_is_neither_empty_nor_above_the_limit() {
        assert_eq!(batch_size(1.0, &with_overhead(0.0)), 1);
        assert_eq!(batch_size(1e9, &with_overhead(0.0)), 240);
    }
}
