//! The products of a stack's rows with each other: a GEMM for each chunk of columns, added in f64.

use std::ops::Range;

use repsim_core::{Precision, Result, Slots};

use crate::backend::{padded, require, spans};
use crate::band::{Band, GemmGroup, Offset};
use crate::gemm::{Batch, Gemm};
use crate::launch::{Grid, MAX_BATCH};
use crate::memory::Buffer;
use crate::pending::PendingSums;
use crate::runs::{Access, Chunking, Factor, RowSums, Runs};
use crate::{Cuda, Stack};

/// The most rows in a band.
const MAX_BAND: usize = 1024;
/// The most split values that one GEMM adds. Tensor cores lose about 3e-6 of a sum of so many.
const SPLIT_CHUNK: usize = 512;
/// The most f16 values that one GEMM of a triangle adds: as many terms as a split chunk has. The norms come from the
/// same GEMM, so most of the tensor cores' bias cancels in a score.
const HALF_CHUNK: usize = 3 * SPLIT_CHUNK;
/// About as many threads as keep a large GPU busy.
const BUSY_THREADS: usize = 1 << 17;

/// The two factors of one batch of chunks, ready to be multiplied.
struct Operands {
    chunks: usize,
    left: Runs,
    /// The place of the band's first left row in `left`.
    first_row: usize,
    right: Runs,
    is_split: bool,
}

impl Cuda {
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
        if !is_triangle {
            for rows in spans(0..stack.rows, MAX_BAND) {
                self.square_rows(stack, rows, &chunking, wants_totals, &mut sums)?;
            }
        }
        if all_right_rows.is_empty() {
            return Ok(sums);
        }
        // A row of a band takes one chunk's products and their sums.
        let row_bytes = all_right_rows.len() * 2 * size_of::<f64>();
        // A power of two keeps the offsets of a band's rectangles aligned.
        let band_height = 1 << self.batch_of(row_bytes).min(MAX_BAND).ilog2();
        for left_rows in spans(all_left_rows, band_height) {
            // Only the last band of a triangle reads every row.
            let wants_totals = wants_totals && is_triangle && left_rows.end == stack.rows;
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
            self.multiply_band(stack, &band, &chunking, wants_totals, &mut sums)?;
        }
        Ok(sums)
    }

    /// Chooses the access and the depth of a chunk. `batch` is an upper limit, which each band lowers to what fits.
    fn chunking(&self, stack: &Stack, columns: Range<usize>, is_triangle: bool) -> Chunking {
        // Wide stacks hold ranks or shuffles. They stay in plain f32, on whose rounding the ties between shuffles rely.
        // Rectangles stay in plain f32 too: their norms come from `sum_runs`, and would not cancel the tensor cores' bias.
        let bias_cancels = stack.rounded() && is_triangle;
        let is_aligned = columns.start == padded(columns.start);
        // Releases of cuBLAS have overflowed on a matrix that spans more values than an `int` can count.
        let fits_an_int = i32::try_from(stack.rows * stack.pitch).is_ok();
        let access = if bias_cancels && self.splits() {
            Access::Split
        } else if stack.rounded() && is_aligned && fits_an_int {
            Access::InPlace
        } else {
            Access::Packed
        };
        let longest = match access {
            Access::Split => SPLIT_CHUNK,
            _ if bias_cancels && self.precision == Precision::F16 => HALF_CHUNK,
            _ => self.sample_chunk(),
        };
        let fitting = self.batch_of(stack.rows * self.operand_bytes(access == Access::Split));
        let depth = padded(columns.len().min(longest).min(fitting));
        Chunking {
            batch: columns.len().div_ceil(depth).min(MAX_BATCH),
            columns,
            depth,
            access,
        }
    }

    /// Each row with itself.
    fn square_rows(
        &self,
        stack: &Stack,
        rows: Range<usize>,
        chunking: &Chunking,
        wants_totals: bool,
        out: &mut PendingSums,
    ) -> Result<()> {
        let batch = chunking
            .batch
            .min(self.batch_of(2 * rows.len() * size_of::<f64>()));
        // No GEMM reads these runs, so they need no copy.
        let chunking = &Chunking {
            batch,
            access: Access::InPlace,
            ..chunking.clone()
        };
        let squares = RowSums::new(self, rows.len(), chunking)?;
        let totals = wants_totals
            .then(|| RowSums::new(self, rows.len(), chunking))
            .transpose()?;
        let factor = Factor::new(self, stack, rows, chunking)?;
        for columns in chunking.batches() {
            // SAFETY: the sums were made for these rows and this chunking.
            unsafe { factor.sum(&columns, totals.as_ref(), Some(&squares)) }?;
        }
        squares.append_to(self, &mut out.products)?;
        totals
            .into_iter()
            .try_for_each(|totals| totals.append_to(self, &mut out.totals))
    }

    /// How many chunks of a band fit in a batch.
    fn batch_for(&self, band: &Band, chunking: &Chunking) -> usize {
        let rows_read = band.right_rows.len() + if band.is_triangle { 0 } else { band.left_rows.len() };
        let packed_bytes = match chunking.access {
            Access::InPlace => 0,
            access => rows_read * chunking.depth * self.operand_bytes(access == Access::Split),
        };
        let product_bytes = band.values_per_chunk() * self.wide().bytes();
        chunking.batch.min(self.batch_of(packed_bytes + product_bytes))
    }

    /// The totals, if wanted, are those of the band's right rows.
    fn multiply_band(
        &self,
        stack: &Stack,
        band: &Band,
        chunking: &Chunking,
        wants_totals: bool,
        out: &mut PendingSums,
    ) -> Result<()> {
        let chunking = &Chunking {
            batch: self.batch_for(band, chunking),
            ..chunking.clone()
        };
        let factor = |rows: &Range<usize>| Factor::new(self, stack, rows.clone(), chunking);
        let right = factor(&band.right_rows)?;
        // The left rows of a triangle are among its right ones, so one factor serves both sides.
        let separate_left = (!band.is_triangle).then(|| factor(&band.left_rows)).transpose()?;
        let left = separate_left.as_ref().unwrap_or(&right);
        let first_row = band.left_rows.start - left.rows.start;
        let totals = wants_totals
            .then(|| RowSums::new(self, right.rows.len(), chunking))
            .transpose()?;
        let products = self.allocate(chunking.batch * band.values_per_chunk() * self.wide().bytes())?;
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
                groups
                    .iter()
                    .try_for_each(|group| self.multiply_group(band, group, &operands, &products))?;
                partial_sums.add(&products, chunks, left, &right)?;
            }
        }
        out.products.push(self, partial_sums.finish()?, band.sums())?;
        totals
            .into_iter()
            .try_for_each(|totals| totals.append_to(self, &mut out.totals))
    }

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
        let gemm = self.by_rows(
            is_split,
            [group.height, group.width, right.depth],
            right.row_pitch,
            band.pitch(),
        );
        let matrices = |chunk: usize, Offset { row, col }| {
            let a = left.at(chunk, first_row + row);
            let b = Gemm::second_run(right.at(chunk, col), if is_split { right.depth } else { 0 });
            let in_products = chunk * band.values_per_chunk() + row * band.pitch() + col;
            [a, b, products.at(in_products * self.wide().bytes())]
        };
        if let [offset] = group.offsets[..] {
            let [a, b, c] = matrices(0, offset);
            let halves_per_value = if is_split { 4 } else { 1 };
            let strided = [
                (a, left.chunk_stride * halves_per_value),
                (b, right.chunk_stride * halves_per_value),
                (c, band.values_per_chunk()),
            ];
            // SAFETY: the caller vouches for the memory, and the rectangle lies in the band.
            return unsafe { self.gemm(gemm, Batch::Strided(chunks, strided)) };
        }
        let list =
            (0..chunks).flat_map(|chunk| group.offsets.iter().map(move |&offset| matrices(chunk, offset)));
        // SAFETY: as above, and the rectangles do not overlap.
        unsafe { self.gemm(gemm, Batch::Listed(&Vec::from_iter(list))) }
    }

    /// `len` sums, each added up from its `parts`.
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

