//! Some rows of a stack as a factor of GEMMs. The columns are cut into chunks, and a *run* is one row of one chunk.

use std::ops::Range;

use repsim_core::Result;

use crate::launch::{Address, Grid};
use crate::memory::Buffer;
use crate::pending::PendingList;
use crate::spans::spans;
use crate::{Cuda, Stack};

/// How a GEMM reads the runs.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Access {
    /// The GEMM reads the stack itself.
    InPlace,
    /// The runs are copied and rounded first. cuBLAS then sees one shape and alignment wherever the columns start, so its
    /// results keep their bits.
    Packed,
    /// The runs are copied as for `Packed`, and each f32 is split into several f16 for the tensor cores.
    Split,
}

/// How a stack's columns are cut.
#[derive(Clone)]
pub(crate) struct Chunking {
    pub columns: Range<usize>,
    /// The number of columns in a chunk, which one GEMM adds. A multiple of 8.
    pub depth: usize,
    /// The most chunks that are taken at a time.
    pub chunks_per_batch: usize,
    pub access: Access,
}

impl Chunking {
    /// The columns of each batch of chunks.
    pub fn batches(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let Range { start, end } = self.columns;
        // A copy pads a short last chunk with zeros. In place, that chunk needs a GEMM of its own.
        let tail_len = if self.access == Access::InPlace {
            (end - start) % self.depth
        } else {
            0
        };
        let tail_start = end - tail_len;
        spans(start..tail_start, self.chunks_per_batch * self.depth).chain(spans(tail_start..end, self.depth))
    }

    pub fn chunks_in(&self, columns: &Range<usize>) -> usize {
        columns.len().div_ceil(self.depth)
    }
}

/// Where the runs of one batch lie. Lengths are in values, and a split value counts as one.
#[derive(Clone, Copy)]
pub(crate) struct Runs {
    first: Address,
    value_bytes: usize,
    pub depth: usize,
    /// From a row's run to the next row's.
    pub row_pitch: usize,
    /// From a row's run to its run in the next chunk.
    pub chunk_stride: usize,
}

impl Runs {
    pub fn at(&self, chunk: usize, row: usize) -> Address {
        self.first + ((chunk * self.chunk_stride + row * self.row_pitch) * self.value_bytes) as u64
    }
}

/// One sum for each row, added up from its runs.
pub(crate) struct RowSums {
    rows: usize,
    /// Scratch for the sums of one batch's runs: chunks × rows.
    of_runs: Buffer,
    /// The running sum of each row.
    of_rows: Buffer,
}

impl RowSums {
    pub fn new(cuda: &Cuda, rows: usize, chunking: &Chunking) -> Result<Self> {
        let bytes = rows * size_of::<f64>();
        Ok(Self {
            rows,
            of_runs: cuda.allocate(chunking.chunks_per_batch * bytes)?,
            of_rows: cuda.zeros(bytes)?,
        })
    }

    /// Where a kernel is to write the runs' sums, or 0 if they are not wanted.
    fn address(sums: Option<&Self>) -> Address {
        sums.map_or(0, |sums| sums.of_runs.address)
    }

    /// Adds each run's sum to its row's sum.
    ///
    /// # Safety
    /// A kernel must have written the sums of this many chunks.
    unsafe fn add_runs(&self, cuda: &Cuda, chunks: usize) -> Result<()> {
        let grid = Grid::warps(self.rows);
        // SAFETY: the caller vouches for the parts, and there is a sum for each row.
        unsafe {
            cuda.kernels.fold(
                grid,
                self.of_runs.address,
                chunks,
                self.rows,
                self.of_rows.address,
            )
        }
    }

    pub fn append_to(self, cuda: &Cuda, list: &mut PendingList) -> Result<()> {
        list.push(cuda, self.of_rows, self.rows)
    }
}

/// Some rows of a stack, with room for a copy of one batch of their runs if the access needs one.
pub(crate) struct Factor<'a> {
    cuda: &'a Cuda,
    stack: &'a Stack,
    pub rows: Range<usize>,
    chunking: &'a Chunking,
    packed: Option<Buffer>,
    /// Split runs are scaled. A run's *gain* is the factor that undoes its scale.
    gains: Option<Buffer>,
}

