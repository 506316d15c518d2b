//! Average ranks, without a full sort.
//!
//! A radix pass scatters the values by their leading digits into *buckets* that fit the cache. A second pass scatters
//! each bucket into *cells* of about one value. Vector comparisons with its neighbours then rank a value within its
//! cell.
//!
//! The digits are those of a value's [*key*](Real::key): the bits of its magnitude, read as an integer. So the values
//! must not be negative.
//!
//! A scatter overwrites each value with the position that it was copied to, so that its rank can later be fetched from
//! there. The position is stored as the float's bits: `from_key` writes it, and `key` reads it back.

use std::ops::Range;

use repsim_core::Result;
use repsim_core::backend::{Spread, centred_rank};

use crate::buffer::Buffer;
use crate::real::{KeyRange, Real};
use crate::simd::{Isa, prefetch_l1, prefetch_l2};
use crate::{Cpu, Stack, counting, parallel};

const BUCKETS: usize = 1 << 9;
/// The most values that are ranked in cache, by cells.
const MAX_IN_CACHE: usize = 1 << 14;
/// The number of neighbours on each side that a value is compared with.
const REACH: usize = 7;
/// How many values ahead of a bucket's cursor a cache line is asked for.
const PREFETCH_DISTANCE: usize = 16;

/// Replaces the first `len` values of each row by their *centred* ranks, which are shifted and scaled into (−1, 1).
/// Returns each row's least and greatest value, and its number of zeros.
///
/// The row may be one part of a list of `total` values. Of the others, `below` are less than all of the row's values,
/// and the rest are greater.
pub fn rank<T: Real>(
    cpu: &Cpu,
    stack: &mut Stack,
    len: usize,
    below: u64,
    total: u64,
) -> Result<Vec<Spread>> {
    let concurrency = cpu.concurrency(stack.rows(), RowScratch::<T>::bytes(len));
    parallel::map_with_scratch(
        stack.rows_mut::<T>(),
        concurrency,
        || RowScratch::new(cpu.isa, len, total),
        |scratch, row| Ok(scratch.rank_row(&mut row[..len], below)),
    )
}

/// What one thread needs to rank one row after another.
struct RowScratch<T> {
    ranker: Ranker<T>,
    /// The buckets of a row, and those of any bucket that is still too large for the cache.
    buckets: Buffer<T>,
}

impl<T: Real> RowScratch<T> {
    /// `buckets` is this many times as long as a row. Each level of the recursion takes at most one row's length.
    const BUCKETS_LEN_IN_ROWS: usize = 3;

    fn bytes(len: usize) -> usize {
        let buckets = Self::BUCKETS_LEN_IN_ROWS * len * size_of::<T>();
        // The indices of `rank_by_sort` are no wider than the values.
        let sort_order = len * size_of::<T>();
        buckets + sort_order + Ranker::<T>::BYTES
    }

    fn new(isa: Isa, len: usize, total: u64) -> Result<Self> {
        Ok(Self {
            ranker: Ranker::new(isa, len, total),
            buckets: Buffer::unspecified(Self::BUCKETS_LEN_IN_ROWS * len)?,
        })
    }

    fn rank_row(&mut self, row: &mut [T], below: u64) -> Spread {
        let keys = self.ranker.key_range(row);
        let zeros = if keys.min == 0 {
            row.iter().filter(|value| value.key() == 0).count() as u64
        } else {
            0
        };
        self.ranker.rank(row, keys, below, &mut self.buckets);
        Spread {
            lowest: T::from_key(keys.min).to_f64(),
            highest: T::from_key(keys.max).to_f64(),
            zeros,
        }
    }
}

/// Ranks one bucket after another, and holds the buffers for those that fit the cache.
struct Ranker<T> {
    isa: Isa,
    /// The number of values that the ranks are among.
    total: u64,
    /// One bucket's values, cell by cell. [`REACH`] sentinels of −1 come before them, and as many of +∞ after.
    cells: Vec<T>,
    /// The rank of each value in `cells`, without the sentinels.
    ranks: Vec<T>,
    /// For each cell, first its count, then its start, and after the scatter its end.
    cursors: Vec<u32>,
    /// The cells of more than [`REACH`] + 1 values, in which some values are too many positions apart to be compared.
    crowded_cells: Vec<Range<usize>>,
}

