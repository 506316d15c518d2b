//! The products of packed rows with each other, added to the slots of their pairs.

use std::ops::Range;

use repsim_core::{Result, Slots, pair_index};

use crate::buffer::Buffer;
use crate::panel::Panel;
use crate::real::Real;
use crate::simd::{Isa, Keep, Product, STRIP, Strips};
use crate::tile::{BLOCK_COLS, BLOCK_ROWS};
use crate::{Cpu, workers};

/// Terms summed in the wide type before they are added in f64.
pub const CHUNK: usize = 1024;

/// Multiplies the pairs of some slots, with one thread for each of its blocks.
pub struct Multiplier<T> {
    isa: Isa,
    slots: Slots,
    blocks: Vec<Buffer<T>>,
}

impl<T: Real> Multiplier<T> {
    /// For one of `lanes` tasks that run at once.
    pub fn new(cpu: &Cpu, slots: Slots, lanes: usize) -> Result<Self> {
        let bands = workers::share(lanes).min(slots.layers().div_ceil(BLOCK_ROWS));
        let threads = 0..cpu.lanes(bands, lanes * Panel::<T>::bytes(BLOCK_ROWS, CHUNK));
        let blocks = threads
            .map(|_| Buffer::new(BLOCK_ROWS * BLOCK_COLS))
            .collect::<Result<_>>()?;
        Ok(Self {
            isa: cpu.isa,
            slots,
            blocks,
        })
    }

    /// For each pair (a, b), adds the product of row a of `first` and row b of `second` over `terms` terms.
    pub fn add(&mut self, [first, second]: [Strips<T>; 2], terms: usize, sums: &mut [f64]) -> Result<()> {
        match self.slots {
            Slots::Against { rows, .. } => self.add_rectangle([first, second], 0..terms, rows, sums),
            _ => self.add_triangle([second, first], 0..terms, sums),
        }
    }

    fn add_triangle(
        &mut self,
        [left, right]: [Strips<T>; 2],
        terms: Range<usize>,
        mut triangle: &mut [f64],
    ) -> Result<()> {
        let isa = self.isa;
        let threads = self.blocks.len();
        let mut shares: Vec<Vec<_>> = self.blocks.iter().map(|_| Vec::new()).collect();
        for (band, top) in (0..left.rows).step_by(BLOCK_ROWS).enumerate() {
            let rows = top..left.rows.min(top + BLOCK_ROWS);
            let sums = triangle.split_off_mut(..pair_index(0, rows.end) - pair_index(0, top));
            shares[band % threads].extend(sums.map(|sums| (rows, sums)));
        }
        workers::each(self.blocks.iter_mut().zip(shares), threads, |(block, bands)| {
            for (rows, sums) in bands {
                for col in (0..rows.end).step_by(BLOCK_COLS) {
                    let cols = col..rows.end.min(col + BLOCK_COLS);
                    let stride = cols.len().next_multiple_of(STRIP);
                    let keep = rows.start.checked_sub(col).map_or(Keep::All, Keep::Lower);
                    let left = left.rows(rows.clone());
                    let right = right.rows(cols.clone());
                    T::multiply(
                        isa,
                        Product {
                            left,
                            right,
                            terms: terms.clone(),
                            keep,
                            out: block,
                            stride,
                        },
                    );
                    isa.run(
                        #[inline(always)]
                        || {
                            for (i, products) in rows.clone().zip(block.chunks_exact(stride)) {
                                let row = &mut sums[pair_index(0, i) - pair_index(0, rows.start)..][..=i];
                                add_to(&mut row[col.min(i + 1)..], &products[..cols.len()]);
                            }
                        },
                    );
                }
            }
            Ok(())
        })
        .map(drop)
    }

    /// Adds each row's product with itself, and those of the rows before `split` with the others.
    fn add_rectangle(
        &mut self,
        [left, right]: [Strips<T>; 2],
        terms: Range<usize>,
        split: usize,
        sums: &mut [f64],
    ) -> Result<()> {
        let isa = self.isa;
        let all = left.rows;
        let threads = self.blocks.len();
        let (own, mut rectangle) = sums.split_at_mut(all);
        let width = all - split;
        let mut shares: Vec<Vec<_>> = self.blocks.iter().map(|_| Vec::new()).collect();
        for (band, own) in own.chunks_mut(BLOCK_ROWS).enumerate() {
            let top = band * BLOCK_ROWS;
            let height = split.saturating_sub(band * BLOCK_ROWS).min(BLOCK_ROWS);
            shares[band % threads].extend(
                rectangle
                    .split_off_mut(..height * width)
                    .map(|sums| (top, own, sums)),
            );
        }
        let multiply = |rows: Range<usize>, cols: Range<usize>, out: &mut [T]| {
            let left = left.rows(rows);
            let right = right.rows(cols);
            let terms = terms.clone();
            T::multiply(
                isa,
                Product {
                    left,
                    right,
                    terms,
                    keep: Keep::All,
                    out,
                    stride: BLOCK_COLS,
                },
            );
        };
        workers::each(self.blocks.iter_mut().zip(shares), threads, |(block, bands)| {
            for (top, own, sums) in bands {
                // The kernel takes a whole strip, and gives a row with itself the bits that it has with its copy.
                for (own, first) in own.chunks_mut(STRIP).zip((top..).step_by(STRIP)) {
                    multiply(first..first + own.len(), first..first + own.len(), block);
                    let diagonal = block.iter().step_by(BLOCK_COLS + 1);
                    own.iter_mut()
                        .zip(diagonal)
                        .for_each(|(sum, term)| *sum += term.get());
                }
                let end = if sums.is_empty() { 0 } else { all };
                for col in (split / STRIP * STRIP..end).step_by(BLOCK_COLS) {
                    let wanted = col.max(split)..end.min(col + BLOCK_COLS);
                    multiply(top..top + sums.len() / width, col..wanted.end, block);
                    for (row, products) in sums.chunks_exact_mut(width).zip(block.chunks_exact(BLOCK_COLS)) {
                        add_to(
                            &mut row[wanted.start - split..],
                            &products[wanted.start - col..wanted.end - col],
                        );
                    }
                }
            }
            Ok(())
        })
        .map(drop)
    }
}

#[inline(always)]
fn add_to<T: Real>(sums: &mut [f64], terms: &[T]) {
    sums.iter_mut()
        .zip(terms)
        .for_each(|(sum, term)| *sum += term.get());
}
