//! Shares a sum over a stack's columns among threads, so that its bits do not depend on the number of threads.
//!
//! A *segment* is a range of columns. Each has partial sums of its own: one for each pair of the stack's rows.

use std::ops::Range;

use repsim_core::{Result, Slots, pair_index};

use crate::multiplier::{CHUNK, Multiplier};
use crate::panel::Panel;
use crate::product::{BLOCK_ROWS, FIXED_BYTES};
use crate::real::Real;
use crate::simd::STRIP;
use crate::{Cpu, parallel};

/// The most partial sums in all segments together, so a stack with many rows gets few segments.
const MAX_PARTIAL_SUMS: usize = 1 << 19;
const MAX_SEGMENTS: usize = 64;
const MIN_SEGMENT_LEN: usize = 16 * CHUNK;

/// Cuts the columns of a stack of `rows` rows into segments, which are summed separately and then added in order.
///
/// With few rows, the threads share out the segments. With many, the [`Multiplier`] shares out bands of rows. The cut
/// depends on the shape alone, so the order of additions does not depend on the number of threads.
pub fn cut_into_segments(rows: usize, columns: Range<usize>) -> Vec<Range<usize>> {
    // The pairs of rows, counting each row with itself: rows·(rows + 1)/2.
    let row_pairs = pair_index(0, rows);
    let max_segments = (MAX_PARTIAL_SUMS / row_pairs).clamp(1, MAX_SEGMENTS);
    let segment_len = columns
        .len()
        .div_ceil(max_segments)
        .next_multiple_of(CHUNK)
        .max(MIN_SEGMENT_LEN);
    let starts = columns.clone().step_by(segment_len);
    starts
        .map(|start| start..columns.end.min(start + segment_len))
        .collect()
}

/// The least bytes of scratch for `sum_count` sums over a stack of `rows` rows, whose values take `wide_bytes` each.
pub fn for_sums(rows: usize, sum_count: usize, wide_bytes: usize) -> usize {
    let panel = (rows + STRIP) * CHUNK * wide_bytes;
    let multiplier = BLOCK_ROWS * CHUNK * wide_bytes;
    // Each segment has a list of `sum_count` partial sums. The allowance is `MAX_PARTIAL_SUMS`, but no less than two
    // lists, and no more than a list for every possible segment.
    let partial_sums = (2 * sum_count)
        .max(MAX_PARTIAL_SUMS)
        .min(MAX_SEGMENTS * sum_count);
    panel + multiplier + partial_sums * size_of::<f64>() + FIXED_BYTES
}

/// What one thread needs to sum a segment.
pub struct SegmentScratch<T> {
    /// Holds one [`CHUNK`] of every row.
    pub panel: Panel<T>,
    pub multiplier: Multiplier<T>,
}

/// Calls `add_segment` for each segment, with `sum_count` zeros to add to. Returns the segments' sums, added in order.
pub fn sum_over_segments<T: Real>(
    cpu: &Cpu,
    segments: Vec<Range<usize>>,
    slots: Slots,
    sum_count: usize,
    add_segment: impl Fn(Range<usize>, &mut SegmentScratch<T>, &mut [f64]) -> Result<()> + Sync,
) -> Result<Vec<f64>> {
    let scratch_bytes = Panel::<T>::bytes(slots.layers(), CHUNK) + Multiplier::<T>::bytes_per_thread();
    let concurrency = cpu.concurrency(segments.len(), scratch_bytes);
    let new_scratch = || {
        Ok(SegmentScratch {
            panel: Panel::unspecified(slots.layers(), CHUNK)?,
            multiplier: Multiplier::new(cpu, slots, concurrency)?,
        })
    };
    let by_segment = parallel::map_with_scratch(
        segments.into_iter(),
        concurrency,
        new_scratch,
        |scratch, segment| {
            let mut sums = vec![0.0; sum_count];
            add_segment(segment, scratch, &mut sums)?;
            Ok(sums)
        },
    )?;

    let mut by_segment = by_segment.into_iter();
    let mut sums = by_segment.next().unwrap_or_else(|| vec![0.0; sum_count]);
    for segment_sums in by_segment {
        for (sum, term) in sums.iter_mut().zip(segment_sums) {
            *sum += term;
        }
    }
    Ok(sums)
}
