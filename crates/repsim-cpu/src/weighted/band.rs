//! Multiplies a band of a tile's rows, or of its columns, with the weights of all resamples in one GEMM.
//!
//! A *line* is a row or a column of the tile, and a *band* is up to [`BAND`] consecutive lines. A sample's *weight* is
//! how often it occurs in a resample. An *upper* tile lacks the pairs on and below its diagonal, which count as 0.

use std::ops::Range;

use repsim_core::backend::{StackedTile, Weights};
use repsim_core::{Result, Tile};

use crate::buffer::Buffer;
use crate::panel::Panel;
use crate::real::Real;
use crate::simd::{Keep, Product, STRIP};
use crate::stack::tile_row;
use crate::{Cpu, Stack};

/// The number of lines that are multiplied with the weights at one time.
const BAND: usize = 64;

/// What is summed: the entrywise product of the tiles in the stack rows (a, b), or a's tile alone if b is `None`.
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
    /// How many entries were left off the start of every line. The weights must skip as many samples.
    skipped_entries: usize,
    /// Resamples × [`BAND`].
    weighted_sums: Buffer<T>,
}

impl<T: Real> Band<T> {
    /// How many bands may be worked on at once.
    pub fn concurrency(cpu: &Cpu, tile: &Tile, weights: Weights) -> usize {
        // An allowance for padding and for small vectors.
        const SLACK: usize = 512 << 10;
        let staged_bytes = BAND * tile.cols.len() * size_of::<f64>();
        let panel_bytes = staged_bytes;
        let sums_bytes = BAND * weights.resamples() * size_of::<f64>();
        // The caller may copy the sums out of the band, so they count twice.
        cpu.threads_within_budget(staged_bytes + panel_bytes + 2 * sums_bytes + SLACK)
    }

    pub fn new(tile: &Tile, weights: Weights) -> Result<Self> {
        let depth = tile.rows.len().max(tile.cols.len());
        Ok(Self {
            staged: vec![T::ZERO; BAND * depth],
            panel: Panel::new(BAND, depth)?,
            skipped_entries: 0,
            weighted_sums: Buffer::new(weights.resamples().next_multiple_of(STRIP) * BAND)?,
        })
    }

    /// Packs some rows of a term's tile.
    pub fn load_rows(&mut self, cpu: &Cpu, stacked: &StackedTile<Stack>, (a, b): Term, rows: Range<usize>) {
        let tile = stacked.tile;
        // In an upper tile, these rows have no entries in the columns before `rows.start`.
        let first_col = if tile.upper { rows.start } else { 0 };
        let depth = tile.cols.len() - first_col;
        self.skipped_entries = first_col;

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
    ///
    /// They become the panel's rows, so row i of the tile becomes column i of the panel.
    pub fn load_columns(&mut self, stacked: &StackedTile<Stack>, stack_row: usize, cols: Range<usize>) {
        let tile = stacked.tile;
        // In an upper tile, these columns have no entries in the rows from `cols.end` on.
        let depth = if tile.upper {
            cols.end.min(tile.rows.len())
        } else {
            tile.rows.len()
        };
        let strip_count = cols.len().div_ceil(STRIP);
        self.skipped_entries = 0;

        let (packed, _) = self.panel.reshape(cols.len(), depth).as_chunks_mut::<STRIP>();
        for i in 0..depth {
            // The tile stores its row i from column `row_first_col` on, and the band takes the part within `cols`.
            let row_first_col = tile.first_col(i);
            let first_col = row_first_col.clamp(cols.start, cols.end);
            let entries =
                &tile_row(stacked, stack_row, i)[first_col - row_first_col..cols.end - row_first_col];

            let mut padded_entries = [T::ZERO; BAND];
            padded_entries[first_col - cols.start..cols.len()].copy_from_slice(entries);
            let (by_strip, _) = padded_entries.as_chunks();
            for (strip, values) in by_strip.iter().enumerate().take(strip_count) {
                packed[strip * depth + i] = *values;
            }
        }
    }

    /// For each resample, the weighted sum along each line. For a band of rows, `weights` are those of the tile's
    /// columns, and for a band of columns those of its rows.
    pub fn weighted_sums(
        &mut self,
        cpu: &Cpu,
        weights: &Panel<T>,
    ) -> impl Iterator<Item = &[T]> + use<'_, T> {
        let product = Product {
            left: weights.strips().skip_columns(self.skipped_entries),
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
