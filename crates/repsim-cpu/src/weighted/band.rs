//! Multiplies a band of a tile's rows, or of its columns, with the weights of all resamples in one GEMM.

use std::ops::Range;

use repsim_core::backend::{Stacked, Weights};
use repsim_core::{Result, Tile};

use crate::buffer::Buffer;
use crate::panel::Panel;
use crate::real::Real;
use crate::simd::{Keep, Product, STRIP};
use crate::stack::tile_row;
use crate::{Cpu, Stack};

/// The number of a tile's rows, or of its columns, that are multiplied together. Either is called a *line*.
const BAND: usize = 64;

/// The stack rows (a, b), whose tiles are multiplied entry by entry. If b is `None`, the term is a's tile alone.
pub type Term = (usize, Option<usize>);

/// Cuts `0..lines` into bands.
pub fn bands(lines: usize) -> impl Iterator<Item = Range<usize>> + Send {
    (0..lines)
        .step_by(BAND)
        .map(move |start| start..lines.min(start + BAND))
}

/// The weights of `samples`, packed with one row per resample.
pub fn pack_weights<T: Real>(cpu: &Cpu, weights: Weights, samples: &Range<usize>) -> Result<Panel<T>> {
    let mut rows: Vec<Vec<T>> = Vec::with_capacity(weights.resamples());
    for resample in weights.counts.chunks_exact(weights.samples) {
        let counts = resample[samples.clone()].iter();
        rows.push(counts.map(|&count| T::from_f64(count.into())).collect());
    }

    let mut panel = Panel::new(rows.len(), samples.len())?;
    panel.pack(cpu, rows.len(), samples.len(), |resample| &rows[resample]);
    Ok(panel)
}

/// One thread's scratch. It holds a band of lines, with zeros for the pairs that the tile leaves out.
pub struct Band<T> {
    /// The band's rows, before they are packed.
    staged: Vec<T>,
    /// One row for each line.
    panel: Panel<T>,
    /// The sample that the panel's first column belongs to, counted from the tile's corner.
    first_sample: usize,
    /// Resamples × [`BAND`].
    weighted_sums: Buffer<T>,
}

impl<T: Real> Band<T> {
    /// How many bands may be worked on at once.
    pub fn concurrency(cpu: &Cpu, tile: &Tile, weights: Weights) -> usize {
        // An allowance for padding and for small vectors.
        const SLACK: usize = 512 << 10;
        let staged = BAND * tile.cols.len() * size_of::<f64>();
        let panel = staged;
        let weighted_sums = BAND * weights.resamples() * size_of::<f64>();
        let copy_of_sums = weighted_sums;
        cpu.threads_within_budget(staged + panel + weighted_sums + copy_of_sums + SLACK)
    }

    pub fn new(tile: &Tile, weights: Weights) -> Result<Self> {
        let depth = tile.rows.len().max(tile.cols.len());
        Ok(Self {
            staged: vec![T::ZERO; BAND * depth],
            panel: Panel::new(BAND, depth)?,
            first_sample: 0,
            weighted_sums: Buffer::new(weights.resamples().next_multiple_of(STRIP) * BAND)?,
        })
    }

    /// Packs some rows of a term's tile.
    pub fn load_rows(&mut self, cpu: &Cpu, stacked: &Stacked<Stack>, (a, b): Term, rows: Range<usize>) {
        let tile = stacked.tile;
        // An upper tile has nothing to the left of the band's first row.
        let first_col = if tile.upper { rows.start } else { 0 };
        let depth = tile.cols.len() - first_col;
        self.first_sample = first_col;

        cpu.isa.run(
            #[inline(always)]
            || {
                for (i, line) in rows.clone().zip(self.staged.chunks_exact_mut(depth)) {
                    let (left_out, entries) = line.split_at_mut(tile.first_col(i) - first_col);
                    left_out.fill(T::ZERO);
                    entries.copy_from_slice(tile_row(stacked, a, i));
                    if let Some(b) = b {
                        for (entry, &factor) in entries.iter_mut().zip(tile_row::<T>(stacked, b, i)) {
                            *entry = *entry * factor;
                        }
                    }
                }
                self.panel
                    .pack(cpu, rows.len(), depth, |row| &self.staged[row * depth..][..depth]);
            },
        );
    }

    /// Packs some columns of the tile in `stack_row`.
    pub fn load_columns(&mut self, stacked: &Stacked<Stack>, stack_row: usize, cols: Range<usize>) {
        let tile = stacked.tile;
        // An upper tile has nothing below the band's last column.
        let depth = if tile.upper {
            cols.end.min(tile.rows.len())
        } else {
            tile.rows.len()
        };
        let strip_count = cols.len().div_ceil(STRIP);
        self.first_sample = 0;

        let (packed, _) = self.panel.reshape(cols.len(), depth).as_chunks_mut::<STRIP>();
        for i in 0..depth {
            let row_first_col = tile.first_col(i);
            let first_col = row_first_col.clamp(cols.start, cols.end);
            let entries =
                &tile_row(stacked, stack_row, i)[first_col - row_first_col..cols.end - row_first_col];

            let mut across_band = [T::ZERO; BAND];
            across_band[first_col - cols.start..cols.len()].copy_from_slice(entries);
            let (by_strip, _) = across_band.as_chunks();
            for (strip, values) in by_strip.iter().enumerate().take(strip_count) {
                packed[strip * depth + i] = *values;
            }
        }
    }

    /// For each resample, the weighted sum along each line. `weights` are those of the samples that the lines
    /// run along.
    pub fn weighted_sums(
        &mut self,
        cpu: &Cpu,
        weights: &Panel<T>,
    ) -> impl Iterator<Item = &[T]> + use<'_, T> {
        let product = Product {
            left: weights.strips().skip_columns(self.first_sample),
            right: self.panel.strips(),
            terms: 0..self.panel.depth(),
            keep: Keep::All,
            out: &mut self.weighted_sums,
            stride: BAND,
        };
        T::multiply(cpu.isa, product);

        let lines = self.panel.rows();
        let by_resample = self.weighted_sums.chunks(BAND).take(weights.rows());
        by_resample.map(move |sums| &sums[..lines])
    }
}
