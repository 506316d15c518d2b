//! Weighted sums for a jackknife. Its samples fall into a few *classes*, within which every resample gives all samples
//! the same weight. So one pass takes the sums by pairs of classes, and a resample's sum is a weighted sum of those.
//!
//! The sums are the dot products of the pairs of stack rows in `slots`, and perhaps each stack row's *total*.

use std::ops::Range;

use repsim_core::backend::{StackedTile, Weights};
use repsim_core::{Result, Slots, Tile};

use crate::multiplier::{CHUNK, Multiplier};
use crate::panel::Panel;
use crate::real::{Real, sum};
use crate::simd::STRIP;
use crate::{Cpu, Stack, parallel};

const MAX_CLASSES: usize = 20;

/// The least mean number of pairs of samples in a pair of classes. With fewer, combining the classes' sums for each
/// resample would take longer than computing them.
const MIN_PAIRS_PER_CLASS_PAIR: usize = 8;

/// If a resample has fewer sums than this, one thread combines the classes' sums for all resamples.
const MIN_SUMS_FOR_THREADS: usize = 1 << 12;

/// The distance between staged rows. The extra 16 values keep them out of each other's cache sets.
const STAGED_STRIDE: usize = CHUNK + STRIP;

/// A tile's rows, and its columns, class by class. Indices count from the tile's corner, and ascend in a class.
pub struct Classes {
    rows: Vec<Vec<usize>>,
    cols: Vec<Vec<usize>>,
}

impl Classes {
    /// The classes, or `None` if there are too many for this method to pay.
    pub fn find(tile: &Tile, weights: Weights) -> Option<Self> {
        let rows = group_by_weights(&tile.rows, weights)?;
        let cols = group_by_weights(&tile.cols, weights)?;
        if tile.len() < MIN_PAIRS_PER_CLASS_PAIR * rows.len() * cols.len() {
            return None;
        }
        Some(Self { rows, cols })
    }

