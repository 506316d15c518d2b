//! Sends tables and vectors to the device through pinned memory, so that no copy makes the host wait for the kernels.
//!
//! The [`Outbox`] has two pinned buffers. When one is full, the host waits for the other's copies, and fills that one.

use std::{mem, slice};

use bytemuck::Pod;
use cudarc::driver::sys;
use repsim_core::Result;

use crate::Cuda;
use crate::error::{OrCouldNot, lock};
use crate::memory::Buffer;
use crate::pinned::{Outbox, Pinned};

/// The greatest size of each of the outbox's two buffers.
const MAX_OUTBOX_BYTES: usize = 4 << 20;
/// Each copy starts at a multiple of this in the pinned memory.
const ALIGNMENT: usize = 64;

impl Cuda {
    /// Puts `parts` on the device, end to end. Small parts share a copy.
    pub(crate) fn send<T: Pod>(&self, parts: &[&[T]]) -> Result<Buffer> {
        let total = parts.iter().map(|part| size_of_val(*part)).sum();
        let buffer = self.allocate(total)?;
        // The capacity is a multiple of `ALIGNMENT`, so rounding `used` up never takes it past the capacity.
        let capacity = self.bytes_per_copy.min(MAX_OUTBOX_BYTES);
        let mut reader = PartReader { parts, unread: &[] };

        let Outbox {
            current,
            previous,
            used,
        } = &mut *lock(&self.resources.outbox);
        let mut sent = 0;
        while sent < total {
            if *used == capacity {
                mem::swap(current, previous);
                if let Some(pinned) = current {
                    pinned.wait()?;
                }
                *used = 0;
            }
            let pinned = match current {
                Some(pinned) => pinned,
                None => current.insert(Pinned::new(&self.stream, capacity)?),
            };

            let len = (total - sent).min(capacity - *used);
            let from = pinned.start.wrapping_add(*used);
            let to = buffer.checked_at(sent, len)?;
            // SAFETY: the bytes lie in the pinned memory, and no copy has been given them since the last wait.
            reader.read(unsafe { slice::from_raw_parts_mut(from, len) });
            sent += len;
            *used = (*used + len).next_multiple_of(ALIGNMENT);

            let stream = self.bind_context()?;
            // SAFETY: both sides hold `len` bytes, and `copied` keeps the host from using these again until they are copied.
            unsafe { sys::cuMemcpyHtoDAsync_v2(to, from.cast(), len, stream) }.or_could_not("upload")?;
            pinned
                .copied
                .record(&self.stream)
                .or_could_not("record an upload")?;
        }
        Ok(buffer)
    }
}

/// Reads the bytes of several slices as if they lay end to end.
struct PartReader<'a, T> {
    /// The parts that have not been started.
    parts: &'a [&'a [T]],
    /// The rest of the part that is being read.
    unread: &'a [u8],
}

impl<T: Pod> PartReader<'_, T> {
    /// Fills `out`. At least that many bytes must be left.
    fn read(&mut self, out: &mut [u8]) {
        let mut written = 0;
        while written < out.len() {
            if self.unread.is_empty() {
                self.unread = bytemuck::cast_slice(self.parts[0]);
                self.parts = &self.parts[1..];
            }
            let len = self.unread.len().min(out.len() - written);
            out[written..written + len].copy_from_slice(&self.unread[..len]);
            self.unread = &self.unread[len..];
            written += len;
        }
    }
}
