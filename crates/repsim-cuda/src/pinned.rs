//! Host buffers that uploads and downloads pass through.

use std::sync::Arc;
use std::{ptr, slice};

use cudarc::driver::{CudaEvent, CudaSlice, CudaStream, DevicePtr, DriverError, sys};
use repsim_core::Result;

use crate::error::During;

/// Page-locked host memory, which the device copies from while the host goes on.
pub(crate) struct Pinned {
    pub start: *mut u8,
    pub len: usize,
    /// Follows the last copy from it.
    pub copied: CudaEvent,
    /// Made for the first upload.
    landing: Option<Landing>,
}

/// Device memory that an upload goes to first, on the stream for uploads. Its real destination is allocated
/// in the order of the kernels, so a copy straight to that would have to wait for them.
struct Landing {
    memory: CudaSlice<u8>,
    /// Follows the last copy out of it.
    cleared: CudaEvent,
}

impl Landing {
    fn new(copies: &Arc<CudaStream>, len: usize) -> Result<Self, DriverError> {
        Ok(Self {
            // SAFETY: only the bytes that have been uploaded are ever read.
            memory: unsafe { copies.alloc(len) }?,
            cleared: copies.context().new_event(None)?,
        })
    }
}

impl Drop for Landing {
    fn drop(&mut self) {
        // The memory is freed on the stream for uploads, which must not get ahead of the last copy out.
        let _ = self.cleared.synchronize();
    }
}

// SAFETY: it owns its memory, which any thread may use.
unsafe impl Send for Pinned {}

impl Pinned {
    pub fn new(kernels: &CudaStream, len: usize) -> Result<Self> {
        let copied = kernels.context().new_event(None).during("make an event")?;
        let mut start = ptr::null_mut();
        // SAFETY: one pointer is written. No flag is set, since sources may read back what they write, and
        // write-combined memory makes that slow.
        unsafe { sys::cuMemHostAlloc(&mut start, len, 0) }
            .during(format_args!("pin {len} bytes of host memory"))?;
        // SAFETY: that many bytes were just allocated.
        unsafe { start.cast::<u8>().write_bytes(0, len) };
        Ok(Self {
            start: start.cast(),
            len,
            copied,
            landing: None,
        })
    }

    /// Sends the first `len` bytes to `to` while earlier kernels run, and before later ones do.
    ///
    /// # Safety
    /// `len` bytes must be there, and room for them at `to`.
    pub unsafe fn upload(
        &mut self,
        copies: &Arc<CudaStream>,
        kernels: &CudaStream,
        to: u64,
        len: usize,
    ) -> Result<(), DriverError> {
        let landing = self
            .landing
            .take()
            .map_or_else(|| Landing::new(copies, self.len), Ok)?;
        let Landing { memory, cleared } = self.landing.insert(landing);
        let (landed, _in_use) = memory.device_ptr(copies);
        copies.wait(cleared)?;
        // SAFETY: both sides hold `len` bytes, and `copied` keeps the host away until they are copied.
        unsafe { sys::cuMemcpyHtoDAsync_v2(landed, self.start.cast(), len, copies.cu_stream()) }.result()?;
        self.copied.record(copies)?;
        kernels.wait(&self.copied)?;
        // SAFETY: both sides hold `len` bytes, and `cleared` keeps the next upload away until they are copied.
        unsafe { sys::cuMemcpyDtoDAsync_v2(to, landed, len, kernels.cu_stream()) }.result()?;
        cleared.record(kernels)
    }

    /// Waits until the device has done with the memory.
    pub fn bytes(&mut self) -> Result<&mut [u8]> {
        self.copied.synchronize().during("finish its work")?;
        // SAFETY: the memory is initialised and owned, and no copy is using it.
        Ok(unsafe { slice::from_raw_parts_mut(self.start, self.len) })
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        if self.copied.synchronize().is_ok() {
            // SAFETY: no copy is using the memory, and it is not used again.
            unsafe { sys::cuMemFreeHost(self.start.cast()) };
        }
    }
}

/// Two pinned buffers. The host fills one from its start, while the copies from the other finish.
#[derive(Default)]
pub(crate) struct Outbox {
    pub halves: [Option<Pinned>; 2],
    /// The bytes of the first that copies may still be reading.
    pub used: usize,
}
