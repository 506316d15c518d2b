//! Ranks, by a radix sort of a copy of each row's keys with their places.

use repsim_core::Result;
use repsim_core::backend::Spread;

use crate::backend::{require, spans};
use crate::launch::{Grid, MAX_BATCH};
use crate::{Cuda, Stack};

/// As in the kernels.
const DIGITS: usize = 256;
const SEGMENT_BYTES: usize = 16384;
const DIGITS_PER_SCAN: usize = 8;
const RANKS_PER_THREAD: usize = 4;

/// The part of a row that is scattered to at a time, so that it stays in the L2 cache.
const WINDOW_BYTES: usize = 18 << 20;
/// Each window reads the whole row, so a row that needs more is scattered in one go.
const MOST_WINDOWS: usize = 4;

impl Cuda {
    pub(crate) fn rank_rows(&self, stack: &Stack, len: usize, below: u64, total: u64) -> Result<Vec<Spread>> {
        stack.check_wide(self, 0, len)?;
        require(len < 1 << 31, "fewer than 2^31 values to rank")?;
        let key_bytes = self.wide().bytes();
        let segments = len.div_ceil(SEGMENT_BYTES / key_bytes);
        let row_bytes = len * key_bytes;
        let count_bytes = 4 * DIGITS * segments;
        let most = self
            .batch_of(row_bytes + 2 * len + count_bytes)
            .min(MAX_BATCH)
            .min(stack.rows);
        let sorted = [self.allocate(most * row_bytes)?, self.allocate(most * row_bytes)?];
        let places = [self.allocate(most * 4 * len)?, self.allocate(most * 4 * len)?];
        let tables = [
            self.allocate(most * count_bytes)?,
            self.allocate(most * 4 * DIGITS)?,
        ];
        let [counts, totals] = tables.each_ref().map(|table| table.address);
        let spreads = self.allocate(24 * stack.rows)?;
        let windows = Some(row_bytes.div_ceil(WINDOW_BYTES.min(self.budget.batch)))
            .filter(|&count| count <= MOST_WINDOWS)
            .unwrap_or(1);

        for batch in spans(0..stack.rows, most) {
            let values = stack.at(batch.start, 0);
            let rows = batch.len();
            let mut keys = values;
            let mut pitch = stack.pitch;
            let mut from = 0;
            for pass in 0..key_bytes {
                let shift = 8 * pass as u32;
                let to = sorted[pass % 2].address;
                let moved = places[pass % 2].address;
                // SAFETY: keys and places each move between two buffers of `rows` × `len`, and the tables were sized
                // for as many rows and segments.
                unsafe {
                    let grid = Grid::blocks(segments).by(rows, 1);
                    self.kernels.sort_count(grid, keys, pitch, len, shift, counts)?;
                    self.kernels.sort_scan(
                        Grid::blocks(DIGITS / DIGITS_PER_SCAN).by(rows, 1),
                        counts,
                        segments,
                        totals,
                    )?;
                    self.kernels
                        .sort_scatter(grid, keys, pitch, len, shift, counts, totals, to, from, moved)?;
                }
                (keys, pitch, from) = (to, len, moved);
            }
            let grid = Grid::threads(len.div_ceil(RANKS_PER_THREAD)).by(windows, rows);
            let spreads = spreads.at(24 * batch.start);
            // SAFETY: `keys` holds the batch's rows, sorted, `from` their places, and `spreads` three values for each.
            unsafe {
                self.kernels.rank_values(
                    grid,
                    values,
                    stack.pitch,
                    len,
                    keys,
                    from,
                    below,
                    total,
                    spreads,
                    len.div_ceil(windows),
                )
            }?;
        }
        let spreads = self.receive(&spreads, 3 * stack.rows)?;
        let spread = |&[lowest, highest, zeros]: &[f64; 3]| Spread {
            lowest,
            highest,
            zeros: zeros as u64,
        };
        Ok(spreads.as_chunks().0.iter().map(spread).collect())
    }
}
