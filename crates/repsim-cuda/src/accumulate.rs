//! The products of a stack's rows with each other: a GEMM for each chunk of columns, added in f64.
//!
//! The rows are taken one [`Band`] at a time. All rows against each other give a *triangle* of products, and one set of
//! rows against another gives a *rectangle*. A row's *total* is the sum of its values, and a *run* is one row of one
//! chunk. A *split* value is an f32 stored as several f16, for the tensor cores.

use std::ops::Range;

use repsim_core::{Precision, Result, Slots};

use crate::band::{Band, GemmGroup, Offset};
use crate::error::require;
use crate::gemm::{
    Batch, Gemm, GemmAddresses, HALVES_PER_SPLIT_VALUE, Shape, Strided, StridedBatch, TERMS_PER_SPLIT_PRODUCT,
};
use crate::launch::{Grid, MAX_BATCH_LEN};
use crate::memory::Buffer;
use crate::pending::PendingSums;
use crate::runs::{Access, Chunking, Factor, RowSums, Runs};
use crate::spans::{padded, spans};
use crate::{Cuda, Stack};

/// The most rows in a band.
const MAX_BAND_HEIGHT: usize = 1024;
/// The most split values that one GEMM adds. Tensor cores truncate, so a sum of this many is about 3e-6 too small.
const SPLIT_CHUNK_LEN: usize = 512;
/// The most f16 values that one GEMM of a triangle adds: as many terms as a split chunk has. The norms come from the
/// same GEMM, so most of the tensor cores' bias cancels in a score.
const F16_CHUNK_LEN: usize = TERMS_PER_SPLIT_PRODUCT * SPLIT_CHUNK_LEN;
/// About as many threads as keep a large GPU busy.
const BUSY_THREADS: usize = 1 << 17;

/// The two factors of one batch of chunks, ready to be multiplied.
struct Operands {
    chunks: usize,
    left: Runs,
    /// The index in `left` of the band's first left row.
    first_row: usize,
    right: Runs,
    is_split: bool,
}

impl Cuda {
    /// The dot product over `columns` of each pair of rows that `slots` lists, and each row's total if that is wanted.
    pub(crate) fn multiply_rows(
        &self,
        stack: &Stack,
        columns: Range<usize>,
        slots: Slots,
        wants_totals: bool,
    ) -> Result<PendingSums> {
        require(slots.layers() == stack.rows, "slots for all of a stack's rows")?;
        let [all_left_rows, all_right_rows] = slots.sides();
        let is_triangle = !matches!(slots, Slots::Against { .. });
        let chunking = self.chunking(stack, columns, is_triangle);

        let mut sums = PendingSums::default();
        // A rectangle has no diagonal, so the rows' squared norms take a pass of their own.
        if !is_triangle {
            for rows in spans(0..stack.rows, MAX_BAND_HEIGHT) {
                self.append_squared_norms(stack, rows, &chunking, wants_totals, &mut sums)?;
            }
        }
        if all_right_rows.is_empty() {
            return Ok(sums);
        }

        // Each row of a band needs memory for one chunk's products and for their running sums.
        let row_bytes = all_right_rows.len() * 2 * size_of::<f64>();
        // A power of two keeps the offsets of a band's rectangles aligned.
        let band_height = 1 << self.count_per_batch(row_bytes).min(MAX_BAND_HEIGHT).ilog2();
        for left_rows in spans(all_left_rows, band_height) {
            // Only the last band of a triangle reads every row, so that band finds the totals.
            let band_finds_totals = wants_totals && is_triangle && left_rows.end == stack.rows;
            let right_rows = if is_triangle {
                0..left_rows.end
            } else {
                all_right_rows.clone()
            };
            let band = Band {
                left_rows,
                right_rows,
                is_triangle,
            };
            self.multiply_band(stack, &band, &chunking, band_finds_totals, &mut sums)?;
        }
        Ok(sums)
    }

    /// Chooses how GEMMs read the stack, and how many columns a chunk has. The result's `chunks_per_batch` is an upper
    /// limit, which each band lowers to what fits its memory.
    fn chunking(&self, stack: &Stack, columns: Range<usize>, is_triangle: bool) -> Chunking {
        // Tensor cores truncate their sums, which biases them towards 0. A score divides products by norms, so that
        // bias cancels if one GEMM gives both, as in a triangle. A rectangle's norms come from another kernel,
        // so it cannot tolerate the bias. Nor can a stack of wide (unrounded) values: it holds ranks or shuffles,
        // and ties between shuffles rely on plain f32's rounding.
        let tolerates_bias = stack.is_narrow() && is_triangle;
        let is_aligned = columns.start == padded(columns.start);
        // Releases of cuBLAS have overflowed on a matrix that spans more values than an `int` can count.
        let fits_an_int = i32::try_from(stack.rows * stack.pitch).is_ok();
        let access = if tolerates_bias && self.prefers_split() {
            Access::Split
        } else if stack.is_narrow() && is_aligned && fits_an_int {
            Access::InPlace
        } else {
            Access::Packed
        };

        let max_depth = match access {
            Access::Split => SPLIT_CHUNK_LEN,
            _ if tolerates_bias && self.precision == Precision::F16 => F16_CHUNK_LEN,
            _ => self.sample_chunk_len(),
        };
        let fitting_depth = self.count_per_batch(stack.rows * self.operand_bytes(access == Access::Split));
        let depth = padded(columns.len().min(max_depth).min(fitting_depth));
        Chunking {
            chunks_per_batch: columns.len().div_ceil(depth).min(MAX_BATCH_LEN),
            columns,
            depth,
            access,
        }
    }

