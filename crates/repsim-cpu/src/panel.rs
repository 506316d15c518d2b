//! A matrix in the strips that the GEMM kernel multiplies.
//!
//! A *strip* is [`STRIP`] rows, stored column by column, and a row's *lane* is its index in its strip.

use repsim_core::Result;

use crate::Cpu;
use crate::buffer::Buffer;
use crate::real::Real;
use crate::simd::{STRIP, Strips};

/// A matrix that is packed as [`Strips`]. Once it is packed, the values that pad its last strip are finite.
pub struct Panel<T> {
    values: Buffer<T>,
    rows: usize,
    /// The number of columns, which are the terms of a product.
    depth: usize,
}

impl<T: Real> Panel<T> {
    /// The bytes taken by a panel of this size.
    pub fn bytes(rows: usize, depth: usize) -> usize {
        rows.next_multiple_of(STRIP) * depth * size_of::<T>()
    }

    /// A panel of zeros, which can later be given any smaller shape.
    pub fn new(rows: usize, depth: usize) -> Result<Self> {
        Ok(Self {
            values: Buffer::new(rows.next_multiple_of(STRIP) * depth)?,
            rows,
            depth,
        })
    }

    /// Like [`Self::new`], for a caller that writes every value before it is read, the padding too.
    pub fn unspecified(rows: usize, depth: usize) -> Result<Self> {
        Ok(Self {
            values: Buffer::unspecified(rows.next_multiple_of(STRIP) * depth)?,
            rows,
            depth,
        })
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn depth(&self) -> usize {
        self.depth
    }

    /// The whole matrix, as the kernel takes it.
    pub fn strips(&self) -> Strips<'_, T> {
        Strips {
            values: &self.values,
            rows: self.rows,
            depth: self.depth,
            is_i16: false,
        }
    }

    /// The columns of the strip that holds `row`.
    pub fn strip_of(&self, row: usize) -> &[[T; STRIP]] {
        let start = row / STRIP * STRIP * self.depth;
        let (columns, _) = self.values[start..][..STRIP * self.depth].as_chunks();
        columns
    }

    /// Gives the panel a new shape without moving any value, and returns its packed values, with their padding.
    pub fn reshape(&mut self, rows: usize, depth: usize) -> &mut [T] {
        self.rows = rows;
        self.depth = depth;
        &mut self.values[..rows.next_multiple_of(STRIP) * depth]
    }

    /// Its packed values, with their padding.
    #[inline(always)]
    pub fn values_mut(&mut self) -> &mut [T] {
        self.reshape(self.rows, self.depth)
    }

    /// Packs rows that are already in memory. Copies of the last row pad the last strip.
    #[inline(always)]
    pub fn pack<'a>(&mut self, cpu: &Cpu, rows: usize, depth: usize, row: impl Fn(usize) -> &'a [T]) {
        let strips = self.reshape(rows, depth).chunks_exact_mut(STRIP * depth);
        for (index, strip) in strips.enumerate() {
            let strip_rows = std::array::from_fn(|lane| row((index * STRIP + lane).min(rows - 1)));
            T::interleave(cpu.isa, &strip_rows, strip);
        }
    }
}
