//! The back end's state.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use cudarc::driver::{CudaContext, CudaStream, sys};
use repsim_core::{Dtype, Error, Precision, Result};

use crate::budget::{Budget, Shares};
use crate::cache::Cache;
use crate::error::During;
use crate::launch::Kernels;
use crate::memory::Allocator;
use crate::pool::memory_of;
use crate::warm::Lease;
use crate::{DeviceInfo, device};

/// One GPU at one precision. All its kernels and products are ordered on one stream.
///
/// It is quick to open again: the context, the kernels, the memory pool and the leased resources all outlive it.
pub struct Cuda {
    info: DeviceInfo,
    pub(crate) precision: Precision,
    pub(crate) stream: Arc<CudaStream>,
    pub(crate) kernels: Kernels,
    pub(crate) budget: Budget,
    pub(crate) allocator: Arc<Allocator>,
    pub(crate) cache: Mutex<Cache>,
    /// The bytes that cross to or from the host at a time: a power of two, and at most an eighth of its scratch.
    pub(crate) piece: usize,
    /// Declared last: dropping it synchronises the stream, which must come after the cache's frees.
    pub(crate) resources: Lease,
}

impl Cuda {
    /// Opens a GPU on a stream of its own. Its host memory stays within `host_scratch` bytes, or a few rows.
    pub fn open(ordinal: usize, precision: Precision, host_scratch: u64) -> Result<Self> {
        Self::new(&device::claim(ordinal)?, None, precision, host_scratch)
    }

    /// Works in the caller's context, after whatever is already on `stream`.
    pub fn on_stream(stream: Arc<CudaStream>, precision: Precision, host_scratch: u64) -> Result<Self> {
        if stream.cu_stream() == stream.context().per_thread_stream().cu_stream() {
            return Err(Error::input(
                "the per-thread stream differs between repsim's threads; give another stream",
            ));
        }
        Self::new(stream.context(), Some(stream.clone()), precision, host_scratch)
    }

    fn new(
        context: &Arc<CudaContext>,
        callers_stream: Option<Arc<CudaStream>>,
        precision: Precision,
        host_scratch: u64,
    ) -> Result<Self> {
        let info = device::describe(context.ordinal())?;
        let piece = 1 << (host_scratch / 8).clamp(1 << 10, 1 << 25).ilog2();
        let resources = Lease::new(context, callers_stream, piece)?;
        let stream = resources.stream.clone();
        let kernels = Kernels::new(stream.clone(), &info, precision)?;
        let allocator = Arc::new(Allocator::new(stream.clone())?);
        let budget = Budget::new(memory_of(context)?.free, info.memory);
        Ok(Self {
            info,
            precision,
            stream,
            kernels,
            budget,
            allocator,
            cache: Mutex::default(),
            piece,
            resources,
        })
    }

    /// Cuts its work as on a GPU of `planned` bytes, so that the bits are the same on any larger one. With
    /// `most`, it takes no more memory than a GPU of that size would have for it.
    pub fn planned_for(mut self, planned: u64, most: Option<u64>) -> Self {
        let most = most.map_or(usize::MAX, |most| Shares::of(most).usable as usize);
        self.budget = Budget::new(self.budget.free.min(most), planned);
        self
    }

    /// The bytes of device memory that it may take.
    pub fn available(&self) -> u64 {
        self.budget.free as u64
    }

    /// The GPU.
    pub fn info(&self) -> &DeviceInfo {
        &self.info
    }

    /// Waits for all the work on the stream, and reports any that failed.
    pub fn synchronize(&self) -> Result<()> {
        self.stream.synchronize().during("finish its work")
    }

    /// Behaves as on a GPU with only `bytes` of memory, so that small tests reach the streaming paths.
    #[doc(hidden)]
    pub fn with_device_memory(mut self, bytes: usize) -> Self {
        self.budget = Budget::new(bytes, bytes as u64);
        self
    }

    /// How often each kernel has been launched.
    #[doc(hidden)]
    pub fn launches(&self) -> Vec<(&'static str, u64)> {
        self.kernels.launches()
    }

    /// The bytes of device memory that stacks and the cache hold.
    #[doc(hidden)]
    pub fn memory_in_use(&self) -> usize {
        self.allocator.used()
    }

    /// Makes the context current on this thread, and gives the stream. Each driver call needs this anew: a
    /// rayon thread may have served another GPU since the last.
    pub(crate) fn enter(&self) -> Result<sys::CUstream> {
        self.stream
            .context()
            .bind_to_thread()
            .during("enter its context")?;
        Ok(self.stream.cu_stream())
    }

    pub(crate) fn wide(&self) -> Dtype {
        self.precision.wide()
    }

    pub(crate) fn narrow(&self) -> Dtype {
        if self.precision == Precision::F16 {
            Dtype::F16
        } else {
            self.wide()
        }
    }

    /// Whether three f16 products on the tensor cores beat one in f32, as they do on the cards made for data centres.
    pub(crate) fn has_fast_halves(&self) -> bool {
        matches!(self.info.compute_capability, (7 | 8, 0) | (9 | 10, _))
    }

    /// Whether its operands are best [split](crate::gemm::Gemm::split).
    pub(crate) fn splits(&self) -> bool {
        self.precision == Precision::F32 && self.has_fast_halves()
    }

    /// The most features that one GEMM adds. At f32 the error of the running sum is the largest there is.
    pub(crate) fn chunk(&self) -> usize {
        if self.precision == Precision::F32 {
            1024
        } else {
            4096
        }
    }

    /// The most samples, or pairs of them, that one GEMM adds. Tensor cores truncate their sums, and that bias
    /// reaches a score undiluted, since the terms mostly have one sign.
    pub(crate) fn sample_chunk(&self) -> usize {
        if self.precision == Precision::F64 {
            4096
        } else {
            1024
        }
    }
}

/// Rounds a length up so that rows of any type are multiples of 16 bytes, as tensor cores want.
pub(crate) fn padded(len: usize) -> usize {
    len.next_multiple_of(8)
}

/// The strips of rows that a triangle is multiplied in. Four cover 5/8 of its square.
pub(crate) fn triangle_strips(rows: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    spans(0..rows, rows.div_ceil(4).next_multiple_of(128))
}

/// Cuts `range` into spans of `step`, and a shorter last one.
pub(crate) fn spans(range: Range<usize>, step: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    range
        .clone()
        .step_by(step)
        .map(move |start| start..range.end.min(start.saturating_add(step)))
}

/// Kernels trust their arguments, so a call that breaks the contract stops here.
pub(crate) fn require(condition: bool, what: &str) -> Result<()> {
    if condition {
        Ok(())
    } else {
        Err(Error::failure(format!("the CUDA back end needs {what}")))
    }
}
