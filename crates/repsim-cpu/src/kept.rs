//! The memory of freed buffers, which the process keeps for later ones. The first write to each fresh page costs a
//! fault, and those would take up to half of a small job's time.

use std::sync::{Mutex, MutexGuard};

use crate::memory::Memory;

/// The heap reuses smaller buffers well enough.
const LEAST_BYTES: usize = 8 << 10;

/// This keeps the search for a buffer short.
const MOST_BUFFERS: usize = 64;

static KEPT: Mutex<Kept> = Mutex::new(Kept::NONE);

struct Kept {
    /// The most recently freed comes last.
    buffers: Vec<Memory>,
    /// Their total length.
    bytes: usize,
    most_bytes: usize,
}

impl Kept {
    const NONE: Self = Self {
        buffers: Vec::new(),
        bytes: 0,
        most_bytes: 0,
    };

    /// The latest buffer that is long enough, and at most a quarter longer.
    fn take(&mut self, byte_count: usize) -> Option<Memory> {
        let fitting = byte_count..=byte_count.saturating_add(byte_count / 4);
        let index = self
            .buffers
            .iter()
            .rposition(|memory| fitting.contains(&memory.len()))?;
        Some(self.remove(index))
    }

    /// Removes the oldest buffers until the others are within the limits.
    fn remove_excess(&mut self) -> Vec<Memory> {
        let mut excess = Vec::new();
        while self.bytes > self.most_bytes || self.buffers.len() > MOST_BUFFERS {
            excess.push(self.remove(0));
        }
        excess
    }

    fn add(&mut self, memory: Memory) {
        self.bytes += memory.len();
        self.buffers.push(memory);
    }

    fn remove(&mut self, index: usize) -> Memory {
        let memory = self.buffers.remove(index);
        self.bytes -= memory.len();
        memory
    }
}

/// It does not wait for long, since a fork may have copied the lock while a thread held it.
fn lock() -> Option<MutexGuard<'static, Kept>> {
    const ATTEMPTS: usize = 64;

    (0..ATTEMPTS).find_map(|_| KEPT.try_lock().inspect_err(|_| std::hint::spin_loop()).ok())
}

/// Sets the most bytes of freed buffers that the process keeps, from now on. At first it keeps none.
pub fn keep_freed_buffers(most_bytes: u64) {
    if let Some(mut kept) = lock() {
        kept.most_bytes = most_bytes as usize;
        kept.remove_excess();
    }
}

/// Memory with at least `byte_count` bytes, of any value, if some has been kept.
pub fn take(byte_count: usize) -> Option<Memory> {
    if byte_count < LEAST_BYTES {
        return None;
    }
    lock()?.take(byte_count)
}

/// Keeps the memory, or frees it.
pub fn give(memory: Memory) {
    if memory.len() >= LEAST_BYTES
        && let Some(mut kept) = lock()
        && memory.len() <= kept.most_bytes
    {
        kept.add(memory);
        let excess = kept.remove_excess();
        // Unmapping is slow, so other threads must not wait for it.
        drop(kept);
        drop(excess);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_buffers_are_kept_within_the_limit_for_requests_of_about_their_size() {
        let mut kept = Kept {
            buffers: [500, 400, 100].map(|bytes| Memory::zeroed(bytes).unwrap()).into(),
            bytes: 1000,
            most_bytes: 600,
        };
        assert_eq!(kept.remove_excess().len(), 1);
        let mut take = |byte_count| kept.take(byte_count).map(|memory| memory.len());
        assert_eq!([450, 300, 350, 350].map(&mut take), [None, None, Some(400), None]);
    }
}