    /// Adds to `sums`, which has a row for each resample: a sum for each slot, and then the totals if it has room for
    /// them.
    pub fn add<T: Real>(
        &self,
        cpu: &Cpu,
        stacked: &StackedTile<Stack>,
        slots: Slots,
        weights: Weights,
        sums: &mut [f64],
    ) -> Result<()> {
        let sums_per_resample = sums.len() / weights.resamples();
        let class_pairs = self.pairs();
        let concurrency = cpu.concurrency(class_pairs.len(), Scratch::<T>::bytes(slots, sums_per_resample));
        let combining_threads = if sums_per_resample < MIN_SUMS_FOR_THREADS {
            1
        } else {
            concurrency
        };
        let mut scratches = (0..concurrency)
            .map(|_| Scratch::<T>::new(cpu, slots, sums_per_resample, concurrency))
            .collect::<Result<Vec<_>>>()?;

        // Each scratch takes the unweighted sums of one pair of classes. Those are then weighted into every resample.
        for batch in class_pairs.chunks(concurrency) {
            parallel::for_each(
                batch.iter().zip(&mut scratches),
                concurrency,
                |(class_pair, scratch)| {
                    scratch.sum_columns(cpu, stacked.stack, slots, &class_pair.stack_columns(stacked))
                },
            )?;

            let resamples = sums
                .chunks_mut(sums_per_resample)
                .zip(weights.counts.chunks(weights.samples));
            parallel::for_each(resamples, combining_threads, |(sums, counts)| {
                for (class_pair, scratch) in batch.iter().zip(&scratches) {
                    let weight = class_pair.weight(stacked.tile, counts);
                    for (sum, term) in sums.iter_mut().zip(&scratch.sums) {
                        *sum += weight * term;
                    }
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    fn pairs(&self) -> Vec<ClassPair<'_>> {
        let mut pairs = Vec::new();
        for rows in &self.rows {
            for cols in &self.cols {
                pairs.push(ClassPair { rows, cols });
            }
        }
        pairs
    }
}

/// The classes of `samples`, counted from the first of them. `None` if there are more than [`MAX_CLASSES`].
fn group_by_weights(samples: &Range<usize>, weights: Weights) -> Option<Vec<Vec<usize>>> {
    let weigh_alike = |a: usize, b: usize| {
        let mut resamples = weights.counts.chunks_exact(weights.samples);
        resamples.all(|counts| counts[samples.start + a] == counts[samples.start + b])
    };

    let mut classes: Vec<Vec<usize>> = Vec::new();
    for index in 0..samples.len() {
        match classes.iter().position(|class| weigh_alike(class[0], index)) {
            Some(class) => classes[class].push(index),
            None if classes.len() == MAX_CLASSES => return None,
            None => classes.push(vec![index]),
        }
    }
    Some(classes)
}

/// A class of a tile's rows with a class of its columns. All of its pairs of samples have one weight in a resample.
struct ClassPair<'a> {
    rows: &'a [usize],
    cols: &'a [usize],
}

impl ClassPair<'_> {
    /// The stack's columns that hold its pairs of samples.
    fn stack_columns(&self, stacked: &StackedTile<Stack>) -> Vec<usize> {
        let tile = stacked.tile;
        let mut columns = Vec::new();
        for &i in self.rows {
            let row_start = stacked.start + tile.row_start(i);
            let first_col = tile.first_col(i);
            // An upper tile lacks the columns before `first_col`.
            let first_in_tile = self.cols.partition_point(|&j| j < first_col);
            columns.extend(
                self.cols[first_in_tile..]
                    .iter()
                    .map(|j| row_start + j - first_col),
            );
        }
        columns
    }

    /// The weight of its pairs in the resample with these `counts`. The first sample of a class stands for all.
    fn weight(&self, tile: &Tile, counts: &[f32]) -> f64 {
        let row_weight = counts[tile.rows.start + self.rows[0]];
        let col_weight = counts[tile.cols.start + self.cols[0]];
        f64::from(row_weight * col_weight)
    }
}

/// What one thread needs to sum a pair of classes.
struct Scratch<T> {
    /// One strip of rows, before it is packed.
    staged: Vec<T>,
    panel: Panel<T>,
    multiplier: Multiplier<T>,
    /// The result, laid out as a resample's row of sums.
    sums: Vec<f64>,
}

impl<T: Real> Scratch<T> {
    fn bytes(slots: Slots, sum_count: usize) -> usize {
        // `staged` is only one strip, but is budgeted as a second panel.
        let panel_and_staged = Panel::<T>::bytes(2 * slots.layers(), CHUNK);
        let sums = sum_count * size_of::<f64>();
        panel_and_staged + Multiplier::<T>::bytes_per_thread() + sums
    }

    fn new(cpu: &Cpu, slots: Slots, sum_count: usize, concurrency: usize) -> Result<Self> {
        Ok(Self {
            staged: vec![T::ZERO; STRIP * STAGED_STRIDE],
            multiplier: Multiplier::new(cpu, slots, concurrency)?,
            panel: Panel::new(slots.layers(), CHUNK)?,
            sums: vec![0.0; sum_count],
        })
    }

    /// Sets `sums` to the unweighted sums over some columns of the stack.
    fn sum_columns(&mut self, cpu: &Cpu, stack: &Stack, slots: Slots, columns: &[usize]) -> Result<()> {
        let Self {
            staged,
            panel,
            multiplier,
            sums,
        } = self;
        sums.fill(0.0);
        let (products, totals) = sums.split_at_mut(slots.count());
        for columns in columns.chunks(CHUNK) {
            cpu.isa.run(
                #[inline(always)]
                || pack_columns(cpu, stack, columns, staged, panel, totals),
            );
            multiplier.add(panel.strips(), panel.strips(), columns.len(), products)?;
        }
        Ok(())
    }
}

/// Packs some columns of a stack, and adds each row's values to its total. `totals` is empty if none are wanted.
#[inline(always)]
fn pack_columns<T: Real>(
    cpu: &Cpu,
    stack: &Stack,
    columns: &[usize],
    staged: &mut [T],
    panel: &mut Panel<T>,
    totals: &mut [f64],
) {
    let rows = stack.rows();
    let depth = columns.len();
    let strips = panel.reshape(rows, depth).chunks_exact_mut(STRIP * depth);
    for (index, strip) in strips.enumerate() {
        for (row, staged_row) in (index * STRIP..rows).zip(staged.chunks_mut(STAGED_STRIDE)) {
            let source = stack.row::<T>(row);
            for (out, &column) in staged_row.iter_mut().zip(columns) {
                *out = source[column];
            }
            if let Some(total) = totals.get_mut(row) {
                *total += sum(&staged_row[..depth]);
            }
        }

        // In the last strip, the lanes after the stack's last row keep earlier values, which serve as padding.
        let strip_rows = std::array::from_fn(|lane| &staged[lane * STAGED_STRIDE..][..depth]);
        T::interleave(cpu.isa, &strip_rows, strip);
    }
}
