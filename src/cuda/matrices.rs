//! Gram, distance and kernel matrices from device memory to device memory.

use std::sync::Arc;

use repsim_cuda::Memory;
use repsim_cuda::cudarc::driver::{
    CudaContext, CudaSlice, CudaStream, DevicePtrMut, DeviceRepr, ValidAsZeroBits,
};
use repsim_engine::Hardware;
use repsim_engine::matrix::{Item, MatrixRun, NamedLayer};

use super::resident::Resident;
use crate::{Device, Error, Float, Matrix, Options, Result};

/// The least GPU memory that is planned for, however little is free.
const LEAST_PLANNED_BYTES: usize = 64 << 20;

/// [`crate::matrix_batch`] from device memory to device memory. The inputs are read in place, the work
/// runs on `stream`, and the result, `[batch, rows of x, rows of w]`, is complete on return.
///
/// `matrix` holds no input rows: it says which kind of matrix to compute, with parameters such as the bandwidth.
/// If `w` is `None`, the rows of `x` are compared with each other.
///
/// ```no_run
/// use repsim::cuda::{Resident, cudarc::driver::CudaContext};
/// use repsim::{Kind, Options};
///
/// let stream = CudaContext::new(0)?.default_stream();
/// let x = stream.clone_htod(&[0f32, 0.0, 3.0, 4.0])?;
/// let rows = Resident::new(&x, [1, 2, 2], &stream)?;
/// let distances = repsim::cuda::matrix::<f32>(&stream, &Kind::Euclidean.into(), rows, None, &Options::new())?;
/// assert_eq!(stream.clone_dtoh(&distances)?, [0.0, 5.0, 5.0, 0.0]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn matrix<T: Float + DeviceRepr + ValidAsZeroBits>(
    stream: &Arc<CudaStream>,
    matrix: &Matrix,
    x: Resident,
    w: Option<Resident>,
    options: &Options,
) -> Result<CudaSlice<T>> {
    with_run(stream.context(), Some(stream), matrix, x, w, options, |run| {
        // `run.value_count()` is the number of entries in the result.
        // SAFETY: the run sets every value before the buffer is handed out.
        let mut out = unsafe { stream.alloc::<T>(run.value_count()) }.map_err(Error::device)?;
        let (address, write_guard) = out.device_ptr_mut(stream);
        // SAFETY: the buffer has the run's size, and nobody else has it yet.
        unsafe { run.to_device::<T>(stream, address) }?;
        // The guard borrows `out`, and must outlive the work that writes to it.
        drop(write_guard);
        Ok(out)
    })
}

/// Checks the arguments, and hands the run to `finish`, which must execute the run in `context` and wait for its end.
///
/// `stream` is the stream that `x` and `w` were borrowed for. It is `None` for buffers of the `cust` crate, which are
/// borrowed without a stream.
pub(super) fn with_run<R>(
    context: &CudaContext,
    stream: Option<&CudaStream>,
    matrix: &Matrix,
    x: Resident,
    w: Option<Resident>,
    options: &Options,
    finish: impl FnOnce(&MatrixRun) -> Result<R>,
) -> Result<R> {
    check_buffers(context, stream, x, w)?;
    let mut items = Vec::with_capacity(x.batch);
    for index in 0..x.batch {
        // SAFETY: both buffers were checked just above, and they stay borrowed until `finish` has returned.
        let item = unsafe {
            Item {
                x: NamedLayer::new("X", x.layer(context, index)),
                w: w.map(|w| NamedLayer::new("W", w.layer(context, index))),
            }
        };
        items.push(item);
    }

    let entries = x.batch.saturating_mul(x.rows).saturating_mul(w.unwrap_or(x).rows);
    let default_gpu_memory = memory_to_plan_for(context, entries)?;
    let hardware = Hardware {
        device: Device::Cuda,
        gpu_memory: Some(options.hardware.gpu_memory.unwrap_or(default_gpu_memory)),
        ..options.hardware
    };
    let is_condensed = false;
    let precision = options.request.precision;
    let control = options.control();
    finish(&MatrixRun::new(
        matrix,
        &items,
        is_condensed,
        precision,
        &hardware,
        &control,
    )?)
}

/// Makes `context` current, and fails unless the buffers fit each other and can be read there on `stream`.
fn check_buffers(
    context: &CudaContext,
    stream: Option<&CudaStream>,
    x: Resident,
    w: Option<Resident>,
) -> Result<()> {
    if x.stream != stream || w.is_some_and(|w| w.stream != stream) {
        return Err(Error::input(
            "a buffer was borrowed for another stream, or from another CUDA library",
        ));
    }
    if let Some(w) = w
        && w.batch != x.batch
    {
        return Err(Error::input(format!(
            "X is a batch of {}, but W is a batch of {}",
            x.batch, w.batch
        )));
    }
    context.bind_to_thread().map_err(Error::device)?;
    x.check_readable()?;
    if let Some(w) = w {
        w.check_readable()?;
    }
    Ok(())
}

/// The size of GPU, in bytes, to plan the tiles for, given that a result of this many entries lies on the GPU too.
///
/// The planned size sets the shapes of the products, and so the last bits of the result. It therefore follows the free
/// memory only in coarse steps: it is the GPU's total if over half of that is left, and otherwise what is left,
/// rounded down to a power of two.
fn memory_to_plan_for(context: &CudaContext, entries: usize) -> Result<u64> {
    let Memory { free, total } = repsim_cuda::memory_of(context)?;
    // The result's type is not known here, so its entries count as f64, the widest type.
    let result_bytes = entries.saturating_mul(size_of::<f64>());
    let bytes_left = free.saturating_sub(result_bytes).max(LEAST_PLANNED_BYTES);
    let planned_bytes = if bytes_left > total / 2 {
        total
    } else {
        1 << bytes_left.ilog2()
    };
    Ok(planned_bytes as u64)
}