impl<T: Real> Ranker<T> {
    /// The size of its buffers at f64, for the longest rows.
    const BYTES: usize = {
        let cells = MAX_IN_CACHE * size_of::<f64>();
        let ranks = MAX_IN_CACHE * size_of::<f64>();
        let cursors = 2 * MAX_IN_CACHE * size_of::<u32>();
        cells + ranks + cursors
    };

    fn new(isa: Isa, row_len: usize, total: u64) -> Self {
        let capacity = row_len.min(MAX_IN_CACHE);
        Self {
            isa,
            total,
            cells: vec![T::from_f64(-1.0); capacity + 2 * REACH],
            ranks: vec![T::ZERO; capacity],
            cursors: vec![0; 2 * capacity],
            crowded_cells: Vec::new(),
        }
    }

    fn key_range(&self, values: &[T]) -> KeyRange {
        self.isa.run(
            #[inline(always)]
            || T::key_range(values),
        )
    }

    /// Replaces values by their ranks. `below` counts the other values that are less than all of these. `scratch` is at
    /// least as long as `values`.
    fn rank(&mut self, values: &mut [T], keys: KeyRange, below: u64, scratch: &mut [T]) {
        let len = values.len();
        let isa = self.isa;
        if keys.min == keys.max {
            values.fill(T::from_f64(centred_rank(below, len as u64, self.total)));
            return;
        }
        if len <= MAX_IN_CACHE {
            isa.run(
                #[inline(always)]
                || self.rank_in_cache(values, keys, below),
            );
            return;
        }

        let (buckets, scratch) = scratch.split_at_mut(len);
        // One bucket may get nearly all the values, and then needs as much scratch again. The scratch runs out only if
        // that happens level after level, as it does for clusters within clusters.
        let may_run_out_of_scratch = scratch.len() < len;
        if may_run_out_of_scratch {
            buckets.copy_from_slice(values);
            rank_by_sort(buckets, values, below, self.total);
            return;
        }

        let bucket_ends = isa.run(
            #[inline(always)]
            || scatter_into_buckets(values, keys, buckets),
        );
        let mut start = 0;
        for end in bucket_ends {
            let bucket = &mut buckets[start..end as usize];
            if !bucket.is_empty() {
                self.rank(bucket, self.key_range(bucket), below + start as u64, scratch);
            }
            start = end as usize;
        }

        // `buckets` now holds the ranks, and each of `values` holds its position there.
        for value in values {
            let position = value.key() as usize;
            prefetch_l1(buckets.as_ptr().wrapping_add(position + PREFETCH_DISTANCE));
            *value = buckets[position];
        }
    }

    #[inline(always)]
    fn rank_in_cache(&mut self, values: &mut [T], keys: KeyRange, below: u64) {
        let len = values.len();
        self.scatter_into_cells(values, keys);

        let cells = &self.cells[..len + 2 * REACH];
        let ranks = &mut self.ranks[..len];
        rank_among_neighbours(cells, ranks, below, self.total);
        for cell in self.crowded_cells.drain(..) {
            let below_cell = below + cell.start as u64;
            rank_by_sort(
                &cells[REACH..][cell.clone()],
                &mut ranks[cell],
                below_cell,
                self.total,
            );
        }

        for value in values {
            let position = value.key() as usize;
            *value = ranks[position];
        }
    }

