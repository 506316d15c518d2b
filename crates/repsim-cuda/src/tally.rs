//! The two passes that rank a resample without sorting it again. The first makes a weighted histogram, or *tally*, of a
//! tile's original ranks. The second looks up each pair's new value in a *table* with the same bins.
//!
//! The pair of samples (i, j) has the weight wᵢwⱼ, where wᵢ is how often sample i occurs in the resample. A rank is
//! rounded to a whole number from 0 to `bins` inclusive, so each row of the stack has `bins` + 1 entries.

use std::ops::Range;

use repsim_core::Result;
use repsim_core::backend::StackedTile;

use crate::error::require;
use crate::launch::{Grid, MAX_BATCH_LEN};
use crate::memory::Buffer;
use crate::spans::spans;
use crate::{Cuda, Stack};

/// The size of a tally's count, and of a table's value.
const ENTRY_BYTES: usize = 8;

/// The entries of a tally or table that belong to some rows of the stack.
fn entries_of(stack_rows: &Range<usize>, bins: usize) -> Range<usize> {
    stack_rows.start * (bins + 1)..stack_rows.end * (bins + 1)
}

impl Cuda {
    /// For each row of the stack, adds wᵢwⱼ to the bin of each pair's rank. `tally` is stack rows × (`bins` + 1).
    pub(crate) fn tally_ranks(
        &self,
        stacked: &StackedTile<Stack>,
        weights: &[f32],
        bins: usize,
        tally: &mut [u64],
    ) -> Result<()> {
        self.check_bins(stacked, weights, bins, tally.len())?;
        let &StackedTile { stack, start, tile } = stacked;
        let tile_weights = self.send_tile_weights(stacked, weights)?;
        let row_weights = tile_weights.at(0);
        let col_weights = tile_weights.at(tile.rows.len() * size_of::<f32>());

        for batch in spans(0..stack.rows, self.binned_rows_per_batch(bins)) {
            let entries = &mut tally[entries_of(&batch, bins)];
            let counts = self.zeros(size_of_val(entries))?;
            // SAFETY: the tile lies in the stack, the weights cover it, and `counts` has each row's bins.
            unsafe {
                self.kernels.tally(
                    Grid::warps(tile.rows.len()).by(batch.len(), 1),
                    stack.at(batch.start, start),
                    stack.is_narrow(),
                    stack.pitch,
                    tile.rows.len(),
                    tile.cols.len(),
                    tile.upper,
                    row_weights,
                    col_weights,
                    bins,
                    counts.address,
                )
            }?;
            self.receive_and_add_counts(&counts, entries)?;
        }
        Ok(())
    }

    /// For each row of the stack, stores in `out` √(wᵢwⱼ) times the entry of `table` for the bin of each pair's rank.
    /// `table` is stack rows × (`bins` + 1).
    pub(crate) fn reweigh_ranks(
        &self,
        stacked: &StackedTile<Stack>,
        weights: &[f32],
        bins: usize,
        table: &[f64],
        out: &Stack,
    ) -> Result<()> {
        self.check_bins(stacked, weights, bins, table.len())?;
        let &StackedTile { stack, start, tile } = stacked;
        let tile_weights = self.send_tile_weights(stacked, weights)?;
        let row_weights = tile_weights.at(0);
        let col_weights = tile_weights.at(tile.rows.len() * size_of::<f32>());
        out.check(self, stack.rows, tile.len())?;
        require(out.is_narrow(), "a stack for products to reweigh into")?;

        for batch in spans(0..stack.rows, self.binned_rows_per_batch(bins)) {
            let entries = self.send(&[&table[entries_of(&batch, bins)]])?;
            // SAFETY: the tile lies in both stacks, the weights cover it, and `entries` has each row's bins.
            unsafe {
                self.kernels.reweigh(
                    Grid::warps(tile.rows.len()).by(batch.len(), 1),
                    stack.at(batch.start, start),
                    stack.is_narrow(),
                    stack.pitch,
                    tile.rows.len(),
                    tile.cols.len(),
                    tile.upper,
                    row_weights,
                    col_weights,
                    bins,
                    entries.address,
                    out.at(batch.start, 0),
                    out.pitch,
                )
            }?;
        }
        Ok(())
    }

    /// Checks the tile, its weights, and the length of a tally or table.
    fn check_bins(
        &self,
        stacked: &StackedTile<Stack>,
        weights: &[f32],
        bins: usize,
        entries: usize,
    ) -> Result<()> {
        self.check_weighted(stacked, 0, weights.len())?;
        require(
            entries == stacked.stack.rows * (bins + 1),
            "an entry per bin of each row",
        )
    }

    /// Uploads the weights of the tile's rows, and then those of its columns.
    fn send_tile_weights(&self, stacked: &StackedTile<Stack>, weights: &[f32]) -> Result<Buffer> {
        let tile = stacked.tile;
        self.send(&[&weights[tile.rows.clone()], &weights[tile.cols.clone()]])
    }

    /// The number of a stack's rows whose bins fit the memory of one batch.
    fn binned_rows_per_batch(&self, bins: usize) -> usize {
        self.count_per_batch((bins + 1) * ENTRY_BYTES).min(MAX_BATCH_LEN)
    }
}
