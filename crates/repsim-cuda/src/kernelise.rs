//! Applies kernel functions to a stack's squared distances, in place, and sums the results by sample.
//!
//! A [`Kernel`] is such a function, as in "Gaussian kernel". `self.kernels` are the CUDA kernels.

use repsim_core::backend::{Kernel, RadialFunction, StackedTile};
use repsim_core::{Result, Tile};

use crate::error::require;
use crate::launch::{Grid, MAX_BATCH_LEN};
use crate::spans::spans;
use crate::{Cuda, Stack};

/// The sentinel rate that tells `kernelise` to take a square root, and not a Gaussian.
const ROOT_RATE: f64 = -1.0;

impl Cuda {
    /// Applies `functions[k]` to row k of the stack. The squared distance s of the pair (i, j) becomes
    /// (radial(s) − (`offsets[i]` + `offsets[j]`))·`gain`, where radial(s) is √s or 1 − exp(−s·rate).
    ///
    /// Returns the margins: for each kernel, the sums of the tile's rows and then of its columns.
    pub(crate) fn kernelise_tile(
        &self,
        functions: &[Kernel],
        stacked: &StackedTile<Stack>,
    ) -> Result<Vec<f64>> {
        let &StackedTile { stack, start, tile } = stacked;
        stack.check_wide(self, functions.len(), stacked.columns().end)?;
        let rows = tile.rows.len();
        let cols = tile.cols.len();

        // Each kernel has an offset and a sum for every row and column. A batch's sums are downloaded in one copy.
        let offset_bytes = (rows + cols) * size_of::<f64>();
        let sum_bytes = (rows + cols) * size_of::<f64>();
        let batch_len = self
            .count_per_batch(offset_bytes + sum_bytes)
            .min(self.bytes_per_copy / sum_bytes)
            .clamp(1, MAX_BATCH_LEN);

        let mut margins = Vec::new();
        for batch in spans(0..functions.len(), batch_len) {
            let parameters = self.send(&[&kernel_parameters(&functions[batch.clone()], tile)?])?;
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
                    parameters.address,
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
fn kernel_parameters(functions: &[Kernel], tile: &Tile) -> Result<Vec<f64>> {
    let mut parameters = Vec::new();
    for kernel in functions {
        require(
            tile.rows.end.max(tile.cols.end) <= kernel.offsets.len(),
            "an offset per sample",
        )?;
        let rate = match kernel.radial {
            RadialFunction::Gaussian(rate) => rate,
            RadialFunction::Root => ROOT_RATE,
        };
        parameters.push(rate);
        parameters.push(kernel.gain);
        parameters.extend_from_slice(&kernel.offsets[tile.rows.clone()]);
        parameters.extend_from_slice(&kernel.offsets[tile.cols.clone()]);
    }
    Ok(parameters)
}
