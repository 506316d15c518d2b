//! The CPU's stack: a matrix with one row per layer, which holds that layer's tiles.

use bytemuck::Pod;
use repsim_core::Result;
use repsim_core::backend::{Purpose, StackedTile};

use crate::buffer::Buffer;
use crate::memory::CACHE_LINE;

/// A matrix of wide values in host memory.
pub struct Stack {
    bytes: Buffer<u8>,
    /// The bytes from one row to the next.
    stride: usize,
    pub purpose: Purpose,
}

impl Stack {
    pub fn new(rows: usize, len: usize, value_bytes: usize, purpose: Purpose) -> Result<Self> {
        // `| 1` rounds up to an odd number of cache lines per row, which keeps a column's values out of each other's
        // cache sets.
        let lines_per_row = (len * value_bytes).div_ceil(CACHE_LINE) | 1;
        let stride = lines_per_row * CACHE_LINE;
        Ok(Self {
            bytes: Buffer::unspecified(rows * stride)?,
            stride,
            purpose,
        })
    }

    pub fn rows(&self) -> usize {
        self.bytes.len() / self.stride
    }

    /// A row, with its padding.
    pub fn row<T: Pod>(&self, row: usize) -> &[T] {
        bytemuck::cast_slice(&self.bytes[row * self.stride..][..self.stride])
    }

    /// Each row, with its padding.
    pub fn rows_mut<T: Pod>(&mut self) -> impl Iterator<Item = &mut [T]> + Send {
        self.bytes
            .chunks_exact_mut(self.stride)
            .map(bytemuck::cast_slice_mut)
    }
}

/// Row `i` of one layer's tile. The whole tile lies, flattened, in that layer's `stack_row`.
#[inline(always)]
pub fn tile_row<'a, T: Pod>(stacked: &StackedTile<'a, Stack>, stack_row: usize, i: usize) -> &'a [T] {
    let start = stacked.start + stacked.tile.row_start(i);
    let end = stacked.start + stacked.tile.row_start(i + 1);
    &stacked.stack.row(stack_row)[start..end]
}
