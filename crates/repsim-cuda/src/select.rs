//! Finds values by their order without a sort: a median's digits, and nearest neighbours.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use repsim_core::backend::{DIGIT_BITS, Near, StackedTile};
use repsim_core::{Result, Tile};

use crate::error::require;
use crate::launch::{Grid, Kernels, MAX_BATCH_LEN};
use crate::spans::spans;
use crate::{Cuda, Stack};

/// The values that one block of `count_digits` counts: `COUNTED_KEYS` in the kernels.
const VALUES_PER_BLOCK: usize = 65536;
/// The columns that one block of `nearest_in_columns` searches.
const COLUMNS_PER_BLOCK: usize = 32;

/// A neighbour that the device has found: `Near` in `select.cu`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Candidate {
    distance: f64,
    /// One of the launch's [`Lines`].
    line: u32,
    /// The neighbour's index along that line.
    index: u32,
}

/// The lines that one launch searches for neighbours. A *line* is a row or a column of the tile, and so holds one
/// sample's distances. Each row of the stack holds one layer's tile. The lines are numbered layer by layer: first the
/// tile's rows, and then its columns.
struct Lines<'a> {
    tile: &'a Tile,
    stack_rows: Range<usize>,
    /// The number of neighbours in one sample's heap.
    heap_len: usize,
    /// The number of neighbours in all the heaps of one row of the stack.
    heaps_pitch: usize,
}

/// What the host needs to know of a line.
struct Line {
    /// Where its sample's heap starts. The heap's farthest neighbour lies there.
    heap_start: usize,
    /// The neighbour that the line's first distance leads to. The others are the samples that follow it.
    first_neighbour: usize,
}

impl Lines<'_> {
    fn per_stack_row(&self) -> usize {
        self.tile.rows.len() + self.tile.cols.len()
    }

    fn count(&self) -> usize {
        self.stack_rows.len() * self.per_stack_row()
    }

    fn get(&self, line: usize) -> Line {
        let Tile { rows, cols, .. } = self.tile;
        let stack_row = self.stack_rows.start + line / self.per_stack_row();
        let heap_start = |sample: usize| stack_row * self.heaps_pitch + sample * self.heap_len;

        let in_tile = line % self.per_stack_row();
        if in_tile < rows.len() {
            Line {
                heap_start: heap_start(rows.start + in_tile),
                first_neighbour: cols.start,
            }
        } else {
            Line {
                heap_start: heap_start(cols.start + in_tile - rows.len()),
                first_neighbour: rows.start,
            }
        }
    }
}

impl Cuda {
    /// One pass of a radix selection. A value's *digit* is its [`DIGIT_BITS`] bits from bit `shift` up. Each value whose
    /// bits above the digit equal `leading_bits` adds 1 to `counts[digit]`.
    pub(crate) fn count_row_digits(
        &self,
        stack: &Stack,
        row: usize,
        columns: Range<usize>,
        leading_bits: u64,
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

        let histogram = self.zeros(size_of_val(counts))?;
        let values = stack.at(row, columns.start);
        let grid = Grid::blocks(columns.len().div_ceil(VALUES_PER_BLOCK));
        // SAFETY: the columns lie in the stack, and `histogram` has a count for each digit.
        unsafe {
            self.kernels.count_digits(
                grid,
                values,
                columns.len(),
                leading_bits,
                shift,
                histogram.address,
            )
        }?;
        self.receive_and_add_counts(&histogram, counts)
    }

    /// Updates each sample's max-heap of its `heap_len` nearest neighbours. The device picks the tile's candidates that
    /// could enter a heap, and the host offers them to that heap.
    pub(crate) fn offer_nearest(
        &self,
        stacked: &StackedTile<Stack>,
        heap_len: usize,
        heaps: &mut [Near],
    ) -> Result<()> {
        let stack = stacked.stack;
        let tile = stacked.tile;
        let heaps_pitch = heaps.len() / stack.rows;
        stack.check_wide(self, 0, stacked.columns().end)?;
        require(
            tile.rows.end.max(tile.cols.end) * heap_len <= heaps_pitch,
            "a heap per sample",
        )?;

        let longest_line = tile.rows.len().max(tile.cols.len());
        let candidates_per_line = heap_len.min(longest_line);
        let candidates_per_stack_row = (tile.rows.len() + tile.cols.len()) * candidates_per_line;
        let batch_len = self
            .count_per_batch(candidates_per_stack_row * size_of::<Candidate>())
            .min(MAX_BATCH_LEN);
        for stack_rows in spans(0..stack.rows, batch_len) {
            let lines = Lines {
                tile,
                stack_rows,
                heap_len,
                heaps_pitch,
            };
            self.search_lines(stacked, &lines, candidates_per_line, heaps)?;
        }
        Ok(())
    }

    /// Finds up to `candidates_per_line` neighbours in each line, and offers them to the heaps.
    fn search_lines(
        &self,
        stacked: &StackedTile<Stack>,
        lines: &Lines,
        candidates_per_line: usize,
        heaps: &mut [Near],
    ) -> Result<()> {
        let &StackedTile { stack, start, tile } = stacked;
        // A line's *reach* is the distance of the farthest neighbour in its heap. No farther candidate could enter.
        let reaches =
            Vec::from_iter((0..lines.count()).map(|line| heaps[lines.get(line).heap_start].distance));
        let candidates = self.allocate(lines.count() * candidates_per_line * size_of::<Candidate>())?;
        // The kernels append to `candidates`, and count here how many there are.
        let counter = self.zeros(size_of::<u64>())?;
        let reaches = self.send(&[&reaches])?;

        let batch_len = lines.stack_rows.len();
        let row_grid = Grid::warps(tile.rows.len()).by(batch_len, 1);
        let column_grid = Grid::blocks(tile.cols.len().div_ceil(COLUMNS_PER_BLOCK)).by(batch_len, 1);
        let searches = [Kernels::nearest_in_rows, Kernels::nearest_in_columns];
        for (search, grid) in searches.into_iter().zip([row_grid, column_grid]) {
            // SAFETY: the tile lies in the stack. Each line has a reach, and room for its candidates.
            unsafe {
                search(
                    &self.kernels,
                    grid,
                    stack.at(lines.stack_rows.start, start),
                    stack.pitch,
                    tile.rows.len(),
                    tile.cols.len(),
                    tile.upper,
                    candidates_per_line,
                    reaches.address,
                    candidates.address,
                    counter.address,
                )
            }?;
        }

        let mut candidate_count = 0;
        self.receive_and_add_counts(&counter, std::slice::from_mut(&mut candidate_count))?;
        let candidate_bytes = candidate_count as usize * size_of::<Candidate>();
        self.download_bytes(&candidates, 0..candidate_bytes, &mut |piece| {
            for bytes in piece.chunks_exact(size_of::<Candidate>()) {
                let candidate: Candidate = bytemuck::pod_read_unaligned(bytes);
                let line = lines.get(candidate.line as usize);
                let neighbour = Near {
                    distance: candidate.distance,
                    sample: line.first_neighbour as u64 + u64::from(candidate.index),
                };
                neighbour.offer(&mut heaps[line.heap_start..][..lines.heap_len]);
            }
            Ok(())
        })
    }
}
