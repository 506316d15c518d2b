//! NVIDIA GPUs, and matrices of data that is already on one.

mod foreign;
#[cfg(feature = "cust")]
mod with_cust;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use cudarc::driver::{
    CudaContext, CudaSlice, CudaStream, DevicePtr, DevicePtrMut, DeviceRepr, ValidAsZeroBits,
};
pub use foreign::activations;
use repsim_core::{Dtype, Layer, Source};
pub use repsim_cuda::cudarc;
use repsim_cuda::{DeviceInfo, Memory};
use repsim_engine::Hardware;
use repsim_engine::matrix::{Item, MatrixRun};

#[cfg(feature = "cust")]
pub use with_cust::matrix_cust;

use crate::{Device, Element, Error, Float, Matrix, Options, Result};

/// A usable GPU.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Gpu {
    /// Its place among the visible GPUs.
    pub ordinal: usize,
    /// Its name.
    pub name: String,
    /// Its memory, in bytes.
    pub memory: u64,
    /// Major and minor.
    pub compute_capability: (i32, i32),
    /// Its streaming multiprocessors.
    pub multiprocessors: usize,
    /// The version of cuBLAS that it would run.
    pub cublas: String,
    /// That of NVRTC.
    pub nvrtc: String,
    /// The file that cuBLAS was loaded from.
    pub cublas_file: PathBuf,
    /// That of NVRTC.
    pub nvrtc_file: PathBuf,
}

/// The visible GPUs. With none, the error says whether the driver, a library or the GPU is missing.
pub fn devices() -> Result<Vec<Gpu>> {
    let public = |gpu: DeviceInfo| Gpu {
        ordinal: gpu.ordinal,
        name: gpu.name,
        memory: gpu.memory,
        compute_capability: gpu.compute_capability,
        multiprocessors: gpu.multiprocessors,
        cublas: gpu.cublas,
        nvrtc: gpu.nvrtc,
        cublas_file: gpu.cublas_file,
        nvrtc_file: gpu.nvrtc_file,
    };
    Ok(repsim_cuda::devices()?.into_iter().map(public).collect())
}

/// Gives back the GPU memory and the pinned host memory that repsim keeps between calls. The next call takes them
/// again, and calls that are under way keep what they are using. If no GPU has been used, it does nothing.
pub fn release_memory() -> Result<()> {
    repsim_cuda::release_memory()
}

/// A borrowed device buffer that holds a batch of row-major matrices.
#[derive(Clone, Copy, Debug)]
pub struct Resident<'a> {
    address: u64,
    dtype: Dtype,
    shape: [usize; 3],
    /// The stream that waits for the buffer's writers. A `cust` buffer has none.
    stream: Option<&'a CudaStream>,
}

impl<'a> Resident<'a> {
    /// Borrows a cudarc buffer as `[batch, rows, features]`. Work on `stream` then waits for its writers.
    pub fn new<A: Element>(
        buffer: &'a impl DevicePtr<A>,
        shape: [usize; 3],
        stream: &'a CudaStream,
    ) -> Result<Self> {
        if buffer.stream().context() != stream.context() {
            return Err(Error::input(
                "a buffer belongs to another CUDA context than the stream",
            ));
        }
        stream.context().bind_to_thread().map_err(Error::device)?;
        Ok(Self {
            stream: Some(stream),
            ..Self::checked::<A>(buffer.device_ptr(stream).0, buffer.len(), shape)?
        })
    }

    /// A buffer of the current context. Its type vouches for nothing, since safe code can implement `DevicePtr`.
    fn checked<A: Element>(address: u64, len: usize, shape: [usize; 3]) -> Result<Self> {
        if shape.iter().try_fold(1usize, |len, &axis| len.checked_mul(axis)) != Some(len) {
            return Err(Error::input(format!(
                "a buffer of {len} values cannot have the shape {shape:?}"
            )));
        }
        let buffer = Self {
            address,
            dtype: A::DTYPE,
            shape,
            stream: None,
        };
        buffer.check().map(|()| buffer)
    }

    /// Fails unless the current context can read all of it.
    fn check(&self) -> Result<()> {
        match self.shape.iter().product() {
            0 => Ok(()),
            len => repsim_cuda::check_buffer(self.address, len, self.dtype),
        }
    }

