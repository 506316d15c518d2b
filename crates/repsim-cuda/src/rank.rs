//! Ranks, by a radix sort of a copy of each row of a stack. No value is negative, so a value's bits serve as its *key*.
//! A key is sorted together with its index in the row, to which its rank is then scattered.

use std::ops::Range;

use repsim_core::Result;
use repsim_core::backend::Spread;

use crate::error::require;
use crate::launch::{Address, Grid, MAX_BATCH_LEN};
use crate::memory::Buffer;
use crate::spans::spans;
use crate::{Cuda, Stack};

/// The values that one digit, a byte of a key, can have: `DIGITS` in `rank.cu`.
const DIGITS: usize = 256;
/// The bytes of a *segment*: the keys that one block of threads sorts. `SEGMENT` in `rank.cu` is this size in keys.
const SEGMENT_BYTES: usize = 16384;
/// The digits that one block of `sort_scan` takes: `BLOCK_DIGITS` in `rank.cu`.
const DIGITS_PER_SCAN: usize = 8;
/// The ranks that one thread of `rank_values` writes: `RANKS_PER_THREAD` in `rank.cu`.
const RANKS_PER_THREAD: usize = 4;

/// A [`Spread`] on the device is this many f64: the lowest value, the highest, and the number of zeros.
const SPREAD_LEN: usize = 3;
const SPREAD_BYTES: usize = SPREAD_LEN * size_of::<f64>();

/// Ranks are scattered to one *window* of a row at a time. A window of this size stays in the L2 cache.
const WINDOW_BYTES: usize = 18 << 20;
/// The pass for each window reads the whole sorted row. So a row that would need more windows than this gets just one.
const MAX_WINDOWS: usize = 4;

/// The memory that sorts a batch of rows.
struct Sorter<'a> {
    cuda: &'a Cuda,
    /// The number of keys in a row.
    len: usize,
    segments: usize,
    /// The most rows in a batch.
    batch_len: usize,
    /// For each row, segment and digit, how many keys have that digit.
    counts: Buffer,
    /// For each row and digit, how many keys of the whole row have that digit.
    totals: Buffer,
    /// Each key's index in the unsorted row. The passes write to these two in turn.
    indices: [Buffer; 2],
    /// The keys themselves. The passes write to these two in turn.
    keys: [Buffer; 2],
}

/// A batch of rows before or after a pass of the sort.
struct SortedRows {
    keys: Address,
    /// The keys between the starts of rows.
    pitch: usize,
    /// Each key's index in the unsorted row. The address is null before the first pass, when no key has moved.
    indices: Address,
}

impl<'a> Sorter<'a> {
    fn new(cuda: &'a Cuda, stack_rows: usize, len: usize) -> Result<Self> {
        let segments = len.div_ceil(SEGMENT_BYTES / cuda.wide().bytes());

        // These sizes are for one row.
        let key_bytes = len * cuda.wide().bytes();
        let index_bytes = len * size_of::<u32>();
        let total_bytes = DIGITS * size_of::<u32>();
        let count_bytes = segments * total_bytes;
        // An operation may hold four batches' worth of memory (`BATCHES_PER_OPERATION`). So a row may count for as little
        // as a quarter of its buffers, which hold its keys and its indices twice.
        let counted_row_bytes = key_bytes + index_bytes / 2 + count_bytes;
        let batch_len = cuda
            .count_per_batch(counted_row_bytes)
            .min(MAX_BATCH_LEN)
            .min(stack_rows);

        let allocate = |row_bytes: usize| cuda.allocate(batch_len * row_bytes);
        Ok(Self {
            cuda,
            len,
            segments,
            batch_len,
            keys: [allocate(key_bytes)?, allocate(key_bytes)?],
            indices: [allocate(index_bytes)?, allocate(index_bytes)?],
            counts: allocate(count_bytes)?,
            totals: allocate(total_bytes)?,
        })
    }

    /// Sorts a copy of some rows of `stack`, in one pass for each byte of a key.
    ///
    /// # Safety
    /// There must be at most `batch_len` rows, and they must lie in the stack and hold `len` wide values.
    unsafe fn sort(&self, stack: &Stack, rows: &Range<usize>) -> Result<SortedRows> {
        let kernels = &self.cuda.kernels;
        let counts = self.counts.address;
        let totals = self.totals.address;
        let segment_grid = Grid::blocks(self.segments).by(rows.len(), 1);
        let scan_grid = Grid::blocks(DIGITS / DIGITS_PER_SCAN).by(rows.len(), 1);

        let mut input = SortedRows {
            keys: stack.at(rows.start, 0),
            pitch: stack.pitch,
            indices: 0,
        };
        for pass in 0..self.cuda.wide().bytes() {
            let shift = u8::BITS * pass as u32;
            let output = SortedRows {
                keys: self.keys[pass % 2].address,
                pitch: self.len,
                indices: self.indices[pass % 2].address,
            };
            // SAFETY: keys and indices each move between two buffers of `batch_len` × `len`, and the tables were sized
            // for as many rows and segments.
            unsafe {
                kernels.sort_count(segment_grid, input.keys, input.pitch, self.len, shift, counts)?;
                kernels.sort_scan(scan_grid, counts, self.segments, totals)?;
                kernels.sort_scatter(
                    segment_grid,
                    input.keys,
                    input.pitch,
                    self.len,
                    shift,
                    counts,
                    totals,
                    output.keys,
                    input.indices,
                    output.indices,
                )?;
            }
            input = output;
        }
        Ok(input)
    }
}

impl Cuda {
    /// Replaces the first `len` values of each row by their centred ranks. The row may be one part of a list of `total`
    /// values. Of that list's other values, `below` are less than all of the row's, and the rest are greater.
    pub(crate) fn rank_rows(&self, stack: &Stack, len: usize, below: u64, total: u64) -> Result<Vec<Spread>> {
        stack.check_wide(self, 0, len)?;
        require(len < 1 << 31, "fewer than 2^31 values to rank")?;
        let sorter = Sorter::new(self, stack.rows, len)?;
        let spreads = self.allocate(stack.rows * SPREAD_BYTES)?;
        let windows = self.scatter_windows(len);

        for batch in spans(0..stack.rows, sorter.batch_len) {
            // SAFETY: the batch has at most `batch_len` rows, and the stack was checked above.
            let sorted = unsafe { sorter.sort(stack, &batch) }?;
            // SAFETY: `sorted` holds the batch's rows, and `spreads` has room for each row's.
            unsafe {
                self.kernels.rank_values(
                    Grid::threads(len.div_ceil(RANKS_PER_THREAD)).by(windows, batch.len()),
                    stack.at(batch.start, 0),
                    stack.pitch,
                    len,
                    sorted.keys,
                    sorted.indices,
                    below,
                    total,
                    spreads.at(batch.start * SPREAD_BYTES),
                    len.div_ceil(windows),
                )
            }?;
        }

        let values = self.receive(&spreads, stack.rows * SPREAD_LEN)?;
        let (rows, _) = values.as_chunks::<SPREAD_LEN>();
        let decode = |&[lowest, highest, zeros]: &[f64; SPREAD_LEN]| Spread {
            lowest,
            highest,
            zeros: zeros as u64,
        };
        Ok(rows.iter().map(decode).collect())
    }

    /// The number of windows in which the ranks of a row of `len` values are scattered.
    fn scatter_windows(&self, len: usize) -> usize {
        let row_bytes = len * self.wide().bytes();
        let windows = row_bytes.div_ceil(WINDOW_BYTES.min(self.budget.batch_bytes));
        if windows <= MAX_WINDOWS { windows } else { 1 }
    }
}
