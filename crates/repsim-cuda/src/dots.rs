//! Batches of matrices on the device, and their dot products.

use repsim_core::{Dtype, Result};

use crate::Cuda;
use crate::launch::{Address, Grid};
use crate::memory::Buffer;

/// The values of a dot product that one warp adds, unless that would take more than [`MAX_WARPS`] warps.
const VALUES_PER_WARP: usize = 4096;
const MAX_WARPS: usize = 1024;

/// Values in device memory.
#[derive(Clone, Copy)]
pub(crate) struct DeviceArray {
    pub address: Address,
    pub dtype: Dtype,
}

/// Row-major matrices of f64, end to end.
pub(crate) struct Matrices {
    pub buffer: Buffer,
    pub count: usize,
    pub rows: usize,
    pub cols: usize,
}

impl Matrices {
    pub fn array(&self) -> DeviceArray {
        DeviceArray {
            address: self.buffer.address,
            dtype: Dtype::F64,
        }
    }
}

impl Cuda {
    /// The dot products, in f64, of `count` pairs of vectors.
    ///
    /// # Safety
    /// `a` and `b` must each hold `count` × `len` values.
    pub(crate) unsafe fn dots(
        &self,
        a: DeviceArray,
        b: DeviceArray,
        count: usize,
        len: usize,
    ) -> Result<Buffer> {
        // Each warp writes one partial sum.
        let parts = len.div_ceil(VALUES_PER_WARP).min(MAX_WARPS);
        let partial = self.allocate(parts * count * size_of::<f64>())?;
        let grid = Grid::warps(parts).by(count, 1);
        // SAFETY: the caller vouches for the arrays, and the partial sums were sized just above.
        unsafe {
            self.kernels.dot(
                grid,
                a.address,
                a.dtype,
                b.address,
                b.dtype,
                len,
                parts,
                partial.address,
            )?;
            self.add_parts(&partial, parts, count)
        }
    }
}
