//! Kernels of squared distances, in place, with their sums by sample.

use repsim_core::Result;
use repsim_core::backend::{Kernel, RadialFunction, Stacked};

use crate::backend::{require, spans};
use crate::launch::{Grid, MAX_BATCH};
use crate::{Cuda, Stack};

impl Cuda {
    pub(crate) fn kernelise_tile(&self, kernels: &[Kernel], at: &Stacked<Stack>) -> Result<Vec<f64>> {
        let stack = at.stack;
        let tile = at.tile;
        stack.check_wide(self, kernels.len(), at.columns().end)?;
        let rows = tile.rows.len();
        let cols = tile.cols.len();
        let mut margins = Vec::new();
        let most = self
            .batch_of(16 * (rows + cols))
            .min(self.piece / (8 * (rows + cols)))
            .clamp(1, MAX_BATCH);
        for batch in spans(0..kernels.len(), most) {
            let mut terms = Vec::new();
            for Kernel {
                radial,
                offsets,
                gain,
            } in &kernels[batch.clone()]
            {
                require(
                    tile.rows.end.max(tile.cols.end) <= offsets.len(),
                    "an offset per sample",
                )?;
                terms.extend([
                    if let RadialFunction::Gaussian(rate) = radial {
                        *rate
                    } else {
                        -1.0
                    },
                    *gain,
                ]);
                terms.extend(
                    [&tile.rows, &tile.cols]
                        .into_iter()
                        .flat_map(|samples| &offsets[samples.clone()]),
                );
            }
            let count = batch.len();
            let len = batch.len() * (rows + cols);
            let terms = self.send(&[&terms])?;
            let sums = self.allocate(8 * len)?;
            let values = stack.at(batch.start, at.start);
            let pitch = stack.pitch;
            let upper = tile.upper;
            // SAFETY: the tile lies in the stack, and both buffers were made for the batch and the tile.
            unsafe {
                let grid = Grid::warps(rows).by(count, 1);
                self.kernels.kernelise(
                    grid,
                    values,
                    pitch,
                    rows,
                    cols,
                    upper,
                    terms.address,
                    sums.address,
                )?;
                let grid = Grid::threads(cols).by(count, 1);
                self.kernels
                    .sum_columns(grid, values, pitch, rows, cols, upper, sums.address)?;
            }
            self.receive_into(&sums, len, &mut margins)?;
        }
        Ok(margins)
    }
}