    /// Fills `cells` and `crowded_cells`, and replaces each value by its position.
    #[inline(always)]
    fn scatter_into_cells(&mut self, values: &mut [T], keys: KeyRange) {
        let len = values.len();
        // The least power of two above `len`. It is at most 2·`len`, which `cursors` has room for.
        let max_cells = 2 << len.ilog2();
        let shift = digit_shift(keys, max_cells);
        let cell_of = |value: T| ((value.key() - keys.min) >> shift) as usize;

        let last_cell = cell_of(T::from_key(keys.max));
        let cursors = &mut self.cursors[..=last_cell];
        cursors.fill(0);
        counting::histogram(values, cursors, |value| (cell_of(value), 1));
        cell_counts_to_starts(cursors, &mut self.crowded_cells);

        let cells = &mut self.cells[REACH..len + 2 * REACH];
        counting::scatter(values, cell_of, cursors, cells, |value, position| {
            *value = T::from_key(position as u64);
        });
        let upper_sentinels = &mut cells[len..];
        upper_sentinels.fill(T::INFINITY);
    }
}

/// The right shift that brings every key − `keys.min` below `bins`, which is a power of two.
fn digit_shift(keys: KeyRange, bins: usize) -> u32 {
    let span_bits = u64::BITS - (keys.max - keys.min).leading_zeros();
    span_bits.saturating_sub(bins.ilog2())
}

/// Scatters values into `buckets` by their leading digit, and replaces each by its position. Returns where each bucket
/// ends.
#[inline(always)]
fn scatter_into_buckets<T: Real>(values: &mut [T], keys: KeyRange, buckets: &mut [T]) -> [u32; BUCKETS] {
    let shift = digit_shift(keys, BUCKETS);
    // Every digit is already below `BUCKETS`. The `%` proves that to the compiler, which then drops the bounds checks.
    let bucket_of = |value: T| ((value.key() - keys.min) >> shift) as usize % BUCKETS;

    let mut cursors = [0; BUCKETS];
    counting::histogram(values, &mut cursors, |value| (bucket_of(value), 1));
    // Each bucket's count becomes its start, which the scatter advances to its end.
    let mut start = 0;
    for cursor in &mut cursors {
        let count = std::mem::replace(cursor, start);
        start += count;
    }

    let base = buckets.as_ptr();
    counting::scatter(values, bucket_of, &mut cursors, buckets, |value, position| {
        *value = T::from_key(position as u64);
        prefetch_l2(base.wrapping_add(position + PREFETCH_DISTANCE));
    });
    cursors
}

/// Replaces each cell's count by its start, and lists the cells that are crowded.
#[inline(always)]
fn cell_counts_to_starts(cursors: &mut [u32], crowded_cells: &mut Vec<Range<usize>>) {
    // Crowded cells are rare, so one test rules them out for this many cells.
    const GROUP: usize = 16;

    let mut next_start = 0;
    for group in cursors.chunks_mut(GROUP) {
        // The bitwise or of the counts is at least the largest of them.
        let mut count_bound = 0;
        for cursor in &mut *group {
            let count = std::mem::replace(cursor, next_start);
            count_bound |= count;
            next_start += count;
        }
        if count_bound as usize <= REACH {
            continue;
        }

        // `group` now holds starts, and each cell ends where the next one starts.
        let mut start = group[0];
        for &end in group[1..].iter().chain([&next_start]) {
            let cell = start as usize..end as usize;
            if cell.len() > REACH + 1 {
                crowded_cells.push(cell);
            }
            start = end;
        }
    }
}

/// Ranks each value by its position, corrected for the neighbours that are tied with it or on the wrong side of it.
/// A neighbour from another cell needs no correction, since the cells are in ascending order. The ranks in a crowded
/// cell come out wrong, and the caller replaces them.
#[inline(always)]
fn rank_among_neighbours<T: Real>(cells: &[T], ranks: &mut [T], below: u64, total: u64) {
    // The loop's last line is `centred_rank` in a form that vectorises. That is (2r + 1 − total)/total, where
    // r = below + twice_rank/2 is the average rank among all `total` values, from 0.
    let offset = 2.0 * below as f64 + 1.0 - total as f64;
    let scale = 1.0 / total as f64;

    let positions = 0..ranks.len() as i32;
    let windows = cells.array_windows::<{ 2 * REACH + 1 }>();
    for ((rank, window), position) in ranks.iter_mut().zip(windows).zip(positions) {
        let value = window[REACH];
        // A neighbour on the wrong side passes both of its comparisons, and moves the rank by 1. A tie passes one, and
        // moves it by ½.
        let mut twice_rank = 2 * position;
        for step in 0..REACH {
            let before = window[step];
            let after = window[REACH + 1 + step];
            twice_rank += i32::from(after < value) + i32::from(after <= value);
            twice_rank -= i32::from(before > value) + i32::from(before >= value);
        }
        *rank = T::from_f64((f64::from(twice_rank) + offset) * scale);
    }
}

