//! Layers that another library keeps on a GPU.

use std::ops::Range;

use repsim_core::{Dtype, Layer, Source};
use repsim_cuda::ForeignArray;
use repsim_io::Array;

use crate::{Activations, Element, Error, Result};

/// A row-major matrix in another library's GPU memory.
struct OnGpu {
    memory: ForeignArray,
    samples: usize,
    features: usize,
    dtype: Dtype,
}

impl Source for OnGpu {
    fn samples(&self) -> usize {
        self.samples
    }

    fn features(&self) -> usize {
        self.features
    }

    fn dtype(&self) -> Dtype {
        self.dtype
    }

    fn read(&self, rows: Range<usize>, out: &mut [u8]) -> Result<()> {
        if rows.end > self.samples() || out.len() != rows.len() * self.row_bytes() {
            return Err(Error::failure("a read lies outside its layer"));
        }
        // SAFETY: the rows lie in the array, for which the caller of `activations` vouches.
        unsafe { self.memory.read(rows.start * self.row_bytes(), out) }
    }
}

/// A row-major array, with samples along its first axis, in the primary context of GPU `ordinal`, for a
/// [`Zoo`](crate::Zoo). That GPU scores it where it lies, and any other device copies it. This waits for all work that
/// is queued on the GPU.
///
/// # Safety
/// As many values as `shape` holds must lie at `address`, aligned, and stay allocated and unchanged for `'a`.
pub unsafe fn activations<'a, A: Element>(
    ordinal: usize,
    address: u64,
    shape: &[usize],
) -> Result<Activations<'a>> {
    if shape.len() < 2 {
        return Err(Error::input("a layer needs samples × features"));
    }
    let memory = ForeignArray::new(ordinal, address, A::DTYPE)?;
    let layer = Layer::new(OnGpu {
        memory,
        samples: shape[0],
        features: shape[1..].iter().product(),
        dtype: A::DTYPE,
    });
    // SAFETY: the caller vouches for the memory.
    let layer = unsafe { layer.on_gpu(ordinal, address) };
    Ok(Activations {
        node: Array::of_layer(layer, shape).into(),
    })
}
