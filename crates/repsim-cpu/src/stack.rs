use bytemuck::Pod;
use repsim_core::Result;
use repsim_core::backend::Purpose;

use crate::buffer::Buffer;

/// A matrix of wide values in host memory.
pub struct Stack {
    bytes: Buffer<u8>,
    stride: usize,
    pub(crate) purpose: Purpose,
}

impl Stack {
    pub(crate) fn new(rows: usize, len: usize, value_bytes: usize, purpose: Purpose) -> Result<Self> {
        // An odd number of cache lines per row keeps a column's values out of each other's cache sets.
        let stride = ((len * value_bytes).div_ceil(64) | 1) * 64;
        Ok(Self {
            bytes: Buffer::new(rows * stride)?,
            stride,
            purpose,
        })
    }

    pub(crate) fn rows(&self) -> usize {
        self.bytes.len() / self.stride
    }

    pub(crate) fn row<T: Pod>(&self, row: usize) -> &[T] {
        bytemuck::cast_slice(&self.bytes[row * self.stride..][..self.stride])
    }

    pub(crate) fn rows_mut<T: Pod>(&mut self) -> impl Iterator<Item = &mut [T]> + Send {
        self.bytes
            .chunks_exact_mut(self.stride)
            .map(bytemuck::cast_slice_mut)
    }
}
