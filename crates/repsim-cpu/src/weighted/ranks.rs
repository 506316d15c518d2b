//! Ranks within one resample, without a sort. Each pair falls in a bin by its rank in the original data. [`tally`]
//! counts the resample's pairs in each bin, the caller turns those counts into a rank for each bin, and [`reweigh`]
//! looks each pair up in that table. Pairs of weight 0 are never visited.
//!
//! The bins are numbered from 0 to `bins`, both included, so a table has `bins` + 1 entries.
//!
//! The pair of samples (i, j) has the weight wᵢwⱼ, where wᵢ is how often sample i occurs in the resample.

use std::ops::Range;

use repsim_core::backend::{StackedTile, rank_bin};
use repsim_core::{Result, Tile};

use crate::real::{Real, round_to_half};
use crate::simd::prefetch_l2;
use crate::stack::tile_row;
use crate::{Cpu, Stack, counting, parallel};

/// One of a tile's rows or columns whose sample occurs in the resample.
#[derive(Clone, Copy)]
struct KeptSample<W> {
    /// The tile's first row, or column, has index 0.
    index: u32,
    /// The sample's count w for [`tally`], and √w for [`reweigh`].
    weight: W,
}

/// The rows and the columns of a tile that a resample keeps.
struct KeptSamples<W> {
    rows: Vec<KeptSample<W>>,
    cols: Vec<KeptSample<W>>,
}

impl<W: Copy> KeptSamples<W> {
    fn new(tile: &Tile, counts: &[f32], weight_of: impl Fn(f32) -> W) -> Self {
        let kept_among = |samples: &Range<usize>| {
            let mut kept = Vec::new();
            for (index, &count) in (0..).zip(&counts[samples.clone()]) {
                if count > 0.0 {
                    kept.push(KeptSample {
                        index,
                        weight: weight_of(count),
                    });
                }
            }
            kept
        };
        Self {
            rows: kept_among(&tile.rows),
            cols: kept_among(&tile.cols),
        }
    }

    /// The kept columns that the tile has in its row `i`.
    fn cols_in_row(&self, tile: &Tile, i: usize) -> &[KeptSample<W>] {
        let first_in_tile = self
            .cols
            .partition_point(|col| (col.index as usize) < tile.first_col(i));
        &self.cols[first_in_tile..]
    }

    /// Calls `visit` for each kept row of one layer's tile, which lies in `stack_row` and holds ranks. `visit` gets the
    /// row's weight, its kept columns, and each entry's bin, indexed by the tile's column.
    #[inline(always)]
    fn for_each_row<T: Real>(
        &self,
        stacked: &StackedTile<Stack>,
        stack_row: usize,
        bins: usize,
        mut visit: impl FnMut(W, &[KeptSample<W>], &[u32]),
    ) {
        // This many f32 fill a cache line.
        const PREFETCH_STEP: usize = 16;

        let tile = stacked.tile;
        let mut bin_by_col = vec![0; tile.cols.len()];
        for (position, row) in self.rows.iter().enumerate() {
            let next_row = self.rows.get(position + 1).unwrap_or(row);
            let next_ranks = tile_row::<T>(stacked, stack_row, next_row.index as usize);
            for rank in next_ranks.iter().step_by(PREFETCH_STEP) {
                prefetch_l2::<T>(rank);
            }

            let i = row.index as usize;
            let ranks = tile_row::<T>(stacked, stack_row, i);
            for (bin, rank) in bin_by_col[tile.first_col(i)..].iter_mut().zip(ranks) {
                *bin = rank_bin(rank.to_f64(), bins) as u32;
            }
            visit(row.weight, self.cols_in_row(tile, i), &bin_by_col);
        }
    }
}

/// Adds wᵢwⱼ to the bin of each pair's rank. `tallies` is stack rows × (`bins` + 1).
pub fn tally<T: Real>(
    cpu: &Cpu,
    stacked: &StackedTile<Stack>,
    weights: &[f32],
    bins: usize,
    tallies: &mut [u64],
) -> Result<()> {
    let kept = KeptSamples::new(stacked.tile, weights, |count| count as u32);
    let rows = tallies.chunks_exact_mut(bins + 1).enumerate();
    let concurrency = cpu.concurrency(stacked.stack.rows(), bins * size_of::<u32>());
    let new_counts = || Ok(vec![0; bins + 1]);

    parallel::map_with_scratch(rows, concurrency, new_counts, |counts, (stack_row, tally)| {
        cpu.isa.run(
            #[inline(always)]
            || tally_tile::<T>(stacked, stack_row, &kept, counts, tally),
        );
        Ok(())
    })?;
    Ok(())
}

