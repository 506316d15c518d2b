//! An array that another library keeps on a GPU.

use std::sync::Arc;

use cudarc::driver::{CudaContext, sys};
use repsim_core::{Dtype, Result};

use crate::device::{CallerContext, claim};
use crate::error::OrCouldNot;
use crate::libraries;
use crate::pointer::check_buffer;

/// Memory in a GPU's primary context, which is where PyTorch and CuPy keep theirs.
pub struct ForeignArray {
    context: Arc<CudaContext>,
    address: u64,
}

impl ForeignArray {
    /// Waits for all work on that GPU, since some of it may still be writing the array.
    pub fn new(ordinal: usize, address: u64, dtype: Dtype) -> Result<Self> {
        let _caller = CallerContext::save();
        let context = claim(ordinal)?;
        context.bind_to_thread().or_could_not("enter its context")?;
        // If the other library maps its memory in several ranges, the driver may report only the range in which the array
        // starts. So only the first value is checked.
        check_buffer(address, 1, dtype)?;
        context.synchronize().or_could_not("wait for its arrays")?;
        Ok(Self { context, address })
    }

    /// Copies bytes to the host.
    ///
    /// # Safety
    /// The bytes must lie in the array.
    pub unsafe fn read(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        // SAFETY: the caller vouches for the source.
        unsafe { read_buffer(&self.context, self.address + offset as u64, out) }
    }
}

/// Copies bytes from device memory to the host, on any thread.
///
/// # Safety
/// The bytes must lie in memory that `context` can read, and all writes to them must be complete.
pub unsafe fn read_buffer(context: &CudaContext, address: u64, out: &mut [u8]) -> Result<()> {
    libraries::load()?;
    let _caller = CallerContext::save();
    context.bind_to_thread().or_could_not("enter its context")?;
    // SAFETY: the caller vouches for the source, and the copy is over when this returns.
    unsafe { sys::cuMemcpyDtoH_v2(out.as_mut_ptr().cast(), address, out.len()) }.or_could_not("download")
}
