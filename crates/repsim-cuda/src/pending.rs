//! Sums that stay on the device until several can leave in one download.

use cudarc::driver::sys;
use repsim_core::Result;
use repsim_core::backend::Sums;

use crate::Cuda;
use crate::backend::require;
use crate::error::During;
use crate::memory::Buffer;

/// A list of f64, whose end still lies on the device.
#[derive(Default)]
pub(crate) struct List {
    fetched: Vec<f64>,
    /// Each with its length.
    parts: Vec<(Buffer, usize)>,
}

#[derive(Default)]
pub(crate) struct PendingSums {
    pub products: List,
    pub totals: List,
}

impl List {
    /// Appends the first `len` values of a buffer. A list that grows large is fetched at once.
    pub fn push(&mut self, cuda: &Cuda, buffer: Buffer, len: usize) -> Result<()> {
        self.parts.push((buffer, len));
        if 8 * self.waiting() <= cuda.budget.batch / 4 {
            return Ok(());
        }
        self.parts
            .drain(..)
            .try_for_each(|(buffer, len)| cuda.receive_into(&buffer, len, &mut self.fetched))
    }

    fn waiting(&self) -> usize {
        self.parts.iter().map(|(_, len)| len).sum()
    }
}

impl Cuda {
    pub(crate) fn fetch(&self, pending: Vec<PendingSums>) -> Result<Vec<Sums>> {
        let lists = || pending.iter().flat_map(|sums| [&sums.products, &sums.totals]);
        let all = self.allocate(8 * lists().map(List::waiting).sum::<usize>())?;
        let mut len = 0;
        for (part, count) in lists().flat_map(|list| &list.parts) {
            require(part.is_from(&self.allocator), "sums of its own")?;
            let to = all.span(8 * len, 8 * count)?;
            let from = part.span(0, 8 * count)?;
            // SAFETY: both sides hold that many bytes.
            unsafe { sys::cuMemcpyDtoDAsync_v2(to, from, 8 * count, self.enter()?) }.during("gather sums")?;
            len += count;
        }
        let lists = Vec::from_iter(lists());
        let lengths = Vec::from_iter(lists.iter().map(|list| list.waiting()));
        let whole = self.receive_parts(&all, &lengths, |index, rest| {
            [&lists[index].fetched, rest].concat()
        })?;
        // The lists are each one's products, and then its totals.
        let mut whole = whole.into_iter();
        let mut next = || whole.next().unwrap_or_default();
        Ok(pending
            .iter()
            .map(|_| Sums {
                products: next(),
                totals: next(),
            })
            .collect())
    }
}
