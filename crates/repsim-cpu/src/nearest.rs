//! Offers the distances in a tile to each sample's heap of its k nearest neighbours.
//!
//! Each sample first gets a *cutoff*: an upper bound on the distance to its kth nearest neighbour. Few more than k
//! neighbours lie within the cutoff, so a vector comparison rejects most pairs before they touch a heap.

use repsim_core::backend::{Near, StackedTile};
use repsim_core::{Result, Tile};

use crate::bitmask::{MASK_LANES, bitmask, set_bits};
use crate::partial_sort::kth_least_of_columns;
use crate::real::{Real, lesser};
use crate::{Cpu, Stack, parallel};

/// A sample's distances are dealt in turn into this many groups. The kth least of the groups' minima is a cutoff, since
/// k groups each have a distance that is no greater.
const GROUPS: usize = 32;

/// Updates each layer's heaps with its tile, which lies in its row of the stack. `heaps` is layers × samples × `k`.
pub fn nearest<T: Real>(cpu: &Cpu, stacked: &StackedTile<Stack>, k: usize, heaps: &mut [Near]) -> Result<()> {
    let layers = stacked.stack.rows();
    let tile = stacked.tile;
    let concurrency = cpu.concurrency(layers, Cutoffs::<T>::bytes(tile));
    let heaps_by_layer = heaps.chunks_exact_mut(heaps.len() / layers);

    parallel::for_each(heaps_by_layer.enumerate(), concurrency, |(layer, entries)| {
        let distances = &stacked.stack.row::<T>(layer)[stacked.columns()];
        cpu.isa.run(
            #[inline(always)]
            || offer_tile(distances, tile, Heaps { entries, k }),
        );
        Ok(())
    })
}

/// One layer's heaps: `k` entries for each sample, of which the first is the farthest.
struct Heaps<'a> {
    entries: &'a mut [Near],
    k: usize,
}

impl Heaps<'_> {
    /// Lowers a sample's `cutoff` to the distance of the farthest entry in its heap, which is infinite until the heap
    /// is full.
    #[inline(always)]
    fn tighten_cutoff<T: Real>(&self, sample: usize, cutoff: &mut T) {
        let farthest = self.entries[sample * self.k].distance;
        *cutoff = lesser(*cutoff, T::from_f64(farthest));
    }

    /// Offers `neighbour` to the heap of `sample`, if it lies within that sample's `cutoff`.
    #[inline(always)]
    fn offer<T: Real>(&mut self, sample: usize, neighbour: usize, distance: T, cutoff: &mut T) {
        if distance <= *cutoff {
            let candidate = Near {
                distance: distance.to_f64(),
                sample: neighbour as u64,
            };
            candidate.offer(&mut self.entries[sample * self.k..][..self.k]);
            self.tighten_cutoff(sample, cutoff);
        }
    }
}

#[inline(always)]
fn offer_tile<T: Real>(distances: &[T], tile: &Tile, mut heaps: Heaps) {
    let mut cutoffs = Cutoffs::new(distances, tile, heaps.k);
    for (sample, cutoff) in tile.rows.clone().zip(&mut cutoffs.rows) {
        heaps.tighten_cutoff(sample, cutoff);
    }
    for (sample, cutoff) in tile.cols.clone().zip(&mut cutoffs.cols) {
        heaps.tighten_cutoff(sample, cutoff);
    }

    for (row, mut row_cutoff) in cutoffs.rows.into_iter().enumerate() {
        // `row` counts from the tile's corner, while i and j are the numbers of samples. A pair is offered to the
        // heaps of both its samples.
        let i = tile.rows.start + row;
        let first_col = tile.first_col(row);
        let distances = &distances[tile.row_start(row)..tile.row_start(row + 1)];
        let (distance_chunks, rest_distances) = distances.as_chunks::<MASK_LANES>();
        let (cutoff_chunks, rest_cutoffs) = cutoffs.cols[first_col..].as_chunks_mut::<MASK_LANES>();

        let mut first_j = tile.cols.start + first_col;
        for (distances, col_cutoffs) in distance_chunks.iter().zip(cutoff_chunks) {
            let pairs = distances.iter().zip(&*col_cutoffs);
            let candidates = bitmask(
                pairs.map(|(&distance, &col_cutoff)| (distance <= row_cutoff) | (distance <= col_cutoff)),
            );
            for lane in set_bits(candidates) {
                let j = first_j + lane;
                heaps.offer(i, j, distances[lane], &mut row_cutoff);
                heaps.offer(j, i, distances[lane], &mut col_cutoffs[lane]);
            }
            first_j += MASK_LANES;
        }

        for ((&distance, col_cutoff), j) in rest_distances.iter().zip(rest_cutoffs).zip(first_j..) {
            heaps.offer(i, j, distance, &mut row_cutoff);
            heaps.offer(j, i, distance, col_cutoff);
        }
    }
}

