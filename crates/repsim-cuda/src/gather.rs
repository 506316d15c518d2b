//! Gathers tiles of a matrix whose samples have been permuted, from the full triangle of the original.

use std::ops::Range;

use repsim_core::backend::FullTriangle;
use repsim_core::{Result, Tile};

use crate::error::require;
use crate::launch::{Grid, MAX_BATCH_LEN};
use crate::spans::spans;
use crate::{Cuda, Stack};

impl Cuda {
    /// Fills the rows of `out` from `first_out_row` on: each of the triangle's `rows` under the first permutation, then
    /// each under the second, and so on. The pair (i, j) of `tile` gets the triangle's entry
    /// (`permutation[i]`, `permutation[j]`).
    pub(crate) fn gather_tile(
        &self,
        triangle: &FullTriangle<Stack>,
        rows: Range<usize>,
        permutations: &[&[usize]],
        tile: &Tile,
        out: &Stack,
        first_out_row: usize,
    ) -> Result<()> {
        let &FullTriangle { stack, samples, edge } = triangle;
        require(
            (1..1 << 16).contains(&samples) && edge > 0,
            "fewer than 2^16 samples to gather from",
        )?;
        stack.check_wide(self, rows.end, samples * (samples - 1) / 2)?;
        out.check_wide(self, first_out_row + permutations.len() * rows.len(), tile.len())?;
        require(lies_above_diagonal(tile, samples), "a tile of pairs i < j")?;

        let height = tile.rows.len();
        for (index, permutation) in permutations.iter().enumerate() {
            require(
                is_permutation(permutation, samples),
                "orders that hold each sample once",
            )?;
            let of_rows = &permutation[tile.rows.clone()];
            let of_cols = &permutation[tile.cols.clone()];
            let permuted_samples = Vec::from_iter(of_rows.iter().chain(of_cols).map(|&sample| sample as u32));
            let permuted_samples = self.send(&[&permuted_samples])?;

            for batch in spans(rows.clone(), MAX_BATCH_LEN) {
                let out_row = first_out_row + index * rows.len() + (batch.start - rows.start);
                // SAFETY: each pair of the tile picks two different samples, whose entry lies in the full
                // triangle. The tile and the batch's rows lie in `out`.
                unsafe {
                    self.kernels.gather(
                        Grid::warps(height).by(batch.len(), 1),
                        stack.at(batch.start, 0),
                        stack.pitch,
                        samples as u32,
                        edge.min(samples) as u32,
                        permuted_samples.at(0),
                        permuted_samples.at(height * size_of::<u32>()),
                        height,
                        tile.cols.len(),
                        tile.upper,
                        out.at(out_row, 0),
                        out.pitch,
                    )
                }?;
            }
        }
        Ok(())
    }
}

/// Whether every pair (i, j) of the tile has i < j < `samples`.
fn lies_above_diagonal(tile: &Tile, samples: usize) -> bool {
    let is_above = if tile.upper {
        tile.rows.start == tile.cols.start
    } else {
        tile.rows.end <= tile.cols.start
    };
    is_above && tile.cols.end <= samples && tile.rows.end <= samples
}

/// Whether `order` holds each of `0..samples` once.
fn is_permutation(order: &[usize], samples: usize) -> bool {
    let mut seen = vec![false; samples];
    for &sample in order {
        if sample >= samples || seen[sample] {
            return false;
        }
        seen[sample] = true;
    }
    order.len() == samples
}
