//! A caller's device buffer, checked and borrowed as a batch of matrices.

use std::ops::Range;

use repsim_core::{Dtype, Layer, Source};
use repsim_cuda::cudarc::driver::{CudaContext, CudaStream, DevicePtr};

use crate::{Element, Error, Result};

/// A borrowed device buffer that holds a batch of row-major matrices.
#[derive(Clone, Copy, Debug)]
pub struct Resident<'a> {
    address: u64,
    dtype: Dtype,
    pub(super) batch: usize,
    pub(super) rows: usize,
    features: usize,
    /// The stream that waits for the buffer's writers. A `cust` buffer has none.
    pub(super) stream: Option<&'a CudaStream>,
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

        // `device_ptr` makes `stream` wait for the buffer's writers. Its guard would order later writers after our reads,
        // which is not needed: the buffer stays borrowed until the work on it is complete.
        let (address, _) = buffer.device_ptr(stream);
        let mut resident = Self::from_address::<A>(address, buffer.len(), shape)?;
        resident.stream = Some(stream);
        Ok(resident)
    }

    /// Borrows `len` values at `address`, once the driver has confirmed that they lie in the current context. The type
    /// of the caller's buffer proves nothing, since safe code can implement `DevicePtr`.
    pub(super) fn from_address<A: Element>(address: u64, len: usize, shape: [usize; 3]) -> Result<Self> {
        let [batch, rows, features] = shape;
        let len_of_shape = batch
            .checked_mul(rows)
            .and_then(|all_rows| all_rows.checked_mul(features));
        if len_of_shape != Some(len) {
            return Err(Error::input(format!(
                "a buffer of {len} values cannot have the shape {shape:?}"
            )));
        }
        let buffer = Self {
            address,
            dtype: A::DTYPE,
            batch,
            rows,
            features,
            stream: None,
        };
        buffer.check_readable()?;
        Ok(buffer)
    }

    /// Fails unless the current context can read the whole buffer.
    pub(super) fn check_readable(&self) -> Result<()> {
        match self.batch * self.rows * self.features {
            0 => Ok(()),
            len => repsim_cuda::check_buffer(self.address, len, self.dtype),
        }
    }

    /// One matrix of the batch, as a layer that is read in place.
    ///
    /// # Safety
    /// The buffer must have been [checked](Self::check_readable) for `context`, and `index` must lie within the batch.
    /// The layer may only go to a back end in that context, which must finish before the borrow ends. The host may read
    /// the layer only after the back end's survey (its first pass over the layer), which waits for the buffer's writers.
    pub(super) unsafe fn layer(self, context: &'a CudaContext, index: usize) -> Layer<'a> {
        let address = self.address + (index * self.rows * self.row_bytes()) as u64;
        let layer = Layer::new(ResidentMatrix {
            buffer: self,
            context,
            address,
        });
        // SAFETY: the matrix lies within the buffer, for which the caller vouches.
        unsafe { layer.on_device(address) }
    }

    fn row_bytes(&self) -> usize {
        self.features * self.dtype.bytes()
    }
}

/// One matrix of a batch. The host reads its rows only where the GPU's results are not precise enough.
struct ResidentMatrix<'a> {
    buffer: Resident<'a>,
    context: &'a CudaContext,
    address: u64,
}

impl Source for ResidentMatrix<'_> {
    fn samples(&self) -> usize {
        self.buffer.rows
    }

    fn features(&self) -> usize {
        self.buffer.features
    }

    fn dtype(&self) -> Dtype {
        self.buffer.dtype
    }

    fn read(&self, rows: Range<usize>, out: &mut [u8]) -> Result<()> {
        if rows.end > self.samples() || out.len() != rows.len() * self.row_bytes() {
            return Err(Error::failure("a read lies outside its layer"));
        }
        let address = self.address + (rows.start * self.row_bytes()) as u64;
        // SAFETY: the rows lie in the matrix, and the back end's survey (its first pass over the layer) has waited for
        // the stream, and so for the buffer's writers.
        unsafe { repsim_cuda::read_buffer(self.context, address, out) }
    }
}
