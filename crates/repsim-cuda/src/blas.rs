//! The cuBLAS handle.

use std::ptr;
use std::sync::Arc;

use cudarc::cublas::sys::{cublasHandle_t, cublasMath_t};
use cudarc::driver::CudaStream;
use repsim_core::Result;

use crate::error::OrCouldNot;
use crate::libraries::{self, Cublas};

/// A cuBLAS handle, with the stream that its products run on.
pub(crate) struct Blas {
    pub library: &'static Cublas,
    pub handle: cublasHandle_t,
    stream: Arc<CudaStream>,
}

// SAFETY: a handle may move between threads.
unsafe impl Send for Blas {}

impl Blas {
    pub fn new(stream: &Arc<CudaStream>) -> Result<Self> {
        let library = &libraries::load()?.cublas;
        stream
            .context()
            .bind_to_thread()
            .or_could_not("enter its context")?;
        let mut handle = ptr::null_mut();
        // SAFETY: one handle is written.
        unsafe { (library.functions.cublasCreate_v2)(&mut handle) }.or_could_not("start")?;
        let mut blas = Self {
            library,
            handle,
            stream: stream.clone(),
        };
        // cuBLAS may cut a long sum into partial sums, and this flag makes it add those in the compute type. The flag is
        // set on the default mode, which is 0 and leaves TF32 off.
        let mode = cublasMath_t::CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
        // SAFETY: the handle is live.
        unsafe { (library.functions.cublasSetMathMode)(handle, mode) }.or_could_not("set its math mode")?;
        blas.set_stream(stream)?;
        Ok(blas)
    }

    /// Moves to a stream of the same context. The previous stream must have finished its products.
    pub fn set_stream(&mut self, stream: &Arc<CudaStream>) -> Result<()> {
        stream
            .context()
            .bind_to_thread()
            .or_could_not("enter its context")?;
        // SAFETY: the handle is live, and `self.stream` keeps the stream alive from here on.
        unsafe { (self.library.functions.cublasSetStream_v2)(self.handle, stream.cu_stream().cast()) }
            .or_could_not("take its stream")?;
        self.stream = stream.clone();
        Ok(())
    }
}

impl Drop for Blas {
    fn drop(&mut self) {
        if self.stream.synchronize().is_ok() {
            // SAFETY: the handle is idle, and is not used again.
            unsafe { (self.library.functions.cublasDestroy_v2)(self.handle) };
        }
    }
}