impl<'a> Factor<'a> {
    /// Fails unless the rows and the chunking's columns lie in the stack.
    pub fn new(cuda: &'a Cuda, stack: &'a Stack, rows: Range<usize>, chunking: &'a Chunking) -> Result<Self> {
        stack.check(cuda, rows.end, chunking.columns.end)?;
        let runs = chunking.chunks_per_batch * rows.len();
        let is_split = chunking.access == Access::Split;
        let packed_bytes = runs * chunking.depth * cuda.operand_bytes(is_split);
        let packed = if chunking.access == Access::InPlace {
            None
        } else {
            Some(cuda.allocate(packed_bytes)?)
        };
        let gains = if is_split {
            Some(cuda.allocate(runs * size_of::<f64>())?)
        } else {
            None
        };
        Ok(Self {
            cuda,
            stack,
            rows,
            chunking,
            packed,
            gains,
        })
    }

    /// The address of a row's gain in the first chunk, or 0 if the runs are not split. `row` counts from `rows.start`.
    pub fn gain_address(&self, row: usize) -> Address {
        self.gains
            .as_ref()
            .map_or(0, |gains| gains.at(row * size_of::<f64>()))
    }

    /// Makes the runs of `columns` ready for a GEMM, and adds each run's values to its row's sum in `totals`.
    ///
    /// # Safety
    /// `columns` must be one of the chunking's batches, and `totals` must have been made for it and these rows.
    pub unsafe fn load(&self, columns: &Range<usize>, totals: Option<&RowSums>) -> Result<Runs> {
        let depth = self.chunking.depth;
        let is_split = self.chunking.access == Access::Split;
        let value_bytes = self.cuda.operand_bytes(is_split);
        if let Some(packed) = &self.packed {
            // SAFETY: the caller vouches for the arguments.
            unsafe { self.pack(columns, packed, totals) }?;
            let chunk_stride = self.rows.len() * depth;
            return Ok(Runs {
                first: packed.address,
                value_bytes,
                depth,
                row_pitch: depth,
                chunk_stride,
            });
        }
        if totals.is_some() {
            // SAFETY: as above.
            unsafe { self.sum(columns, totals, None) }?;
        }
        Ok(Runs {
            first: self.stack.at(self.rows.start, columns.start),
            value_bytes,
            depth: depth.min(columns.len()),
            row_pitch: self.stack.pitch,
            chunk_stride: depth,
        })
    }

    /// Copies the runs of `columns` into `packed`, split if the access says so, and adds their values to `totals`.
    ///
    /// # Safety
    /// As for [`Self::load`].
    unsafe fn pack(&self, columns: &Range<usize>, packed: &Buffer, totals: Option<&RowSums>) -> Result<()> {
        let Self {
            cuda,
            stack,
            chunking,
            ..
        } = self;
        let rows = self.rows.len();
        let chunks = chunking.chunks_in(columns);
        let grid = Grid::warps(chunks * rows);
        let from = stack.at(self.rows.start, 0);
        let sums = RowSums::address(totals);
        // SAFETY: the runs lie in the stack, and each buffer was sized for a batch.
        unsafe {
            match &self.gains {
                Some(gains) => cuda.kernels.pack_split(
                    grid,
                    from,
                    stack.pitch,
                    columns.start,
                    columns.len(),
                    rows,
                    chunks,
                    chunking.depth,
                    packed.address,
                    gains.address,
                    sums,
                ),
                None => cuda.kernels.pack(
                    grid,
                    from,
                    stack.is_narrow(),
                    stack.pitch,
                    columns.start,
                    columns.len(),
                    rows,
                    chunks,
                    chunking.depth,
                    packed.address,
                    sums,
                ),
            }?;
            if let Some(totals) = totals {
                totals.add_runs(cuda, chunks)?;
            }
        }
        Ok(())
    }

    /// Adds the values of `columns` to `totals`, and their squares to `squares`.
    ///
    /// # Safety
    /// As for [`Self::load`].
    pub unsafe fn sum(
        &self,
        columns: &Range<usize>,
        totals: Option<&RowSums>,
        squares: Option<&RowSums>,
    ) -> Result<()> {
        let Self {
            cuda,
            stack,
            chunking,
            ..
        } = self;
        let rows = self.rows.len();
        let chunks = chunking.chunks_in(columns);
        // SAFETY: the runs lie in the stack, and the sums were sized for a batch.
        unsafe {
            cuda.kernels.sum_runs(
                Grid::warps(chunks * rows),
                stack.at(self.rows.start, 0),
                stack.is_narrow(),
                stack.pitch,
                columns.start,
                columns.len(),
                rows,
                chunks,
                chunking.depth,
                RowSums::address(totals),
                RowSums::address(squares),
            )?;
            for sums in [totals, squares].into_iter().flatten() {
                sums.add_runs(cuda, chunks)?;
            }
        }
        Ok(())
    }
}
