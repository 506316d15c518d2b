//! Pairs of layers go to a device in blocks. The cut follows from the plan alone, since a GPU's bits depend on it.

use std::ops::Range;

use repsim_core::Slots;

use super::ReplicateCost;
use crate::plan::Plan;
use crate::request::DeviceKind;

const MOST_PAIRS: usize = 1 << 16;

/// The fewest pairs that keep a device busy.
fn fewest(plan: &Plan) -> usize {
    if plan.device == DeviceKind::Cpu { 64 } else { 512 }
}

/// Cuts pairs into blocks, each with its flops.
pub fn cut<T>(
    plan: &Plan,
    mut pairs: impl Iterator<Item = T>,
    flops: impl Fn(&T) -> f64,
) -> impl Iterator<Item = (Vec<T>, f64)> {
    let fewest = fewest(plan);
    let most = plan.unit_flops();
    let enough = most
        / if plan.device == DeviceKind::Cpu {
            50.0
        } else {
            10.0
        };
    std::iter::from_fn(move || {
        let mut block = Vec::new();
        let mut sum = 0.0;
        while (block.len() < fewest || sum < enough)
            && sum < most
            && block.len() < MOST_PAIRS
            && let Some(pair) = pairs.next()
        {
            sum += flops(&pair);
            block.push(pair);
        }
        (!block.is_empty()).then_some((block, sum))
    })
}

/// Blocks of consecutive slots.
pub fn of_slots(
    plan: &Plan,
    slots: Slots,
    flops: impl Fn((usize, usize)) -> f64,
) -> Vec<(Range<usize>, f64)> {
    let blocks = cut(plan, 0..slots.count(), |&slot| flops(slots.pair(slot)));
    blocks
        .map(|(block, flops)| (block[0]..block[0] + block.len(), flops))
        .collect()
}

/// Each replicate's number with each pair of the result. A column's pairs come together.
pub fn replicated(slots: Slots, count: usize) -> impl Iterator<Item = (usize, (usize, usize))> {
    let rows = move |b: usize| {
        if let Slots::Triangle(_) = slots {
            0..b + 1
        } else {
            slots.sides()[0].clone()
        }
    };
    (0..count).flat_map(move |k| {
        slots.sides()[1]
            .clone()
            .flat_map(move |b| rows(b).map(move |a| (k, (a, b))))
    })
}

fn batch(plan: &Plan, slots: Slots) -> usize {
    (fewest(plan) / slots.count()).max(1)
}

/// What replicates cost, if each scores every pair anew.
pub fn cost(plan: &Plan, slots: Slots, flops: impl Fn((usize, usize)) -> f64) -> ReplicateCost {
    ReplicateCost {
        fixed: 0.0,
        each: replicated(slots, 1).map(|(_, pair)| flops(pair)).sum(),
        most: batch(plan, slots),
    }
}

/// The memory of a block, and of a unit of replicates.
pub fn bytes(plan: &Plan, slots: Slots) -> u64 {
    let replicates = plan.request.permutations.is_some() || plan.request.bootstrap.is_some();
    let batch = if replicates { batch(plan, slots) } else { 0 };
    (160 * (batch.max(1) * slots.count()).min(MOST_PAIRS)
        + batch * (24 * plan.shape.samples + 64 * slots.count())) as u64
}