    /// Appends each row's product with itself to `out`, and its total if that is wanted.
    fn append_squared_norms(
        &self,
        stack: &Stack,
        rows: Range<usize>,
        chunking: &Chunking,
        wants_totals: bool,
        out: &mut PendingSums,
    ) -> Result<()> {
        // In each chunk, a row has a sum of squares and a total.
        let chunk_bytes = 2 * rows.len() * size_of::<f64>();
        let chunks_per_batch = chunking.chunks_per_batch.min(self.count_per_batch(chunk_bytes));
        // No GEMM reads these runs, so they need no copy.
        let chunking = &Chunking {
            chunks_per_batch,
            access: Access::InPlace,
            ..chunking.clone()
        };
        let squares = RowSums::new(self, rows.len(), chunking)?;
        let totals = if wants_totals {
            Some(RowSums::new(self, rows.len(), chunking)?)
        } else {
            None
        };
        let factor = Factor::new(self, stack, rows, chunking)?;

        for columns in chunking.batches() {
            // SAFETY: the sums were made for these rows and this chunking.
            unsafe { factor.sum(&columns, totals.as_ref(), Some(&squares)) }?;
        }

        squares.append_to(self, &mut out.products)?;
        if let Some(totals) = totals {
            totals.append_to(self, &mut out.totals)?;
        }
        Ok(())
    }

    /// How many chunks of a band fit in the memory of one batch.
    fn fitting_chunks(&self, band: &Band, chunking: &Chunking) -> usize {
        // The left rows of a triangle are among its right ones.
        let separate_left_rows = if band.is_triangle { 0 } else { band.left_rows.len() };
        let rows_read = band.right_rows.len() + separate_left_rows;
        let packed_bytes = match chunking.access {
            Access::InPlace => 0,
            access => rows_read * chunking.depth * self.operand_bytes(access == Access::Split),
        };
        let product_bytes = band.values_per_chunk() * self.wide().bytes();
        chunking
            .chunks_per_batch
            .min(self.count_per_batch(packed_bytes + product_bytes))
    }

    /// Appends the band's products to `out`. The totals, if wanted, are those of the band's right rows.
    fn multiply_band(
        &self,
        stack: &Stack,
        band: &Band,
        chunking: &Chunking,
        wants_totals: bool,
        out: &mut PendingSums,
    ) -> Result<()> {
        let chunking = &Chunking {
            chunks_per_batch: self.fitting_chunks(band, chunking),
            ..chunking.clone()
        };
        let right = Factor::new(self, stack, band.right_rows.clone(), chunking)?;
        // The left rows of a triangle are among its right ones, so one factor serves both sides.
        let separate_left = if band.is_triangle {
            None
        } else {
            Some(Factor::new(self, stack, band.left_rows.clone(), chunking)?)
        };
        let left = separate_left.as_ref().unwrap_or(&right);
        let first_row = band.left_rows.start - left.rows.start;
        let totals = if wants_totals {
            Some(RowSums::new(self, right.rows.len(), chunking)?)
        } else {
            None
        };
        let products =
            self.allocate(chunking.chunks_per_batch * band.values_per_chunk() * self.wide().bytes())?;
        let partial_sums = PartialSums::new(self, band, chunking)?;
        let groups = band.gemm_groups();

        for columns in chunking.batches() {
            let chunks = chunking.chunks_in(&columns);
            // SAFETY: the columns are a batch of the chunking, for which the factors and every buffer were sized.
            unsafe {
                let right_runs = right.load(&columns, totals.as_ref())?;
                let left_runs = match &separate_left {
                    Some(left) => left.load(&columns, None)?,
                    None => right_runs,
                };
                let is_split = chunking.access == Access::Split;
                let operands = Operands {
                    chunks,
                    left: left_runs,
                    first_row,
                    right: right_runs,
                    is_split,
                };
                for group in &groups {
                    self.multiply_group(band, group, &operands, &products)?;
                }
                partial_sums.add(&products, chunks, left, &right)?;
            }
        }

        out.products
            .push(self, partial_sums.finish()?, band.sum_count())?;
        if let Some(totals) = totals {
            totals.append_to(self, &mut out.totals)?;
        }
        Ok(())
    }