/// Ranks by a comparison sort. This is the slow way, for values that no digit tells apart.
fn rank_by_sort<T: Real>(values: &[T], ranks: &mut [T], mut below: u64, total: u64) {
    let key_of = |index: u32| values[index as usize].key();
    let mut order = Vec::from_iter(0..values.len() as u32);
    order.sort_unstable_by_key(|&index| key_of(index));

    for ties in order.chunk_by(|&a, &b| key_of(a) == key_of(b)) {
        let rank = T::from_f64(centred_rank(below, ties.len() as u64, total));
        for &index in ties {
            ranks[index as usize] = rank;
        }
        below += ties.len() as u64;
    }
}

#[cfg(test)]
mod tests {
    use repsim_core::Precision;
    use repsim_core::backend::{OrderOps, Purpose, StackOps};

    use super::*;

    /// Ranks the values as if five lesser ones and four greater ones lay elsewhere.
    fn assert_ranks_match_sort<T: Real>(precision: Precision, values: &[f64]) {
        let len = values.len();
        let below = 5;
        let total = len as u64 + 9;
        let values: Vec<T> = values.iter().map(|&value| T::from_f64(value)).collect();

        let cpu = Cpu::new(precision, 0);
        let mut stack = cpu.stack(1, len, Purpose::Wide { edge: 1 }).unwrap();
        for row in stack.downcast_mut::<Stack>().unwrap().rows_mut::<T>() {
            row[..len].copy_from_slice(&values);
        }
        let spread = cpu.rank(&mut stack, len, below, total).unwrap()[0];
        let ranks = stack.downcast::<Stack>().unwrap().row::<T>(0);

        let mut sorted: Vec<f64> = values.iter().map(|value| value.to_f64()).collect();
        sorted.sort_by(f64::total_cmp);
        let expected_spread = Spread {
            lowest: sorted[0],
            highest: sorted[len - 1],
            zeros: sorted.partition_point(|&value| value == 0.0) as u64,
        };
        assert_eq!(spread, expected_spread);

        for (value, &rank) in values.iter().zip(ranks) {
            let less = sorted.partition_point(|&other| other < value.to_f64()) as u64;
            let at_most = sorted.partition_point(|&other| other <= value.to_f64()) as u64;
            assert!(rank == T::from_f64(centred_rank(below + less, at_most - less, total)));
        }
    }

    #[test]
    fn ranks_match_a_comparison_sort() {
        // Each maps a uniform u in [0, 1) to a value.
        let distributions: [fn(f64) -> f64; 7] = [
            |u| u,
            |u| (u * 7.0).floor(),
            |u| (60.0 * u).exp(),
            |u| if u < 0.01 { 0.0 } else { 1.0 + 1e-4 * u },
            |_| 3.0,
            // Clusters within clusters.
            |u| match [1e30, 1.0, 1e-3, 1e-6, 1e-9].get((u * 100.0) as usize) {
                Some(outlier) => 1.0 + outlier,
                None => 1.0 + 1e-12 * u,
            },
            // Cells that are crowded, among cells that are not.
            |u| if u < 0.5 { 1.0 + u } else { 1.2 + 1e-5 * u },
        ];
        for distribution in distributions {
            for len in [1, 70, 3000, 90_000] {
                let uniform = (0..len).map(|k| (f64::from(k) * 0.754_877_666).fract());
                let values: Vec<f64> = uniform.map(distribution).collect();
                assert_ranks_match_sort::<f32>(Precision::F32, &values);
                assert_ranks_match_sort::<f64>(Precision::F64, &values);
            }
        }
    }
}
