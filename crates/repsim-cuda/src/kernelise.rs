//! Applies kernel functions to a stack's squared distances, in place, and sums the results by sample.

use repsim_core::backend::{Kernel, RadialFunction, StackedTile};
use repsim_core::{Result, Tile};

use crate::error::require;
use crate::launch::{Grid, MAX_BATCH};
use crate::spans::spans;
use crate::{Cuda, Stack};

/// The sentinel rate that tells `kernelise` to take a square root, and not a Gaussian.
const ROOT_RATE: f64 = -1.0;

impl Cuda {
    /// Applies `kernels[k]` to row k of the stack. The squared distance s of the pair (i, j) becomes (radial(s) −
    /// (`offsets[i]` + `offsets[j]`))·`gain`, where radial(s) is √s or 1 − exp(−s·rate).
    ///
    /// Returns the margins: for each kernel, the sums of the tile's rows and then of its columns.
    pub(crate) fn kernelise_tile(
        &self,
        kernels: &[Kernel],
        stacked: &StackedTile<Stack>,
    ) -> Result<Vec<f64>> {
        let &StackedTile { stack, start, tile } = stacked;
        stack.check_wide(self, kernels.len(), stacked.columns().end)?;
        let rows = tile.rows.len();
        let cols = tile.cols.len();

        // Each kernel has an offset and a sum for every row and column. A batch's sums are downloaded in one copy.
        let offset_bytes = (rows + cols) * size_of::<f64>();
        let sum_bytes = (rows + cols) * size_of::<f64>();
        let batch_len = self
            .count_per_batch(offset_bytes + sum_bytes)
            .min(self.piece_bytes / sum_bytes)
            .clamp(1, MAX_BATCH);

        let mut margins = Vec::new();
        for batch in spans(0..kernels.len(), batch_len) {
            let terms = self.send(&[&kernel_terms(&kernels[batch.clone()], tile)?])?;
            let sums = self.allocate(batch.len() * sum_bytes)?;
            let values = stack.at(batch.start, start);
            let row_grid = Grid::warps(rows).by(batch.len(), 1);
            let column_grid = Grid::threads(cols).by(batch.len(), 1);
            // SAFETY: the tile lies in the stack, and both buffers were made for the batch and the tile.
            unsafe {
                self.kernels.kernelise(
                    row_grid,
                    values,
                    stack.pitch,
                    rows,
                    cols,
                    tile.upper,
                    terms.address,
                    sums.address,
                )?;
                self.kernels.sum_columns(
                    column_grid,
                    values,
                    stack.pitch,
                    rows,
                    cols,
                    tile.upper,
                    sums.address,
                )?;
            }
            self.receive_into(&sums, batch.len() * (rows + cols), &mut margins)?;
        }
        Ok(margins)
    }
}

/// For each kernel: its rate, its gain, the offsets of the tile's rows, and the offsets of its columns.
fn kernel_terms(kernels: &[Kernel], tile: &Tile) -> Result<Vec<f64>> {
    let mut terms = Vec::new();
    for kernel in kernels {
        require(
            tile.rows.end.max(tile.cols.end) <= kernel.offsets.len(),
            "an offset per sample",
        )?;
        let rate = match kernel.radial {
            RadialFunction::Gaussian(rate) => rate,
            RadialFunction::Root => ROOT_RATE,
        };
        terms.push(rate);
        terms.push(kernel.gain);
        terms.extend_from_slice(&kernel.offsets[tile.rows.clone()]);
        terms.extend_from_slice(&kernel.offsets[tile.cols.clone()]);
    }
    Ok(terms)
}
