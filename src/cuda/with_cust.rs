//! Matrices from device memory to device memory, for callers who hold `cust` buffers.

use cust::context::CurrentContext;
use cust::memory::{DeviceBuffer, DeviceCopy, DeviceSlice};
use repsim_cuda::cudarc::driver::{CudaContext, result};

use super::matrices::with_run;
use super::resident::Resident;
use crate::{Element, Error, Float, Matrix, Options, Result};

impl<'a> Resident<'a> {
    /// Borrows a `cust` buffer of the current context as `[batch, rows, features]`. A buffer of another context
    /// is an error.
    pub fn from_cust<A: Element + DeviceCopy>(buffer: &'a DeviceSlice<A>, shape: [usize; 3]) -> Result<Self> {
        Self::from_address::<A>(buffer.as_device_ptr().as_raw(), buffer.len(), shape)
    }
}

/// As [`super::matrix`], with the result in a `cust` buffer. It waits for all earlier work of the current context.
/// That context must be its device's primary context, as those from `cust::quick_init` and `Context::new` are.
pub fn matrix_cust<T: Float + DeviceCopy>(
    matrix: &Matrix,
    x: Resident,
    w: Option<Resident>,
    options: &Options,
) -> Result<DeviceBuffer<T>> {
    // Without a usable GPU, this error says what is missing.
    super::devices::devices()?;
    CurrentContext::synchronize().map_err(Error::device)?;
    let device = CurrentContext::get_device().map_err(Error::device)?;
    let current = result::ctx::get_current().map_err(Error::device)?;
    let primary = CudaContext::new(device.as_raw() as usize).map_err(Error::device)?;
    if let Some(current) = current
        && current != primary.cu_ctx()
    {
        // Opening the primary context has made it current, so the caller's context is put back.
        // SAFETY: this context was current a moment ago, and its owner is still the caller.
        unsafe { result::ctx::set_current(current) }.map_err(Error::device)?;
        return Err(Error::input(
            "the current CUDA context is not its device's primary one",
        ));
    }
    // A `cust` buffer is borrowed without a stream.
    let stream = None;
    with_run(&primary, stream, matrix, x, w, options, |run| {
        // `run.value_count()` is the number of entries in the result.
        // SAFETY: the run sets every value before the buffer is handed out.
        let out = unsafe { DeviceBuffer::<T>::uninitialized(run.value_count()) }.map_err(Error::device)?;
        // SAFETY: the buffer has the run's size, and nobody else has it yet.
        unsafe { run.to_device::<T>(&primary.default_stream(), out.as_device_ptr().as_raw()) }?;
        Ok(out)
    })
}