/// A cutoff for the sample of each of a tile's rows, and of each of its columns.
struct Cutoffs<T> {
    rows: Vec<T>,
    cols: Vec<T>,
}

impl<T: Real> Cutoffs<T> {
    fn bytes(tile: &Tile) -> usize {
        let cutoffs = tile.rows.len() + tile.cols.len();
        let group_minima = GROUPS * cutoffs;
        (group_minima + cutoffs) * size_of::<T>()
    }

    #[inline(always)]
    fn new(distances: &[T], tile: &Tile, k: usize) -> Self {
        let height = tile.rows.len();
        let width = tile.cols.len();

        // A row's distances are grouped by their column, and a column's by their row.
        // `minima_by_row` is rows × groups, and `col_minima` is groups × columns.
        let mut minima_by_row = vec![[T::INFINITY; GROUPS]; height];
        let mut col_minima = vec![T::INFINITY; GROUPS * width];
        for (row, minima) in minima_by_row.iter_mut().enumerate() {
            let distances = &distances[tile.row_start(row)..tile.row_start(row + 1)];
            // The distances after the last whole chunk are ignored, which can only make a cutoff looser.
            let (chunks, _) = distances.as_chunks::<GROUPS>();
            for chunk in chunks {
                update_minima(minima, chunk);
            }
            let group = row % GROUPS;
            update_minima(&mut col_minima[group * width + tile.first_col(row)..], distances);
        }

        // `row_minima` is the transpose: groups × rows.
        let mut row_minima = Vec::with_capacity(GROUPS * height);
        for group in 0..GROUPS {
            row_minima.extend(minima_by_row.iter().map(|minima| minima[group]));
        }

        if !tile.upper {
            return Self {
                rows: cutoffs_from_minima(&mut row_minima, height, k),
                cols: cutoffs_from_minima(&mut col_minima, width, k),
            };
        }

        // In a tile on the diagonal, row r and column r are the same sample, and each holds some of its distances.
        // So their minima are merged, and they share one cutoff.
        for (of_cols, of_rows) in col_minima.chunks_mut(width).zip(row_minima.chunks(height)) {
            update_minima(of_cols, of_rows);
        }
        let cols = cutoffs_from_minima(&mut col_minima, width, k);
        let rows = cols[..height].to_vec();
        Self { rows, cols }
    }
}

#[inline(always)]
fn update_minima<T: Real>(minima: &mut [T], values: &[T]) {
    for (minimum, &value) in minima.iter_mut().zip(values) {
        *minimum = lesser(*minimum, value);
    }
}

/// `minima` is [`GROUPS`] × `samples`. With fewer groups than `k`, there is no kth minimum, so no cutoff is finite.
#[inline(always)]
fn cutoffs_from_minima<T: Real>(minima: &mut [T], samples: usize, k: usize) -> Vec<T> {
    if k > GROUPS {
        return vec![T::INFINITY; samples];
    }
    kth_least_of_columns(minima, samples, k)
}
