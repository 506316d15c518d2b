//! Stacks, and the plain copies into and out of them.
//!
//! A stack holds values of the *wide* type, in which products are summed, or of the *narrow* type, to which their
//! operands are rounded.

use std::ops::Range;

use cudarc::driver::CudaEvent;
use rayon::prelude::*;
use repsim_core::backend::Purpose;
use repsim_core::{Result, Tile};

use crate::Cuda;
use crate::error::require;
use crate::launch::{Address, Grid};
use crate::memory::Buffer;
use crate::spans::{padded, spans};

/// A row-major matrix on the GPU, with one row per layer.
pub struct Stack {
    pub(crate) buffer: Buffer,
    pub(crate) rows: usize,
    /// The values in a row, without its padding.
    len: usize,
    /// The values between the starts of rows.
    pub(crate) pitch: usize,
    pub(crate) purpose: Purpose,
    value_bytes: usize,
    /// An event that marks the end of the last fill, so that a download need not wait for later kernels. Only a stack for
    /// [`Purpose::Output`] has one, and any other change to the stack removes it.
    pub(crate) filled: Option<CudaEvent>,
}

impl Stack {
    pub(crate) fn new(cuda: &Cuda, rows: usize, len: usize, purpose: Purpose) -> Result<Self> {
        let dtype = if purpose == Purpose::Products {
            cuda.narrow()
        } else {
            cuda.wide()
        };
        let value_bytes = dtype.bytes();
        let pitch = padded(len);
        let buffer = cuda.allocate(rows.saturating_mul(pitch).saturating_mul(value_bytes))?;
        Ok(Self {
            buffer,
            rows,
            len,
            pitch,
            purpose,
            value_bytes,
            filled: None,
        })
    }

    /// Downcasts a stack that is about to be changed, and removes its `filled` event, which would then be out of date.
    pub(crate) fn downcast_for_change(stack: &mut repsim_core::backend::Stack) -> Result<&mut Self> {
        let stack: &mut Self = stack.downcast_mut()?;
        stack.filled = None;
        Ok(stack)
    }

    /// Whether the stack holds narrow values rather than wide ones.
    pub(crate) fn is_narrow(&self) -> bool {
        self.purpose == Purpose::Products
    }

    /// The bytes before an entry.
    fn offset(&self, row: usize, column: usize) -> usize {
        (row * self.pitch + column) * self.value_bytes
    }

    pub(crate) fn at(&self, row: usize, column: usize) -> Address {
        self.buffer.at(self.offset(row, column))
    }

    /// Checks that the stack is `cuda`'s, and has at least that many rows and columns. A caller that takes all the
    /// stack's rows passes 0 for `rows`.
    pub(crate) fn check(&self, cuda: &Cuda, rows: usize, columns: usize) -> Result<()> {
        require(self.buffer.is_from(&cuda.allocator), "a stack of its own")?;
        require(
            rows <= self.rows && columns <= self.len,
            "rows and columns that lie within the stack",
        )
    }

    /// As [`Self::check`], and checks that the stack holds wide values.
    pub(crate) fn check_wide(&self, cuda: &Cuda, rows: usize, columns: usize) -> Result<()> {
        self.check(cuda, rows, columns)?;
        require(!self.is_narrow(), "a stack of wide values")
    }
}

/// The grid of the kernel `copy_out`.
fn copy_grid(rows: usize, cols: usize) -> Grid {
    /// The values that one warp copies, as in `copy.cu`.
    const COPY_SPAN: usize = 512;
    Grid::warps(rows * cols.div_ceil(COPY_SPAN))
}

impl Cuda {
    pub(crate) fn download_row(
        &self,
        stack: &Stack,
        row: usize,
        columns: Range<usize>,
        sink: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        stack.check(self, row + 1, columns.end)?;
        let wide_bytes = self.wide().bytes();
        if stack.value_bytes == wide_bytes {
            let bytes = stack.offset(row, columns.start)..stack.offset(row, columns.end);
            return match &stack.filled {
                Some(filled) => self.download_bytes_after(filled, &stack.buffer, bytes, sink),
                None => self.download_bytes(&stack.buffer, bytes, sink),
            };
        }

        // Narrow values are widened on the device first.
        for span in spans(columns, self.count_per_batch(wide_bytes)) {
            let from = stack.at(row, span.start);
            let len = span.len();
            let widened = self.allocate(len * wide_bytes)?;
            // The kernel writes a matrix, which here has one row.
            let cols = len;
            let pitch = len;
            // SAFETY: the span lies in the stack, and `widened` has room for as many wide values.
            unsafe {
                self.kernels.copy_out(
                    copy_grid(1, len),
                    from,
                    stack.is_narrow(),
                    len,
                    cols,
                    pitch,
                    widened.address,
                )
            }?;
            self.download_bytes(&widened, 0..len * wide_bytes, sink)?;
        }
        Ok(())
    }

    pub(crate) fn upload_rows(
        &self,
        stack: &Stack,
        rows: Range<usize>,
        columns: Range<usize>,
        source: &(dyn Fn(usize, &mut [u8]) -> Result<()> + Sync),
    ) -> Result<()> {
        stack.check_wide(self, rows.end, columns.end)?;
        let row_bytes = columns.len() * stack.value_bytes;
        // Rows share a copy only if nothing but padding lies between them.
        let are_whole_rows = columns.len() == stack.len;
        let pitch_bytes = if are_whole_rows {
            stack.pitch * stack.value_bytes
        } else {
            row_bytes
        };
        let rows_per_copy = if are_whole_rows {
            (self.bytes_per_copy / pitch_bytes).max(1)
        } else {
            1
        };

        for copied_rows in spans(rows, rows_per_copy) {
            let offset = stack.offset(copied_rows.start, columns.start);
            self.upload_bytes(&stack.buffer, offset, copied_rows.len() * pitch_bytes, |bytes| {
                bytes
                    .par_chunks_mut(pitch_bytes)
                    .zip(copied_rows)
                    .try_for_each(|(out, row)| source(row, &mut out[..row_bytes]))
            })?;
        }
        Ok(())
    }

    /// Copies the full `tile` that starts row `row` of `stack` into a row-major matrix of wide values, on the
    /// stream and without waiting. `destination` is the matrix's entry (0, 0), and the tile's pair (i, j)
    /// goes to entry (i, j).
    ///
    /// # Safety
    /// Those entries must lie in this GPU's memory, aligned. Until the stream has passed the copy they must
    /// stay allocated, and no other stream may use them.
    pub unsafe fn copy_out(
        &self,
        stack: &repsim_core::backend::Stack,
        row: usize,
        tile: &Tile,
        destination: u64,
        row_stride_in_values: usize,
    ) -> Result<()> {
        let stack = stack.downcast::<Stack>()?;
        let len = tile.len();
        let stride = row_stride_in_values;
        stack.check(self, row + 1, len)?;
        require(
            !tile.upper && tile.cols.len() <= stride,
            "a full tile that is no wider than the matrix",
        )?;

        let corner =
            destination + ((tile.rows.start * stride + tile.cols.start) * self.wide().bytes()) as u64;
        let from = stack.at(row, 0);
        let cols = tile.cols.len();
        // SAFETY: the tile lies in the stack, and the caller vouches for the matrix.
        unsafe {
            self.kernels.copy_out(
                copy_grid(tile.rows.len(), cols),
                from,
                stack.is_narrow(),
                len,
                cols,
                stride,
                corner,
            )
        }
    }
}
