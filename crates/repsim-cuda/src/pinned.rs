//! Host buffers that uploads and downloads pass through.

use std::sync::Arc;
use std::{ptr, slice};

use cudarc::driver::{CudaEvent, CudaSlice, CudaStream, DevicePtr, DriverError, sys};
use repsim_core::Result;

use crate::error::OrCouldNot;

/// Page-locked host memory, which the device copies from while the host goes on.
pub(crate) struct Pinned {
    pub start: *mut u8,
    pub len: usize,
    /// An event that follows the last copy from or to this memory.
    pub copied: CudaEvent,
    /// Made for the first upload.
    staging: Option<Staging>,
}

/// Device memory that an upload goes to first, on the stream for uploads. The upload's real destination is allocated on
/// the kernels' stream, and may be used only once that stream has got so far. A copy straight to it would therefore wait
/// for all earlier kernels.
struct Staging {
    memory: CudaSlice<u8>,
    /// An event that follows the last copy out of this memory, which may then be overwritten.
    cleared: CudaEvent,
}

impl Staging {
    fn new(copies: &Arc<CudaStream>, len: usize) -> Result<Self, DriverError> {
        Ok(Self {
            // SAFETY: only the bytes that have been uploaded are ever read.
            memory: unsafe { copies.alloc(len) }?,
            cleared: copies.context().new_event(None)?,
        })
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        // The memory is freed on the stream for uploads, which must not get ahead of the last copy out.
        let _ = self.cleared.synchronize();
    }
}

// SAFETY: it owns its memory, which any thread may use.
unsafe impl Send for Pinned {}

impl Pinned {
    /// `len` zeroed bytes, in the context of the stream `kernels`.
    pub fn new(kernels: &CudaStream, len: usize) -> Result<Self> {
        let copied = kernels.context().new_event(None).or_could_not("make an event")?;
        let mut start = ptr::null_mut();
        // SAFETY: one pointer is written. The flags are 0, so the memory is not write-combined. A layer's reader may
        // read back what it has written here, which is slow in write-combined memory.
        unsafe { sys::cuMemHostAlloc(&mut start, len, 0) }
            .or_could_not(format_args!("pin {len} bytes of host memory"))?;
        // SAFETY: that many bytes were just allocated.
        unsafe { start.cast::<u8>().write_bytes(0, len) };
        Ok(Self {
            start: start.cast(),
            len,
            copied,
            staging: None,
        })
    }

    /// Sends the first `len` bytes to `to`. They cross on the stream `copies` while earlier work on the stream `kernels`
    /// runs, and arrive before later work on it starts.
    ///
    /// # Safety
    /// This memory must hold `len` bytes, and there must be room for them at `to`.
    pub unsafe fn upload(
        &mut self,
        copies: &Arc<CudaStream>,
        kernels: &CudaStream,
        to: u64,
        len: usize,
    ) -> Result<(), DriverError> {
        let Staging { memory, cleared } = match &mut self.staging {
            Some(staging) => staging,
            None => self.staging.insert(Staging::new(copies, self.len)?),
        };
        // cudarc's guard must outlive the calls that use the address.
        let (staged, _guard) = memory.device_ptr(copies);

        copies.wait(cleared)?;
        // SAFETY: both sides hold `len` bytes, and `copied` keeps the host away until they are copied.
        unsafe { sys::cuMemcpyHtoDAsync_v2(staged, self.start.cast(), len, copies.cu_stream()) }.result()?;
        self.copied.record(copies)?;

        kernels.wait(&self.copied)?;
        // SAFETY: both sides hold `len` bytes, and `cleared` keeps the next upload away until they are copied.
        unsafe { sys::cuMemcpyDtoDAsync_v2(to, staged, len, kernels.cu_stream()) }.result()?;
        cleared.record(kernels)
    }

    /// Waits until the device has done with the memory.
    pub fn wait(&self) -> Result<()> {
        self.copied.synchronize().or_could_not("finish its work")?;
        Ok(())
    }

    /// The memory, once the device has done with it.
    pub fn bytes(&mut self) -> Result<&mut [u8]> {
        self.wait()?;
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

/// Two pinned buffers for small uploads. The host fills one from its start, while the copies from the other finish.
#[derive(Default)]
pub(crate) struct Outbox {
    pub current: Option<Pinned>,
    pub previous: Option<Pinned>,
    /// The bytes at the start of `current` that copies may still be reading.
    pub used: usize,
}
