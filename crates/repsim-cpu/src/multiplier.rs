//! The products of packed rows with each other, added to the slots of their pairs.
//!
//! A row holds one layer's values, and a *slot* is the index of a pair of layers in a flat list of sums. The matrix of
//! all products is cut into *bands* of [`BLOCK_ROWS`] rows, and a band into *blocks* of [`BLOCK_COLS`] columns.

use std::ops::Range;

use repsim_core::{Result, Slots, pair_index};

use crate::buffer::Buffer;
use crate::panel::Panel;
use crate::product::{BLOCK_COLS, BLOCK_ROWS, new_block};
use crate::real::{Real, add_to};
use crate::simd::{Isa, Keep, Product, STRIP, Strips};
use crate::{Cpu, parallel};

/// This many terms are summed in `T`, and the sums of those chunks are added in f64.
pub const CHUNK: usize = 1024;

/// Multiplies the pairs of rows that some slots name. Its threads take the bands in turn.
pub struct Multiplier<T> {
    isa: Isa,
    slots: Slots,
    /// One block of products for each thread.
    blocks: Vec<Buffer<T>>,
}

impl<T: Real> Multiplier<T> {
    /// The memory that is budgeted for each thread. It is a generous bound: a thread allocates only one block.
    pub fn bytes_per_thread() -> usize {
        Panel::<T>::bytes(BLOCK_ROWS, CHUNK)
    }

    /// A multiplier for one of `concurrency` tasks, which share the pool's threads and the memory budget.
    pub fn new(cpu: &Cpu, slots: Slots, concurrency: usize) -> Result<Self> {
        let bands = slots.layers().div_ceil(BLOCK_ROWS);
        let useful_threads = parallel::threads_per_task(concurrency).min(bands);
        // Each of the `concurrency` tasks has as many threads as this one.
        let bytes_per_thread_in_all_tasks = concurrency * Self::bytes_per_thread();
        let threads = cpu.concurrency(useful_threads, bytes_per_thread_in_all_tasks);
        Ok(Self {
            isa: cpu.isa,
            slots,
            blocks: (0..threads).map(|_| new_block()).collect::<Result<_>>()?,
        })
    }

    /// Adds to the slot of each pair (a, b) the product of row a of `first` and row b of `second`, over `terms` terms.
    pub fn add(&mut self, first: Strips<T>, second: Strips<T>, terms: usize, sums: &mut [f64]) -> Result<()> {
        let isa = self.isa;
        let factors = |left, right| Factors {
            isa,
            left,
            right,
            terms,
        };
        match self.slots {
            Slots::Against { rows, .. } => self.add_against(factors(first, second), rows, sums),
            // `Slots::Triangle`, since a back end is never given `Slots::Square`. Its slots are sorted by b and then by
            // a ≤ b, which is the lower triangle of second · firstᵀ, row by row.
            _ => self.add_triangle(factors(second, first), sums),
        }
    }

    /// Adds the lower triangle of the product, with its diagonal, to `sums`, which holds it row by row.
    fn add_triangle(&mut self, factors: Factors<T>, mut sums: &mut [f64]) -> Result<()> {
        let size = factors.left.rows;
        let bands = (0..size).step_by(BLOCK_ROWS).filter_map(|top| {
            let rows = top..size.min(top + BLOCK_ROWS);
            // Row i of the triangle starts at slot `pair_index(0, i)`.
            let slot_count = pair_index(0, rows.end) - pair_index(0, top);
            let sums = sums.split_off_mut(..slot_count)?;
            Some(TriangleBand { rows, sums })
        });
        self.for_each_band(bands, |band, block| band.add(factors, block))
    }

    /// Adds to `sums` in the order of [`Slots::Against`]. First comes the *diagonal*: each row with itself. Then comes
    /// the *rectangle*: each of the first `split` rows with each of the rows after them.
    fn add_against(&mut self, factors: Factors<T>, split: usize, sums: &mut [f64]) -> Result<()> {
        let size = factors.left.rows;
        let width = size - split;
        let (diagonal, mut rectangle) = sums.split_at_mut(size);
        let bands = diagonal
            .chunks_mut(BLOCK_ROWS)
            .enumerate()
            .filter_map(|(index, diagonal)| {
                let top = index * BLOCK_ROWS;
                let rows_before_split = split.saturating_sub(top).min(BLOCK_ROWS);
                let rectangle = rectangle.split_off_mut(..rows_before_split * width)?;
                Some(AgainstBand {
                    top,
                    diagonal,
                    rectangle,
                })
            });
        self.for_each_band(bands, |mut band, block| {
            band.add_diagonal(factors, block);
            band.add_rectangle(factors, split, block);
        })
    }

