//! Sends tables and vectors to the device through pinned memory, so that no copy makes the host wait for the kernels.

use bytemuck::Pod;
use cudarc::driver::sys;
use repsim_core::Result;

use crate::Cuda;
use crate::error::{During, lock};
use crate::memory::Buffer;
use crate::pinned::{Outbox, Pinned};

impl Cuda {
    /// Puts `parts` on the device, end to end. Small ones share a copy.
    pub(crate) fn send<T: Pod>(&self, parts: &[&[T]]) -> Result<Buffer> {
        let total = parts.iter().map(|part| size_of_val(*part)).sum();
        let buffer = self.allocate(total)?;
        let size = self.piece.min(4 << 20);
        let mut sent = 0;
        let mut parts = parts.iter();
        let mut rest = &[][..];
        let Outbox { halves, used } = &mut *lock(&self.resources.outbox);
        while sent < total {
            if *used == size {
                halves.swap(0, 1);
                halves[0]
                    .iter_mut()
                    .try_for_each(|rested| rested.bytes().map(drop))?;
                *used = 0;
            }
            let pinned = halves[0]
                .take()
                .map_or_else(|| Pinned::new(&self.stream, size), Ok)?;
            let pinned = halves[0].insert(pinned);
            let len = (total - sent).min(size - *used);
            let from = pinned.start.wrapping_add(*used);
            let to = buffer.span(sent, len)?;
            // SAFETY: the bytes lie in the pinned memory, and no copy has been given them since the last wait.
            let mut room = unsafe { std::slice::from_raw_parts_mut(from, len) };
            while !room.is_empty() {
                if rest.is_empty() {
                    rest = parts.next().map_or(&[], |part| bytemuck::cast_slice(part));
                }
                let (now, later) = room.split_at_mut(rest.len().min(room.len()));
                now.copy_from_slice(&rest[..now.len()]);
                (rest, room) = (&rest[now.len()..], later);
            }
            (sent, *used) = (sent + len, (*used + len).next_multiple_of(64));
            // SAFETY: both sides hold `len` bytes, and `copied` keeps the host from using these again until they are copied.
            unsafe { sys::cuMemcpyHtoDAsync_v2(to, from.cast(), len, self.enter()?) }.during("upload")?;
            pinned.copied.record(&self.stream).during("record an upload")?;
        }
        Ok(buffer)
    }
}
