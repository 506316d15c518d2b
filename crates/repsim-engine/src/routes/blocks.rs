//! Pairs of layers go to a device in blocks. A GPU's rounding depends on which pairs share a block, so the blocks
//! follow from the plan alone.

use std::ops::Range;

use repsim_core::Slots;

use super::ReplicateCost;
use crate::plan::Plan;
use crate::request::DeviceKind;

/// The most pairs in a block.
const MOST_PAIRS: usize = 1 << 16;

/// Some pairs that go to a device together.
#[derive(Clone)]
pub struct Block<Pairs> {
    pub pairs: Pairs,
    pub flops: f64,
}

/// A pair of layers under one of a unit's replicates.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ReplicatedPair {
    pub replicate: usize,
    pub row_layer: usize,
    pub column_layer: usize,
}

impl ReplicatedPair {
    pub fn layers(self) -> (usize, usize) {
        (self.row_layer, self.column_layer)
    }

    /// Its index in a table of replicates × slots.
    pub fn table_index(self, slots: Slots) -> usize {
        self.replicate * slots.count() + slots.slot(self.row_layer, self.column_layer)
    }
}

/// The fewest pairs that keep a device busy.
fn fewest_pairs(plan: &Plan) -> usize {
    if plan.device == DeviceKind::Cpu { 64 } else { 512 }
}

/// Cuts pairs into blocks. A block ends once it has both enough pairs and enough flops to keep a device busy. It ends
/// sooner if it reaches the flops of a whole unit, or [`MOST_PAIRS`].
pub fn cut<T>(
    plan: &Plan,
    mut pairs: impl Iterator<Item = T>,
    flops_of: impl Fn(&T) -> f64,
) -> impl Iterator<Item = Block<Vec<T>>> {
    let fewest_pairs = fewest_pairs(plan);
    let most_flops = plan.unit_flops();
    let enough_flops = if plan.device == DeviceKind::Cpu {
        most_flops / 50.0
    } else {
        most_flops / 10.0
    };
    let is_complete = move |block: &Block<Vec<T>>| {
        let has_enough = block.pairs.len() >= fewest_pairs && block.flops >= enough_flops;
        has_enough || block.flops >= most_flops || block.pairs.len() >= MOST_PAIRS
    };
    std::iter::from_fn(move || {
        let mut block = Block {
            pairs: Vec::new(),
            flops: 0.0,
        };
        while !is_complete(&block)
            && let Some(pair) = pairs.next()
        {
            block.flops += flops_of(&pair);
            block.pairs.push(pair);
        }
        (!block.pairs.is_empty()).then_some(block)
    })
}

/// Blocks of consecutive slots.
pub fn of_slots(
    plan: &Plan,
    slots: Slots,
    flops_of: impl Fn((usize, usize)) -> f64,
) -> Vec<Block<Range<usize>>> {
    let as_range = |block: Block<Vec<usize>>| {
        let first = block.pairs[0];
        Block {
            pairs: first..first + block.pairs.len(),
            flops: block.flops,
        }
    };
    cut(plan, 0..slots.count(), |&slot| flops_of(slots.pair(slot)))
        .map(as_range)
        .collect()
}

/// Each pair of the result under each of `count` replicates, ordered by replicate and then by column layer.
pub fn replicated(slots: Slots, count: usize) -> impl Iterator<Item = ReplicatedPair> {
    let of_column = move |replicate: usize, column_layer: usize| {
        let rows = if let Slots::Triangle(_) = slots {
            0..column_layer + 1
        } else {
            slots.rows()
        };
        rows.map(move |row_layer| ReplicatedPair {
            replicate,
            row_layer,
            column_layer,
        })
    };
    (0..count).flat_map(move |replicate| {
        let columns = slots.columns();
        columns.flat_map(move |column_layer| of_column(replicate, column_layer))
    })
}

/// The number of replicates in one unit: enough to fill a block.
fn replicate_batch(plan: &Plan, slots: Slots) -> usize {
    (fewest_pairs(plan) / slots.count()).max(1)
}

/// What replicates cost, if each scores every pair anew.
pub fn cost(plan: &Plan, slots: Slots, flops_of: impl Fn((usize, usize)) -> f64) -> ReplicateCost {
    ReplicateCost {
        flops_per_unit: 0.0,
        flops_per_replicate: replicated(slots, 1).map(|pair| flops_of(pair.layers())).sum(),
        largest_batch: replicate_batch(plan, slots),
    }
}

/// The memory of a block, and of a unit of replicates.
pub fn bytes(plan: &Plan, slots: Slots) -> u64 {
    /// At most what a pair takes in all the lists for its block: its layers, their operands and its score.
    const BYTES_PER_PAIR: usize = 160;
    /// A replicate's weights or permutation, and the lists of samples that are derived from those.
    const BYTES_PER_SAMPLE: usize = 3 * size_of::<usize>();
    /// A replicate's score, with the copies for its summaries and for a bookmark.
    const BYTES_PER_SLOT: usize = 8 * size_of::<f64>();

    let has_replicates = plan.request.permutations.is_some() || plan.request.bootstrap.is_some();
    let replicates = if has_replicates {
        replicate_batch(plan, slots)
    } else {
        0
    };
    let pairs_in_block = (replicates.max(1) * slots.count()).min(MOST_PAIRS);
    let one_replicate = BYTES_PER_SAMPLE * plan.shape.samples + BYTES_PER_SLOT * slots.count();
    (BYTES_PER_PAIR * pairs_in_block + replicates * one_replicate) as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_scored_slot_comes_once_for_each_replicate() {
        for slots in [
            Slots::Triangle(4),
            Slots::Square(3),
            Slots::Against { rows: 3, columns: 2 },
        ] {
            let mut indices: Vec<usize> = replicated(slots, 2).map(|pair| pair.table_index(slots)).collect();
            indices.sort();
            let is_scored = |index: &usize| slots.is_scored(slots.pair(index % slots.count()));
            assert_eq!(
                indices,
                Vec::from_iter((0..2 * slots.count()).filter(is_scored)),
                "{slots:?}"
            );
        }
    }
}