/// Adds one layer's tile to its `tally`. The pairs are first counted in `counts`, whose u32 take less of the cache, and
/// are moved to the `tally` before any could overflow. `counts` must start as zeros, and ends as zeros.
#[inline(always)]
fn tally_tile<T: Real>(
    stacked: &StackedTile<Stack>,
    stack_row: usize,
    kept: &KeptSamples<u32>,
    counts: &mut [u32],
    tally: &mut [u64],
) {
    let bins = counts.len() - 1;
    let total_col_weight: u64 = kept.cols.iter().map(|col| u64::from(col.weight)).sum();
    // No bin can hold more than all the weight that has been added since `counts` was last emptied.
    let mut weight_in_counts = 0;
    kept.for_each_row::<T>(
        stacked,
        stack_row,
        bins,
        #[inline(always)]
        |row_weight, cols, bin_by_col| {
            let max_weight_of_row = u64::from(row_weight) * total_col_weight;
            weight_in_counts += max_weight_of_row;
            if weight_in_counts > u32::MAX.into() {
                move_to_tally(counts, tally);
                weight_in_counts = max_weight_of_row;
            }
            counting::histogram(cols, counts, |col| {
                (bin_by_col[col.index as usize] as usize, row_weight * col.weight)
            });
        },
    );
    move_to_tally(counts, tally);
}

/// Adds `counts` to `tally`, and resets them to 0.
#[inline(always)]
fn move_to_tally(counts: &mut [u32], tally: &mut [u64]) {
    for (total, count) in tally.iter_mut().zip(counts) {
        *total += u64::from(std::mem::take(count));
    }
}

/// For each pair that has some weight, stores √(wᵢwⱼ) times its rank in the resample. A dot product of two rows of
/// `out` then counts the pair wᵢwⱼ times. `tables` has the resample's rank for each bin, and is
/// stack rows × (`bins` + 1). Returns how many columns of `out` it has filled.
pub fn reweigh<T: Real>(
    cpu: &Cpu,
    stacked: &StackedTile<Stack>,
    weights: &[f32],
    bins: usize,
    tables: &[f64],
    out: &mut Stack,
) -> Result<usize> {
    let kept = KeptSamples::new(stacked.tile, weights, |count| {
        T::from_f64(f64::from(count).sqrt())
    });
    let mut kept_pairs = 0;
    for row in &kept.rows {
        kept_pairs += kept.cols_in_row(stacked.tile, row.index as usize).len();
    }

    let rows = out.rows_mut::<T>().zip(tables.chunks_exact(bins + 1)).enumerate();
    let concurrency = cpu.concurrency(stacked.stack.rows(), bins * size_of::<T>());
    let new_table = || Ok(vec![T::ZERO; bins + 1]);
    parallel::map_with_scratch(
        rows,
        concurrency,
        new_table,
        |rank_by_bin, (stack_row, (out, table))| {
            cpu.isa.run(
                #[inline(always)]
                || {
                    for (rank, &rank_in_f64) in rank_by_bin.iter_mut().zip(table) {
                        *rank = T::from_f64(rank_in_f64);
                    }
                    reweigh_tile(stacked, stack_row, &kept, rank_by_bin, out);
                    if cpu.rounds_to_half() {
                        round_to_half(&mut out[..kept_pairs]);
                    }
                },
            );
            Ok(())
        },
    )?;
    Ok(kept_pairs)
}

#[inline(always)]
fn reweigh_tile<T: Real>(
    stacked: &StackedTile<Stack>,
    stack_row: usize,
    kept: &KeptSamples<T>,
    rank_by_bin: &[T],
    out: &mut [T],
) {
    let bins = rank_by_bin.len() - 1;
    let mut filled = 0;
    kept.for_each_row::<T>(
        stacked,
        stack_row,
        bins,
        #[inline(always)]
        |row_weight, cols, bin_by_col| {
            for (out, col) in out[filled..].iter_mut().zip(cols) {
                let bin = bin_by_col[col.index as usize];
                *out = row_weight * col.weight * rank_by_bin[bin as usize];
            }
            filled += cols.len();
        },
    );
}
