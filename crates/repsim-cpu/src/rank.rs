//! Average ranks, without a full sort. Leading digits deal the values into buckets that fit the cache. Each bucket is
//! dealt again into cells of about one value, and vector comparisons with its neighbours then place a value within its cell.

use std::ops::Range;

use repsim_core::Result;
use repsim_core::backend::{Spread, centred_rank};

use crate::buffer::Buffer;
use crate::real::Real;
use crate::simd::{Isa, prefetch};
use crate::{Cpu, Stack, tables, workers};

const BUCKETS: usize = 1 << 9;
/// The most values that are ranked in cache.
const SMALL: usize = 1 << 14;
/// The neighbours on each side that a value is compared with.
const REACH: usize = 7;

pub fn rank<T: Real>(
    cpu: &Cpu,
    stack: &mut Stack,
    len: usize,
    below: u64,
    total: u64,
) -> Result<Vec<Spread>> {
    let lanes = cpu.lanes(stack.rows(), 4 * len * size_of::<T>() + (384 << 10));
    let scratch = || {
        let small = len.min(SMALL);
        let cells = vec![T::of(-1.0); small + 2 * REACH];
        let ranks = vec![T::ZERO; small];
        let ends = vec![0; 2 * small];
        Ok((
            Ranker {
                isa: cpu.isa,
                total,
                cells,
                ranks,
                ends,
                crowded: Vec::new(),
            },
            Buffer::<T>::new(3 * len)?,
        ))
    };
    workers::each_with(stack.rows_mut::<T>(), lanes, scratch, |(ranker, spare), row| {
        let row = &mut row[..len];
        let keys @ (least, most) = ranker.extent(row);
        let zeros = if least == 0 {
            row.iter().filter(|value| value.key() == 0).count() as u64
        } else {
            0
        };
        ranker.rank(row, keys, below, spare);
        Ok(Spread {
            lowest: T::from_key(least).get(),
            highest: T::from_key(most).get(),
            zeros,
        })
    })
}

/// The shift that leaves the offsets from the least key below `count`, a power of two.
fn shift_for((least, most): (u64, u64), count: usize) -> u32 {
    (u64::BITS - (most - least).leading_zeros()).saturating_sub(count.ilog2())
}

/// The slow way, for values that no digit tells apart.
fn rank_by_sort<T: Real>(values: &[T], ranks: &mut [T], mut less: u64, total: u64) {
    let mut order = Vec::from_iter(0..values.len() as u32);
    order.sort_unstable_by_key(|&at| values[at as usize].key());
    for ties in order.chunk_by(|&a, &b| values[a as usize].key() == values[b as usize].key()) {
        ties.iter()
            .for_each(|&at| ranks[at as usize] = T::of(centred_rank(less, ties.len() as u64, total)));
        less += ties.len() as u64;
    }
}

struct Ranker<T> {
    isa: Isa,
    total: u64,
    /// One bucket's values, cell by cell, with values below them all on the left, and above them all on the right.
    cells: Vec<T>,
    /// For each of those.
    ranks: Vec<T>,
    /// Each cell's count, then its start, then its end.
    ends: Vec<u32>,
    /// The cells whose values are not all within reach of each other.
    crowded: Vec<Range<usize>>,
}

impl<T: Real> Ranker<T> {
    /// The least key and the greatest.
    fn extent(&self, values: &[T]) -> (u64, u64) {
        self.isa.run(
            #[inline(always)]
            || T::key_extent(values),
        )
    }

    /// Replaces values, which have `less` others below them, by their ranks. `spare` is at least as long.
    fn rank(&mut self, values: &mut [T], keys @ (least, most): (u64, u64), less: u64, spare: &mut [T]) {
        let len = values.len();
        let total = self.total;
        let isa = self.isa;
        if least == most {
            return values.fill(T::of(centred_rank(less, len as u64, total)));
        }
        if len <= SMALL {
            return isa.run(
                #[inline(always)]
                || self.in_cache(values, keys, less),
            );
        }
        let (dealt, spare) = spare.split_at_mut(len);
        // Only clusters within clusters use up the room.
        if spare.len() < len {
            dealt.copy_from_slice(values);
            return rank_by_sort(dealt, values, less, total);
        }
        let mut start = 0;
        for end in isa.run(
            #[inline(always)]
            || deal(values, keys, dealt),
        ) {
            let bucket = &mut dealt[start..end as usize];
            if !bucket.is_empty() {
                self.rank(bucket, self.extent(bucket), less + start as u64, spare);
            }
            start = end as usize;
        }
        for value in values {
            let place = value.key() as usize;
            prefetch::<true, _>(dealt.as_ptr().wrapping_add(place + 16));
            *value = dealt[place];
        }
    }

