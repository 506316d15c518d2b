//! Weighted sums for many layers. A bootstrap gives 60% of the pairs no weight, so each resample multiplies only the
//! other pairs. It scales each by the *factor* √(wᵢwⱼ), so that a product of two rows has the weight wᵢwⱼ.
//! Here i and j are the pair's samples, and wᵢ is how often sample i occurs in the resample.

use std::ops::Range;

use repsim_core::backend::{StackedTile, Weights};
use repsim_core::{Result, Slots, Tile};

use crate::bitmask::{MASK_LANES, bitmask, set_bits};
use crate::multiplier::{CHUNK, Multiplier};
use crate::panel::Panel;
use crate::real::Real;
use crate::simd::STRIP;
use crate::{Cpu, Stack, parallel};

/// Adds the weighted product of each slot's pair of layers to `sums`, which has a row for each resample. The slots take
/// the first columns of a row.
pub fn add<T: Real>(
    cpu: &Cpu,
    stacked: &StackedTile<Stack>,
    slots: Slots,
    weights: Weights,
    sums: &mut [f64],
) -> Result<()> {
    let resamples = weights.resamples();
    let sums_per_resample = sums.len() / resamples;
    let both_panels_bytes = Panel::<T>::bytes(2 * slots.layers(), CHUNK);
    let concurrency = cpu.concurrency(resamples, both_panels_bytes + Multiplier::<T>::bytes_per_thread());

    let resamples_per_task = resamples.div_ceil(concurrency);
    let task_sums = sums.chunks_mut(resamples_per_task * sums_per_resample);
    let task_counts = weights.counts.chunks(resamples_per_task * weights.samples);
    parallel::for_each(task_sums.zip(task_counts), concurrency, |(sums, counts)| {
        let weights = Weights { counts, ..weights };
        add_resamples::<T>(cpu, stacked, slots, weights, concurrency, sums)
    })
}

/// One task's share of [`add`]. Each chunk of the tile is packed once, for all of the task's resamples.
/// `concurrency` is the number of tasks that share the threads and the memory budget.
fn add_resamples<T: Real>(
    cpu: &Cpu,
    stacked: &StackedTile<Stack>,
    slots: Slots,
    weights: Weights,
    concurrency: usize,
    sums: &mut [f64],
) -> Result<()> {
    let tile = stacked.tile;
    let layers = slots.layers();
    let sums_per_resample = sums.len() / weights.resamples();
    let resamples = weights.counts.chunks(weights.samples);
    let root_weights: Vec<_> = resamples.map(|counts| RootWeights::new(tile, counts)).collect();

    let mut unweighted = Panel::<T>::new(layers, CHUNK)?;
    let mut weighted = Panel::<T>::new(layers, CHUNK)?;
    let mut multiplier = Multiplier::new(cpu, slots, concurrency)?;
    let mut factors = vec![T::ZERO; CHUNK];
    let mut kept = Vec::new();

    for start in (0..tile.len()).step_by(CHUNK) {
        let end = tile.len().min(start + CHUNK);
        let parts = row_parts(tile, start..end);
        cpu.isa.run(
            #[inline(always)]
            || {
                let chunk_of_row = |row| &stacked.stack.row(row)[stacked.start..][start..end];
                unweighted.pack(cpu, layers, end - start, chunk_of_row);
            },
        );

        for (roots, sums) in root_weights.iter().zip(sums.chunks_mut(sums_per_resample)) {
            cpu.isa.run(
                #[inline(always)]
                || {
                    roots.fill_factors(&parts, &mut factors);
                    list_weighted_pairs(&factors, &mut kept);
                    if !kept.is_empty() {
                        pack_kept(&unweighted, &kept, &mut weighted);
                    }
                },
            );
            if !kept.is_empty() {
                multiplier.add(
                    weighted.strips(),
                    weighted.strips(),
                    kept.len(),
                    &mut sums[..slots.count()],
                )?;
            }
        }
    }
    Ok(())
}

/// Some columns of one row of a tile. Both count from the tile's corner.
struct RowPart {
    row: usize,
    cols: Range<usize>,
}

/// Splits a run of a tile's `pairs` at the ends of the tile's rows.
fn row_parts(tile: &Tile, pairs: Range<usize>) -> Vec<RowPart> {
    let mut parts = Vec::new();
    for row in 0..tile.rows.len() {
        let row_start = tile.row_start(row);
        let start = pairs.start.max(row_start);
        let end = pairs.end.min(tile.row_start(row + 1));
        if start < end {
            let first_col = tile.first_col(row) + (start - row_start);
            parts.push(RowPart {
                row,
                cols: first_col..first_col + (end - start),
            });
        }
    }
    parts
}

/// √w in one resample, for a tile's rows and for its columns.
struct RootWeights<T> {
    rows: Vec<T>,
    cols: Vec<T>,
}

impl<T: Real> RootWeights<T> {
    fn new(tile: &Tile, counts: &[f32]) -> Self {
        let root = |&count: &f32| T::from_f64(f64::from(count).sqrt());
        Self {
            rows: counts[tile.rows.clone()].iter().map(root).collect(),
            cols: counts[tile.cols.clone()].iter().map(root).collect(),
        }
    }

    /// Fills `factors` with those of the pairs in `parts`, and then with zeros.
    #[inline(always)]
    fn fill_factors(&self, parts: &[RowPart], factors: &mut [T]) {
        let mut unfilled = factors;
        for part in parts {
            let row_root = self.rows[part.row];
            let (part_factors, rest) = unfilled.split_at_mut(part.cols.len());
            for (factor, &col_root) in part_factors.iter_mut().zip(&self.cols[part.cols.clone()]) {
                *factor = row_root * col_root;
            }
            unfilled = rest;
        }
        unfilled.fill(T::ZERO);
    }
}

/// A pair of samples that has some weight.
#[derive(Clone, Copy)]
struct KeptPair<T> {
    /// Its column in the chunk.
    column: u32,
    factor: T,
}

/// Sets `kept` to the pairs whose factor is not 0.
#[inline(always)]
fn list_weighted_pairs<T: Real>(factors: &[T], kept: &mut Vec<KeptPair<T>>) {
    kept.clear();
    // `factors` has `CHUNK` values, which is a multiple of `MASK_LANES`, so none is left over.
    let (groups, _) = factors.as_chunks::<MASK_LANES>();
    for (group, factors) in groups.iter().enumerate() {
        let positive = bitmask(factors.iter().map(|&factor| factor > T::ZERO));
        for lane in set_bits(positive) {
            kept.push(KeptPair {
                column: (group * MASK_LANES + lane) as u32,
                factor: factors[lane],
            });
        }
    }
}

/// Copies the columns of the kept pairs, each times its factor.
#[inline(always)]
fn pack_kept<T: Real>(unweighted: &Panel<T>, kept: &[KeptPair<T>], weighted: &mut Panel<T>) {
    let depth = kept.len();
    let strips = weighted
        .reshape(unweighted.rows(), depth)
        .chunks_exact_mut(STRIP * depth);
    for (index, strip) in strips.enumerate() {
        let source = unweighted.strip_of(index * STRIP);
        let (out_columns, _) = strip.as_chunks_mut::<STRIP>();
        for (out, &KeptPair { column, factor }) in out_columns.iter_mut().zip(kept) {
            let values = source[column as usize];
            for lane in 0..STRIP {
                out[lane] = values[lane] * factor;
            }
        }
    }
}