    /// Launches one batched GEMM, for every rectangle of `group` in every chunk.
    ///
    /// # Safety
    /// The operands must be live, and `products` must have room for the band's products of every chunk.
    unsafe fn multiply_group(
        &self,
        band: &Band,
        group: &GemmGroup,
        operands: &Operands,
        products: &Buffer,
    ) -> Result<()> {
        let &Operands {
            chunks,
            left,
            first_row,
            right,
            is_split,
        } = operands;
        let shape = Shape {
            rows: group.height,
            cols: group.width,
            depth: right.depth,
        };
        let gemm = self.gemm_of_rows(is_split, shape, right.row_pitch, band.pitch());
        let addresses = |chunk: usize, Offset { row, col }| {
            let b = right.at(chunk, col);
            let in_products = chunk * band.values_per_chunk() + row * band.pitch() + col;
            GemmAddresses {
                a: left.at(chunk, first_row + row),
                b: if is_split {
                    Gemm::start_of_split_b(b, right.depth)
                } else {
                    b
                },
                c: products.at(in_products * self.wide().bytes()),
            }
        };

        // With one rectangle, the chunks lie at equal distances, and no list has to be uploaded.
        if let [offset] = group.offsets[..] {
            let GemmAddresses { a, b, c } = addresses(0, offset);
            // Strides count f16 values, where `Runs` counts a split value as one.
            let stored_per_value = if is_split { HALVES_PER_SPLIT_VALUE } else { 1 };
            let batch = StridedBatch {
                count: chunks,
                a: Strided {
                    first: a,
                    stride: left.chunk_stride * stored_per_value,
                },
                b: Strided {
                    first: b,
                    stride: right.chunk_stride * stored_per_value,
                },
                c: Strided {
                    first: c,
                    stride: band.values_per_chunk(),
                },
            };
            // SAFETY: the caller vouches for the memory, and the rectangle lies in the band.
            return unsafe { self.gemm(gemm, Batch::Strided(batch)) };
        }

        let mut list = Vec::new();
        for chunk in 0..chunks {
            for &offset in &group.offsets {
                list.push(addresses(chunk, offset));
            }
        }
        // SAFETY: as above, and the rectangles do not overlap.
        unsafe { self.gemm(gemm, Batch::Listed(&list)) }
    }

    /// Adds up the rows of `partial`, a matrix of `parts` × `len` partial sums, and gives the `len` sums.
    ///
    /// # Safety
    /// `partial` must hold `parts * len` values in f64.
    pub(crate) unsafe fn add_parts(&self, partial: &Buffer, parts: usize, len: usize) -> Result<Buffer> {
        let sums = self.zeros(len * size_of::<f64>())?;
        // SAFETY: the caller vouches for the parts, and the sums were sized just above.
        unsafe {
            self.kernels
                .fold(Grid::warps(len), partial.address, parts, len, sums.address)
        }?;
        Ok(sums)
    }
}

/// A band's running sums in f64. One thread updates each sum, so a small band would leave most of a GPU idle. Such a band
/// keeps several sets of sums, and chunk k is added to set k mod `sets`.
struct PartialSums<'a> {
    cuda: &'a Cuda,
    band: &'a Band,
    sets: usize,
    buffer: Buffer,
}

impl<'a> PartialSums<'a> {
    fn new(cuda: &'a Cuda, band: &'a Band, chunking: &Chunking) -> Result<Self> {
        const CHUNKS_PER_SET: usize = 8;
        let sets_to_fill_gpu = BUSY_THREADS / band.values_per_chunk();
        let max_sets = chunking.chunks_per_batch.div_ceil(CHUNKS_PER_SET);
        let sets = sets_to_fill_gpu.clamp(1, max_sets);
        Ok(Self {
            cuda,
            band,
            sets,
            buffer: cuda.zeros(sets * band.sum_count() * size_of::<f64>())?,
        })
    }

    /// # Safety
    /// `products` must hold the band's products of this many chunks, from these factors.
    unsafe fn add(&self, products: &Buffer, chunks: usize, left: &Factor, right: &Factor) -> Result<()> {
        let band = self.band;
        let grid = Grid::threads(band.values_per_chunk()).by(self.sets.min(chunks), 1);
        // The kernel takes a width of 0 to mean a packed lower triangle.
        let rectangle_width = if band.is_triangle {
            0
        } else {
            band.right_rows.len()
        };
        // SAFETY: the caller vouches for the products and their factors, and each set has the band's sums.
        unsafe {
            self.cuda.kernels.fold_products(
                grid,
                products.address,
                chunks,
                band.left_rows.len(),
                band.pitch(),
                band.left_rows.start,
                rectangle_width,
                self.buffer.address,
                band.sum_count(),
                left.gain_address(band.left_rows.start - left.rows.start),
                left.rows.len(),
                right.gain_address(0),
                right.rows.len(),
            )
        }
    }

    /// Adds up the sets.
    fn finish(self) -> Result<Buffer> {
        if self.sets == 1 {
            return Ok(self.buffer);
        }
        // SAFETY: each set has the band's sums.
        unsafe {
            self.cuda
                .add_parts(&self.buffer, self.sets, self.band.sum_count())
        }
    }
}
