//! Common cases of the back ends' operations.

use std::ops::Range;

use super::{Job, Placement, Stack, StackOps, SumOps, Sums, TileOps};
use crate::{Result, Slots, Tile};

/// Shorthands that every back end gets.
pub trait BackendExt: StackOps + TileOps + SumOps {
    /// Computes `tile` for each [`Job`], which is two operands and an epilogue. Row k of `stack` gets job k's entries,
    /// from column `start` on.
    fn fill(&self, jobs: &[Job], tile: &Tile, stack: &mut Stack, start: usize) -> Result<()> {
        let placements: Vec<Placement> = jobs
            .iter()
            .enumerate()
            .map(|(row, &job)| Placement { job, stack: 0, row })
            .collect();
        self.fill_all(&placements, tile, &mut [stack], start)
    }

    /// The blocking form of [`SumOps::accumulate_later`]. It gives the dot product, over `columns`, of each pair of rows in
    /// `slots`, and `with_totals` also each row's sum.
    fn accumulate(
        &self,
        stack: &Stack,
        columns: Range<usize>,
        slots: Slots,
        with_totals: bool,
    ) -> Result<Sums> {
        let pending = self.accumulate_later(stack, columns, slots, with_totals)?;
        let mut sums = self.collect(vec![pending])?;
        Ok(sums.remove(0))
    }

    /// The first `len` values of a row, converted to f64.
    fn download_f64(&self, stack: &Stack, row: usize, len: usize) -> Result<Vec<f64>> {
        let dtype = self.precision().wide();
        let mut values = vec![0.0; len];
        let mut decoded = 0;
        self.download(stack, row, 0..len, &mut |bytes| {
            dtype.decode(bytes, &mut values[decoded..]);
            decoded += bytes.len() / dtype.bytes();
            Ok(())
        })?;
        Ok(values)
    }
}

impl<B: StackOps + TileOps + SumOps + ?Sized> BackendExt for B {}
