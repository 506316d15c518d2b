//! Takes device memory within the budget, and keeps in the cache what there is room for.

use std::sync::Arc;

use bytesize::ByteSize;
use cudarc::driver::sys;
use repsim_core::{Error, Identity, Result};

use crate::Cuda;
use crate::cache::Key;
use crate::error::{During, lock};
use crate::memory::Buffer;
use crate::pool::{Memory, memory_of};

impl Cuda {
    /// Allocates unset memory, for which the cache gives way.
    pub(crate) fn allocate(&self, bytes: usize) -> Result<Buffer> {
        let over = || self.allocator.used().saturating_add(bytes) > self.budget.all;
        if over() {
            lock(&self.cache).evict_while(over);
        }
        if let Some(buffer) = self.allocator.allocate(bytes.max(1))? {
            return Ok(buffer);
        }
        // Another process may have taken memory since the budget was set.
        lock(&self.cache).evict_while(|| true);
        self.synchronize()?;
        self.allocator.allocate(bytes.max(1))?.ok_or_else(|| {
            let info = self.info();
            let used = self.allocator.used();
            let cause = match memory_of(self.stream.context()) {
                Ok(Memory { free, total }) if (total - free).saturating_sub(used) > total / 8 + (1 << 30) => {
                    "Other work holds much of it. Let that end, or plan with a smaller ⟦gpu_memory⟧"
                        .to_owned()
                }
                _ => format!(
                    "The work was planned for {}; plan again with a smaller ⟦gpu_memory⟧",
                    ByteSize(self.budget.planned)
                ),
            };
            Error::device(format!(
                "cuda:{} is out of memory: {} is needed beside the {} in use, of {}. {cause}",
                info.ordinal,
                ByteSize(bytes as u64),
                ByteSize(used as u64),
                ByteSize(info.memory)
            ))
        })
    }

    pub(crate) fn zeros(&self, bytes: usize) -> Result<Buffer> {
        let buffer = self.allocate(bytes)?;
        // SAFETY: the buffer has that size.
        unsafe { sys::cuMemsetD8Async(buffer.address, 0, bytes, self.enter()?) }.during("clear memory")?;
        Ok(buffer)
    }

    /// How many things of `bytes` each make a batch: at least one.
    pub(crate) fn batch_of(&self, bytes: usize) -> usize {
        (self.budget.batch / bytes.max(1)).max(1)
    }

    pub(crate) fn cached(&self, key: Key) -> Option<Arc<Buffer>> {
        lock(&self.cache).get(key)
    }

    /// Whether `bytes` more would leave an operation its working memory.
    pub(crate) fn has_room(&self, bytes: usize) -> bool {
        self.allocator.used().saturating_add(bytes) + 4 * self.budget.batch <= self.budget.all
    }

    /// Keeps a buffer whose contents are already on the stream, if there is room. Nothing is evicted for
    /// it: tiles visit the layers in a cycle, where replacing old entries by new ones would never hit.
    pub(crate) fn keep(&self, key: Key, buffer: &Arc<Buffer>, owners: &[&Identity]) {
        if self.has_room(0) {
            lock(&self.cache).insert(key, buffer, owners);
        }
    }
}