    #[inline(always)]
    fn in_cache(&mut self, values: &mut [T], keys @ (least, _): (u64, u64), less: u64) {
        let len = values.len();
        let shift = shift_for(keys, 2 << values.len().ilog2());
        let total = self.total;
        let cell = |value: T| ((value.key() - least) >> shift) as usize;
        let ends = &mut self.ends[..=cell(T::from_key(keys.1))];
        let cells = &mut self.cells[..len + 2 * REACH];
        ends.fill(0);
        tables::count(values, ends, |value| (cell(value), 1));
        let mut start = 0;
        for group in ends.chunks_mut(16) {
            let mut first = start;
            let mut most = 0;
            for end in &mut *group {
                (most, start) = (most | *end, start + std::mem::replace(end, start));
            }
            for &end in group[1..]
                .iter()
                .chain([&start])
                .take_while(|_| most as usize > REACH)
            {
                let cell = std::mem::replace(&mut first, end) as usize..end as usize;
                self.crowded
                    .extend(Some(cell).filter(|cell| cell.len() > REACH + 1));
            }
        }
        tables::deal(values, cell, ends, &mut cells[REACH..], |value, place| {
            *value = T::from_key(place as u64)
        });
        cells[REACH + len..].fill(T::of(f64::INFINITY));
        // A neighbour in another cell is on the side where it belongs, and so moves nothing. The rest is `centred_rank`.
        let offset = 2.0 * less as f64 + 1.0 - total as f64;
        let unit = 1.0 / total as f64;
        let ranks = &mut self.ranks[..len];
        for ((rank, around), place) in ranks
            .iter_mut()
            .zip(cells.array_windows::<{ 2 * REACH + 1 }>())
            .zip(0..len as i32)
        {
            let own = around[REACH];
            let mut twice = 2 * place;
            for step in 0..REACH {
                let before = around[step];
                let after = around[REACH + 1 + step];
                twice += i32::from(after < own) + i32::from(after <= own);
                twice -= i32::from(before > own) + i32::from(before >= own);
            }
            *rank = T::of((f64::from(twice) + offset) * unit);
        }
        for cell in self.crowded.drain(..) {
            rank_by_sort(
                &cells[REACH..][cell.clone()],
                &mut ranks[cell.clone()],
                less + cell.start as u64,
                total,
            );
        }
        for value in values {
            *value = ranks[value.key() as usize];
        }
    }
}

/// Deals values into `dealt` by their leading digit, and leaves in place of each the key of where it went. Returns where
/// each digit's values end.
#[inline(always)]
fn deal<T: Real>(values: &mut [T], keys @ (least, _): (u64, u64), dealt: &mut [T]) -> [u32; BUCKETS] {
    let shift = shift_for(keys, BUCKETS);
    let digit = |value: T| ((value.key() - least) >> shift) as usize % BUCKETS;
    let mut places = [0; BUCKETS];
    tables::count(values, &mut places, |value| (digit(value), 1));
    places
        .iter_mut()
        .fold(0, |before, place| before + std::mem::replace(place, before));
    let start = dealt.as_ptr();
    tables::deal(values, digit, &mut places, dealt, |value, place| {
        *value = T::from_key(place as u64);
        prefetch::<false, _>(start.wrapping_add(place + 16));
    });
    places
}

#[cfg(test)]
mod tests {
    use repsim_core::Precision;
    use repsim_core::backend::{OrderOps, Purpose, StackOps};

    use super::*;

    fn check<T: Real>(precision: Precision, values: &[f64]) {
        let cpu = Cpu::new(precision, 0);
        let len = values.len();
        let values: Vec<T> = values.iter().map(|&value| T::of(value)).collect();
        let mut stack = cpu.stack(1, len, Purpose::Ranks { edge: 1 }).unwrap();
        stack
            .downcast_mut::<Stack>()
            .unwrap()
            .rows_mut::<T>()
            .for_each(|row| row[..len].copy_from_slice(&values));
        let spread = cpu.rank(&mut stack, len, 5, len as u64 + 9).unwrap()[0];
        let mut sorted: Vec<f64> = values.iter().map(|value| value.get()).collect();
        sorted.sort_by(f64::total_cmp);
        let zeros = sorted.partition_point(|&value| value == 0.0) as u64;
        assert_eq!(
            spread,
            Spread {
                lowest: sorted[0],
                highest: sorted[len - 1],
                zeros
            }
        );
        for (value, rank) in values.iter().zip(stack.downcast::<Stack>().unwrap().row::<T>(0)) {
            let less = sorted.partition_point(|&v| v < value.get());
            let most = sorted.partition_point(|&v| v <= value.get());
            assert!(
                *rank
                    == T::of(centred_rank(
                        5 + less as u64,
                        (most - less) as u64,
                        len as u64 + 9
                    ))
            );
        }
    }

    #[test]
    fn ranks_match_a_comparison_sort() {
        let shapes: [fn(f64) -> f64; 7] = [
            |u| u,
            |u| (u * 7.0).floor(),
            |u| (60.0 * u).exp(),
            |u| if u < 0.01 { 0.0 } else { 1.0 + 1e-4 * u },
            |_| 3.0,
            // Clusters within clusters, and cells that are crowded among cells that are not.
            |u| {
                1.0 + [1e30, 1.0, 1e-3, 1e-6, 1e-9]
                    .get((u * 100.0) as usize)
                    .unwrap_or(&(1e-12 * u))
            },
            |u| if u < 0.5 { 1.0 + u } else { 1.2 + 1e-5 * u },
        ];
        for (shape, len) in shapes
            .into_iter()
            .flat_map(|shape| [1, 70, 3000, 90_000].map(|len| (shape, len)))
        {
            let values: Vec<f64> = (0..len)
                .map(|k| shape((f64::from(k) * 0.754_877_666).fract()))
                .collect();
            check::<f32>(Precision::F32, &values);
            check::<f64>(Precision::F64, &values);
        }
    }
}
