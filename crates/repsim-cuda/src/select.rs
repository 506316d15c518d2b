//! Finds values by their order without a sort: a median's digits, and nearest neighbours.

use std::ops::Range;

use repsim_core::Result;
use repsim_core::backend::{DIGIT_BITS, Near, Stacked};

use crate::backend::{require, spans};
use crate::launch::{Grid, Kernels, MAX_BATCH};
use crate::{Cuda, Stack};

/// As in the kernels.
const COUNTED_KEYS: usize = 65536;

impl Cuda {
    pub(crate) fn count_row_digits(
        &self,
        stack: &Stack,
        row: usize,
        columns: Range<usize>,
        leading: u64,
        shift: u32,
        counts: &mut [u64],
    ) -> Result<()> {
        stack.check_wide(self, row + 1, columns.end)?;
        require(
            counts.len() == 1 << DIGIT_BITS && shift < u64::BITS,
            "a count for each digit",
        )?;
        if columns.is_empty() {
            return Ok(());
        }
        let found = self.zeros(size_of_val(counts))?;
        let keys = stack.at(row, columns.start);
        let len = columns.len();
        // SAFETY: the columns lie in the stack, and `found` has a place for each digit.
        unsafe {
            self.kernels.count_digits(
                Grid::blocks(len.div_ceil(COUNTED_KEYS)),
                keys,
                len,
                leading,
                shift,
                found.address,
            )
        }?;
        self.add_counts(&found, counts)
    }

    /// The device picks those of each line's nearest that could enter its heap, and the host offers them.
    pub(crate) fn offer_nearest(&self, at: &Stacked<Stack>, count: usize, heaps: &mut [Near]) -> Result<()> {
        let stack = at.stack;
        let tile = at.tile;
        let per_row = heaps.len() / at.stack.rows;
        stack.check_wide(self, 0, at.columns().end)?;
        require(
            tile.rows.end.max(tile.cols.end) * count <= per_row,
            "a heap per sample",
        )?;
        let rows = tile.rows.len();
        let cols = tile.cols.len();
        let most = count.min(rows.max(cols));
        let pitch = stack.pitch;
        let lines = rows + cols;
        // Where a line's heap starts, and the first sample along it.
        let owner = |row: usize, line: usize| match line.checked_sub(rows) {
            None => (row * per_row + (tile.rows.start + line) * count, tile.cols.start),
            Some(col) => (row * per_row + (tile.cols.start + col) * count, tile.rows.start),
        };
        for batch in spans(0..stack.rows, self.batch_of(16 * lines * most).min(MAX_BATCH)) {
            let owner = |line: usize| owner(batch.start + line / lines, line % lines);
            let reach = Vec::from_iter((0..batch.len() * lines).map(|line| heaps[owner(line).0].distance));
            let found = self.allocate(16 * reach.len() * most)?;
            let total = self.zeros(8)?;
            let reach = self.send(&[&reach])?;
            let values = stack.at(batch.start, at.start);
            let by_row = Grid::warps(rows).by(batch.len(), 1);
            let by_column = Grid::blocks(cols.div_ceil(32)).by(batch.len(), 1);
            let kernels = [Kernels::nearest_in_rows, Kernels::nearest_in_columns];
            for (nearest, grid) in kernels.into_iter().zip([by_row, by_column]) {
                // SAFETY: the tile lies in the stack. Each line of the batch has a reach, and `most` places in `found`.
                unsafe {
                    nearest(
                        &self.kernels,
                        grid,
                        values,
                        pitch,
                        rows,
                        cols,
                        tile.upper,
                        most,
                        reach.address,
                        found.address,
                        total.address,
                    )
                }?;
            }
            let mut appended = [0];
            self.add_counts(&total, &mut appended)?;
            self.drain(&found, 0..16 * appended[0] as usize, &mut |piece| {
                for &[distance, whose] in piece.as_chunks().0.as_chunks().0 {
                    let whose = u64::from_le_bytes(whose);
                    let (heap, first) = owner(whose as u32 as usize);
                    let place = whose >> 32;
                    Near {
                        distance: f64::from_le_bytes(distance),
                        sample: first as u64 + place,
                    }
                    .offer(&mut heaps[heap..][..count]);
                }
                Ok(())
            })?;
        }
        Ok(())
    }
}