    /// Deals the bands to the threads in turn, and calls `work` with each band and its thread's block.
    fn for_each_band<B: Send>(
        &mut self,
        bands: impl Iterator<Item = B>,
        work: impl Fn(B, &mut [T]) + Sync,
    ) -> Result<()> {
        let threads = self.blocks.len();
        let mut by_thread: Vec<Vec<B>> = (0..threads).map(|_| Vec::new()).collect();
        for (index, band) in bands.enumerate() {
            by_thread[index % threads].push(band);
        }

        parallel::for_each(
            self.blocks.iter_mut().zip(by_thread),
            threads,
            |(block, bands)| {
                for band in bands {
                    work(band, block);
                }
                Ok(())
            },
        )
    }
}

/// The two sides of the product left · rightᵀ, over their first `terms` columns.
#[derive(Clone, Copy)]
struct Factors<'a, T> {
    isa: Isa,
    left: Strips<'a, T>,
    right: Strips<'a, T>,
    terms: usize,
}

impl<T: Real> Factors<'_, T> {
    /// Writes `rows` × `cols` of the product to `block`, whose rows are `stride` apart.
    fn multiply(self, rows: Range<usize>, cols: Range<usize>, keep: Keep, block: &mut [T], stride: usize) {
        let product = Product {
            left: self.left.select_rows(rows),
            right: self.right.select_rows(cols),
            terms: 0..self.terms,
            keep,
            out: block,
            stride,
        };
        T::multiply(self.isa, product);
    }
}

/// Some rows of a lower triangle. Row i has i + 1 sums.
struct TriangleBand<'a> {
    rows: Range<usize>,
    sums: &'a mut [f64],
}

impl TriangleBand<'_> {
    fn add<T: Real>(self, factors: Factors<T>, block: &mut [T]) {
        let Self { rows, sums } = self;
        for first_col in (0..rows.end).step_by(BLOCK_COLS) {
            let cols = first_col..rows.end.min(first_col + BLOCK_COLS);
            let stride = cols.len().next_multiple_of(STRIP);
            // `Keep::Lower` counts from the block's corner. It cannot describe a diagonal that enters the block
            // below that corner, so such a block is computed whole.
            let keep = if rows.start >= first_col {
                Keep::Lower(rows.start - first_col)
            } else {
                Keep::All
            };
            factors.multiply(rows.clone(), cols.clone(), keep, block, stride);

            factors.isa.run(
                #[inline(always)]
                || {
                    for (i, products) in rows.clone().zip(block.chunks_exact(stride)) {
                        let row_start = pair_index(0, i) - pair_index(0, rows.start);
                        let row = &mut sums[row_start..][..=i];
                        // `row` ends at the diagonal, and `add_to` stops there. The slice is empty if the block
                        // starts beyond the diagonal.
                        let sums_from_block_start = &mut row[first_col.min(i + 1)..];
                        add_to(sums_from_block_start, &products[..cols.len()]);
                    }
                },
            );
        }
    }
}

/// The sums of [`Slots::Against`] that belong to some rows.
struct AgainstBand<'a> {
    /// The first row.
    top: usize,
    /// The product of each row with itself.
    diagonal: &'a mut [f64],
    /// The product of each row before `split` (see `add_against`) with each row from `split` on. It is empty if the
    /// band lies after `split`.
    rectangle: &'a mut [f64],
}

impl AgainstBand<'_> {
    /// Adds each row's product with itself. The kernel multiplies a whole strip of rows, though a dot product would do,
    /// so that this product has the same bits as that of two equal rows in the rectangle.
    fn add_diagonal<T: Real>(&mut self, factors: Factors<T>, block: &mut [T]) {
        for (strip, sums) in self.diagonal.chunks_mut(STRIP).enumerate() {
            let first_row = self.top + strip * STRIP;
            let rows = first_row..first_row + sums.len();
            factors.multiply(rows.clone(), rows, Keep::All, block, BLOCK_COLS);

            let block_diagonal = block.iter().step_by(BLOCK_COLS + 1);
            for (sum, product) in sums.iter_mut().zip(block_diagonal) {
                *sum += product.to_f64();
            }
        }
    }

    fn add_rectangle<T: Real>(&mut self, factors: Factors<T>, split: usize, block: &mut [T]) {
        if self.rectangle.is_empty() {
            return;
        }
        let size = factors.left.rows;
        let width = size - split;
        let rows = self.top..self.top + self.rectangle.len() / width;

        // A block's first column must be a multiple of `STRIP`, so the first block may have columns before `split`.
        let aligned_split = split / STRIP * STRIP;
        for first_col in (aligned_split..size).step_by(BLOCK_COLS) {
            let wanted = first_col.max(split)..size.min(first_col + BLOCK_COLS);
            factors.multiply(rows.clone(), first_col..wanted.end, Keep::All, block, BLOCK_COLS);

            let sum_rows = self.rectangle.chunks_exact_mut(width);
            for (sums, products) in sum_rows.zip(block.chunks_exact(BLOCK_COLS)) {
                let products = &products[wanted.start - first_col..wanted.end - first_col];
                add_to(&mut sums[wanted.start - split..], products);
            }
        }
    }
}