    /// # Safety
    /// The buffer must have been [checked](Self::check) for `context`. The layer may only go to a back end in that
    /// context, which must survey it before the host reads it, and must finish before the borrow ends.
    unsafe fn at(self, context: &'a CudaContext, name: &str, index: usize) -> (String, Layer<'a>) {
        let address = self.address + (index * self.shape[1] * self.row_bytes()) as u64;
        // SAFETY: the matrix lies within the buffer, for which the caller vouches.
        (name.to_owned(), unsafe {
            Layer::new(OnDevice {
                buffer: self,
                context,
                address,
            })
            .on_device(address)
        })
    }

    fn row_bytes(&self) -> usize {
        self.shape[2] * self.dtype.bytes()
    }
}

/// One matrix of a batch. The host reads it only if it needs more digits than the GPU gives it.
struct OnDevice<'a> {
    buffer: Resident<'a>,
    context: &'a CudaContext,
    address: u64,
}

impl Source for OnDevice<'_> {
    fn samples(&self) -> usize {
        self.buffer.shape[1]
    }

    fn features(&self) -> usize {
        self.buffer.shape[2]
    }

    fn dtype(&self) -> Dtype {
        self.buffer.dtype
    }

    fn read(&self, rows: Range<usize>, out: &mut [u8]) -> Result<()> {
        if rows.end > self.samples() || out.len() != rows.len() * self.row_bytes() {
            return Err(Error::failure("a read lies outside its layer"));
        }
        let address = self.address + (rows.start * self.row_bytes()) as u64;
        // SAFETY: the rows lie in the matrix, and its survey has waited for the stream, and so for the buffer's writers.
        unsafe { repsim_cuda::read_buffer(self.context, address, out) }
    }
}

/// Checks the arguments, and hands the run to `finish`, which does it in `context` and waits for it.
fn with_run<R>(
    context: &CudaContext,
    stream: Option<&CudaStream>,
    matrix: &Matrix,
    x: Resident,
    w: Option<Resident>,
    options: &Options,
    finish: impl FnOnce(&MatrixRun) -> Result<R>,
) -> Result<R> {
    if std::iter::once(x).chain(w).any(|buffer| buffer.stream != stream) {
        return Err(Error::input(
            "a buffer was borrowed for another stream, or from another CUDA library",
        ));
    }
    if let Some(w) = w.filter(|w| w.shape[0] != x.shape[0]) {
        return Err(Error::input(format!(
            "X is a batch of {}, but W is a batch of {}",
            x.shape[0], w.shape[0]
        )));
    }
    context.bind_to_thread().map_err(Error::device)?;
    std::iter::once(x)
        .chain(w)
        .try_for_each(|buffer| buffer.check())?;
    // SAFETY: both buffers were checked just above, and they stay borrowed until `finish` has returned.
    let item = |index| unsafe {
        Item {
            x: x.at(context, "X", index),
            w: w.map(|w| w.at(context, "W", index)),
        }
    };
    let items = Vec::from_iter((0..x.shape[0]).map(item));
    // The result lies on the GPU too, so tiles are cut for what it leaves.
    let entries = x.shape[0]
        .saturating_mul(x.shape[1])
        .saturating_mul(w.unwrap_or(x).shape[1]);
    let Memory { free, total } = repsim_cuda::memory_of(context)?;
    let left = free.saturating_sub(entries.saturating_mul(8)).max(64 << 20);
    let gpu_memory = options.hardware.gpu_memory.unwrap_or(if left > total / 2 {
        total
    } else {
        1 << left.ilog2()
    } as u64);
    let hardware = Hardware {
        device: Device::Cuda,
        gpu_memory: Some(gpu_memory),
        ..options.hardware
    };
    finish(&MatrixRun::new(
        matrix,
        &items,
        false,
        options.request.precision,
        &hardware,
        &options.control(),
    )?)
}

/// [`crate::matrix_batch`] from device memory to device memory. The inputs are read in place, the work
/// runs on `stream`, and the result, `[batch, rows of x, rows of w]`, is complete on return.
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
        // SAFETY: the run sets every value before the buffer is handed out.
        let mut out = unsafe { stream.alloc::<T>(run.values()) }.map_err(Error::device)?;
        let (address, written) = out.device_ptr_mut(stream);
        // SAFETY: the buffer has the run's size, and nobody else has it yet.
        unsafe { run.to_device::<T>(stream, address) }?;
        drop(written);
        Ok(out)
    })
}
