//! Sums that stay on the device until several can be downloaded together.

use cudarc::driver::sys;
use repsim_core::Result;
use repsim_core::backend::Sums;

use crate::Cuda;
use crate::error::{OrCouldNot, require};
use crate::memory::Buffer;

/// The first `len` values of a buffer of f64.
struct Part {
    buffer: Buffer,
    len: usize,
}

/// A list of f64: the values that have been `fetched` to the host, and then the `parts` that are still on the device.
#[derive(Default)]
pub(crate) struct PendingList {
    fetched: Vec<f64>,
    parts: Vec<Part>,
}

/// [`Sums`] that have not been fetched.
#[derive(Default)]
pub(crate) struct PendingSums {
    pub products: PendingList,
    pub totals: PendingList,
}

impl PendingList {
    /// Appends the first `len` values of a buffer. Once the list takes more device memory than a quarter of a batch's,
    /// it is fetched to the host.
    pub fn push(&mut self, cuda: &Cuda, buffer: Buffer, len: usize) -> Result<()> {
        self.parts.push(Part { buffer, len });
        if self.len_on_device() * size_of::<f64>() > cuda.budget.batch_bytes / 4 {
            for part in self.parts.drain(..) {
                cuda.receive_into(&part.buffer, part.len, &mut self.fetched)?;
            }
        }
        Ok(())
    }

    fn len_on_device(&self) -> usize {
        self.parts.iter().map(|part| part.len).sum()
    }
}

impl Cuda {
    /// Gathers all that still lies on the device into one buffer, and downloads that.
    pub(crate) fn fetch(&self, pending: Vec<PendingSums>) -> Result<Vec<Sums>> {
        let lists = Vec::from_iter(pending.iter().flat_map(|sums| [&sums.products, &sums.totals]));
        let lengths = Vec::from_iter(lists.iter().map(|list| list.len_on_device()));
        let gathered = self.allocate(lengths.iter().sum::<usize>() * size_of::<f64>())?;

        let mut offset = 0;
        for part in lists.iter().flat_map(|list| &list.parts) {
            require(part.buffer.is_from(&self.allocator), "sums of its own")?;
            let bytes = part.len * size_of::<f64>();
            let to = gathered.checked_at(offset, bytes)?;
            let from = part.buffer.checked_at(0, bytes)?;
            // SAFETY: both sides hold that many bytes.
            unsafe { sys::cuMemcpyDtoDAsync_v2(to, from, bytes, self.bind_context()?) }
                .or_could_not("gather sums")?;
            offset += bytes;
        }

        let complete_lists = self.receive_parts(&gathered, &lengths, |index, downloaded| {
            [&lists[index].fetched, downloaded].concat()
        })?;
        // The lists alternate between products and totals.
        let mut complete_lists = complete_lists.into_iter();
        let mut sums = Vec::with_capacity(pending.len());
        while let Some(products) = complete_lists.next() {
            let totals = complete_lists.next().unwrap_or_default();
            sums.push(Sums { products, totals });
        }
        Ok(sums)
    }
}