/// A band's sums in f64. A small band keeps several sets, which take the chunks in turn, so that it still fills a GPU.
struct PartialSums<'a> {
    cuda: &'a Cuda,
    band: &'a Band,
    sets: usize,
    buffer: Buffer,
}

impl<'a> PartialSums<'a> {
    fn new(cuda: &'a Cuda, band: &'a Band, chunking: &Chunking) -> Result<Self> {
        const CHUNKS_PER_SET: usize = 8;
        let sets = (BUSY_THREADS / band.values_per_chunk()).clamp(1, chunking.batch.div_ceil(CHUNKS_PER_SET));
        Ok(Self {
            cuda,
            band,
            sets,
            buffer: cuda.zeros(sets * band.sums() * size_of::<f64>())?,
        })
    }

    /// # Safety
    /// `products` must hold the band's products of so many chunks, from these factors.
    unsafe fn add(&self, products: &Buffer, chunks: usize, left: &Factor, right: &Factor) -> Result<()> {
        let band = self.band;
        let grid = Grid::threads(band.values_per_chunk()).by(self.sets.min(chunks), 1);
        let rectangle_width = if band.is_triangle {
            0
        } else {
            band.right_rows.len()
        };
        // SAFETY: the caller vouches for the products and the gains, and each set has the band's sums.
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
                band.sums(),
                left.gain(band.left_rows.start - left.rows.start),
                left.rows.len(),
                right.gain(0),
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
        unsafe { self.cuda.add_parts(&self.buffer, self.sets, self.band.sums()) }
    }
}
