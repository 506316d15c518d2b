//! The dot products of a stack's rows with each other and, if asked for, each row's *total*: the sum of its values.
//!
//! Each row of a stack holds one layer's tiles, and `slots` lists the pairs of rows to multiply.

use std::ops::Range;

use repsim_core::backend::{Purpose, Sums};
use repsim_core::{Result, Slots};

use crate::multiplier::CHUNK;
use crate::real::{Real, round_to_half, sum};
use crate::segments::{SegmentScratch, cut_into_segments, sum_over_segments};
use crate::{Cpu, Stack, few_rows};

/// Multiplies the pairs of rows in `slots` over `columns`. If `with_totals` is set, it also sums each row.
pub fn accumulate<T: Real>(
    cpu: &Cpu,
    stack: &Stack,
    columns: Range<usize>,
    slots: Slots,
    with_totals: bool,
) -> Result<Sums> {
    let row_total_count = if with_totals { stack.rows() } else { 0 };
    let segments = cut_into_segments(stack.rows(), columns);

    // The products come first, and the totals follow them.
    let sum_count = slots.count() + row_total_count;
    let mut products_and_totals =
        sum_over_segments::<T>(cpu, segments, slots, sum_count, |segment, scratch, sums| {
            add_segment(cpu, stack, slots, segment, scratch, sums)
        })?;
    let totals = products_and_totals.split_off(slots.count());
    let products = products_and_totals;
    Ok(Sums { products, totals })
}

/// Adds one segment of the columns to `sums`, which holds the slots' products and then any totals.
fn add_segment<T: Real>(
    cpu: &Cpu,
    stack: &Stack,
    slots: Slots,
    segment: Range<usize>,
    scratch: &mut SegmentScratch<T>,
    sums: &mut [f64],
) -> Result<()> {
    let SegmentScratch { panel, multiplier } = scratch;
    let (products, totals) = sums.split_at_mut(slots.count());
    // At f16, a `Purpose::Products` stack was rounded as it was stored. The other stacks (`Ranks` and `Output`) hold
    // unrounded f32, so their values are rounded here, for the products and for the totals alike.
    let needs_rounding = cpu.rounds_to_half() && stack.purpose != Purpose::Products;
    let has_few_rows = few_rows::suits(cpu, stack);
    if has_few_rows {
        few_rows::add_products::<T>(cpu, stack, slots, segment.clone(), needs_rounding, products)?;
    }

    for start in segment.clone().step_by(CHUNK) {
        let depth = CHUNK.min(segment.end - start);
        let chunk_of = |row: usize| &stack.row::<T>(row)[start..][..depth];
        cpu.isa.run(
            #[inline(always)]
            || {
                if !has_few_rows {
                    panel.pack(cpu, stack.rows(), depth, chunk_of);
                    if needs_rounding {
                        round_to_half(panel.values_mut());
                    }
                }
                for (row, total) in totals.iter_mut().enumerate() {
                    *total += total_of(chunk_of(row), needs_rounding);
                }
            },
        );
        if !has_few_rows {
            multiplier.add(panel.strips(), panel.strips(), depth, products)?;
        }
    }
    Ok(())
}

#[inline(always)]
fn total_of<T: Real>(values: &[T], needs_rounding: bool) -> f64 {
    if needs_rounding {
        values.iter().map(|value| value.to_half().to_f64()).sum()
    } else {
        sum(values)
    }
}
