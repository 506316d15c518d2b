//! Ranks within one resample, from the bins of the whole sample's ranks. Pairs of weight 0 are never visited.

use repsim_core::Result;
use repsim_core::backend::{Stacked, rank_bin};

use super::dense::tile_row;
use crate::real::{Real, round_to_half};
use crate::simd::prefetch;
use crate::{Cpu, Stack, tables, workers};

/// The tile's rows and columns that a resample has, counted from its corner, each with a function of its weight.
struct Kept<W> {
    rows: Vec<(u32, W)>,
    cols: Vec<(u32, W)>,
}

impl<W: Copy> Kept<W> {
    fn new(at: &Stacked<Stack>, weights: &[f32], of: impl Fn(f32) -> W) -> Self {
        let [rows, cols] = [&at.tile.rows, &at.tile.cols].map(|side| {
            (0..)
                .zip(&weights[side.clone()])
                .filter(|&(_, &w)| w > 0.0)
                .map(|(place, &w)| (place, of(w)))
                .collect()
        });
        Self { rows, cols }
    }

    fn cols_of(&self, at: &Stacked<Stack>, i: usize) -> &[(u32, W)] {
        &self.cols[self
            .cols
            .partition_point(|&(j, _)| (j as usize) < at.tile.first_col(i))..]
    }

    /// Visits each kept row of a stack row's tile: its weight, its kept columns, and every column's bin.
    #[inline(always)]
    fn each<T: Real>(
        &self,
        at: &Stacked<Stack>,
        row: usize,
        bins: usize,
        mut visit: impl FnMut(W, &[(u32, W)], &[u32]),
    ) {
        let mut found = vec![0; at.tile.cols.len()];
        for (index, &(i, own)) in self.rows.iter().enumerate() {
            let (i, later) = (
                i as usize,
                self.rows.get(index + 1).map_or(i, |&(later, _)| later),
            );
            tile_row::<T>(at, row, later as usize)
                .iter()
                .step_by(16)
                .for_each(|line| prefetch::<false, T>(line));
            for (bin, rank) in found[at.tile.first_col(i)..]
                .iter_mut()
                .zip(tile_row::<T>(at, row, i))
            {
                *bin = rank_bin(rank.get(), bins) as u32;
            }
            visit(own, self.cols_of(at, i), &found);
        }
    }
}

pub fn tally<T: Real>(
    cpu: &Cpu,
    at: &Stacked<Stack>,
    weights: &[f32],
    bins: usize,
    tally: &mut [u64],
) -> Result<()> {
    let kept = Kept::new(at, weights, |w| w as u32);
    let rows = tally.chunks_exact_mut(bins + 1).enumerate();
    let lanes = cpu.lanes(at.stack.rows(), 4 * bins);
    let across: u64 = kept.cols.iter().map(|&(_, w)| u64::from(w)).sum();
    // Counts of half the size stay in the cache. They are emptied before they could overflow.
    let empty = |counts: &mut [u32], tally: &mut [u64]| {
        tally
            .iter_mut()
            .zip(counts)
            .for_each(|(sum, count)| *sum += u64::from(std::mem::take(count)));
    };
    workers::each_with(
        rows,
        lanes,
        || Ok(vec![0; bins + 1]),
        |counts, (row, tally)| {
            let counts = &mut counts[..];
            let mut held = 0;
            cpu.isa.run(
                #[inline(always)]
                || {
                    kept.each::<T>(
                        at,
                        row,
                        bins,
                        #[inline(always)]
                        |own, cols, bins| {
                            held += u64::from(own) * across;
                            if held > u32::MAX.into() {
                                empty(counts, tally);
                                held = u64::from(own) * across;
                            }
                            tables::count(cols, counts, |(j, other)| {
                                (bins[j as usize] as usize, own * other)
                            });
                        },
                    );
                    empty(counts, tally);
                },
            );
            Ok(())
        },
    )
    .map(drop)
}

pub fn reweigh<T: Real>(
    cpu: &Cpu,
    at: &Stacked<Stack>,
    weights: &[f32],
    bins: usize,
    table: &[f64],
    out: &mut Stack,
) -> Result<usize> {
    let kept = Kept::new(at, weights, |w| T::of(f64::from(w).sqrt()));
    let len = kept
        .rows
        .iter()
        .map(|&(i, _)| kept.cols_of(at, i as usize).len())
        .sum();
    let rows = out.rows_mut::<T>().zip(table.chunks_exact(bins + 1)).enumerate();
    let lanes = cpu.lanes(at.stack.rows(), bins * size_of::<T>());
    workers::each_with(
        rows,
        lanes,
        || Ok(vec![T::ZERO; bins + 1]),
        |ranks, (row, (out, table))| {
            let ranks = &mut ranks[..];
            let mut done = 0;
            cpu.isa.run(
                #[inline(always)]
                || {
                    ranks
                        .iter_mut()
                        .zip(table)
                        .for_each(|(rank, &exact)| *rank = T::of(exact));
                    kept.each::<T>(
                        at,
                        row,
                        bins,
                        #[inline(always)]
                        |own, cols, bins| {
                            for (out, &(j, other)) in out[done..].iter_mut().zip(cols) {
                                *out = own * other * ranks[bins[j as usize] as usize];
                            }
                            done += cols.len();
                        },
                    );
                    if cpu.rounds_to_half() {
                        round_to_half(&mut out[..done]);
                    }
                },
            );
            Ok(())
        },
    )?;
    Ok(len)
}
