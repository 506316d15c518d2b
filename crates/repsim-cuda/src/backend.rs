//! The back end's state.

use std::sync::{Arc, Mutex};

use cudarc::driver::{CudaContext, CudaStream, sys};
use repsim_core::{Dtype, Error, Precision, Result};

use crate::budget::{Budget, MemoryShares};
use crate::cache::Cache;
use crate::error::OrCouldNot;
use crate::launch::Kernels;
use crate::memory::Allocator;
use crate::pool::memory_of;
use crate::resources::Lease;
use crate::{DeviceInfo, device};

/// The bounds on [`Cuda::bytes_per_copy`].
const MIN_BYTES_PER_COPY: u64 = 1 << 10;
const MAX_BYTES_PER_COPY: u64 = 1 << 25;

/// One GPU at one precision. All its kernels and products are ordered on one stream.
///
/// A GPU is quick to open again: its context, kernels, memory pool and leased resources all outlive this value.
pub struct Cuda {
    info: DeviceInfo,
    pub(crate) precision: Precision,
    pub(crate) stream: Arc<CudaStream>,
    pub(crate) kernels: Kernels,
    pub(crate) budget: Budget,
    pub(crate) allocator: Arc<Allocator>,
    pub(crate) cache: Mutex<Cache>,
    /// The bytes that one copy moves to or from the host: a power of two, and at most an eighth of the host's scratch.
    pub(crate) bytes_per_copy: usize,
    /// Declared last: dropping it synchronises the stream, which must come after the cache's frees.
    pub(crate) resources: Lease,
}

impl Cuda {
    /// Opens a GPU on a stream of its own. Its host memory stays within `host_scratch` bytes, or within the size of a few
    /// of a layer's rows if that is more.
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
        let max_copy_bytes = (host_scratch / 8).clamp(MIN_BYTES_PER_COPY, MAX_BYTES_PER_COPY);
        let bytes_per_copy = 1 << max_copy_bytes.ilog2();
        let resources = Lease::new(context, callers_stream, bytes_per_copy)?;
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
            bytes_per_copy,
            resources,
        })
    }

    /// Sizes the batches as for a GPU of `planned` bytes, so that scores have the same bits on any larger GPU. With
    /// `limit`, the back end takes no more than the usable memory of a GPU of `limit` bytes.
    pub fn planned_for(mut self, planned: u64, limit: Option<u64>) -> Self {
        let mut free = self.budget.free;
        if let Some(limit) = limit {
            free = free.min(MemoryShares::of(limit).usable as usize);
        }
        self.budget = Budget::new(free, planned);
        self
    }

    /// The bytes of device memory that this back end may take.
    pub fn available(&self) -> u64 {
        self.budget.free as u64
    }

    /// The GPU.
    pub fn info(&self) -> &DeviceInfo {
        &self.info
    }

    /// Waits for all the work on the stream, and reports any that failed.
    pub fn synchronize(&self) -> Result<()> {
        self.stream.synchronize().or_could_not("finish its work")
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
    /// rayon thread may have served another GPU since the last call.
    pub(crate) fn bind_context(&self) -> Result<sys::CUstream> {
        self.stream
            .context()
            .bind_to_thread()
            .or_could_not("enter its context")?;
        Ok(self.stream.cu_stream())
    }

    /// The type of the products' sums.
    pub(crate) fn wide(&self) -> Dtype {
        self.precision.wide()
    }

    /// The type of the products' operands.
    pub(crate) fn narrow(&self) -> Dtype {
        if self.precision == Precision::F16 {
            Dtype::F16
        } else {
            self.wide()
        }
    }

    /// Whether three f16 products on the tensor cores beat one in f32, as they do on the cards made for data centres.
    pub(crate) fn has_fast_f16(&self) -> bool {
        matches!(self.info.compute_capability, (7 | 8, 0) | (9 | 10, _))
    }

    /// Whether f32 operands are best [split](crate::gemm::Gemm::split) into f16 values for the tensor cores.
    pub(crate) fn prefers_split(&self) -> bool {
        self.precision == Precision::F32 && self.has_fast_f16()
    }

    /// The most features that one GEMM adds. At f32 the running sum is the largest source of error, so chunks
    /// are shorter.
    pub(crate) fn feature_chunk_len(&self) -> usize {
        if self.precision == Precision::F32 {
            1024
        } else {
            4096
        }
    }

    /// The most samples, or pairs of them, that one GEMM adds. Below f64 the chunks are shorter, since tensor cores
    /// truncate their sums. The terms mostly have one sign, so those errors add up instead of cancelling.
    pub(crate) fn sample_chunk_len(&self) -> usize {
        if self.precision == Precision::F64 {
            4096
        } else {
            1024
        }
    }
}
