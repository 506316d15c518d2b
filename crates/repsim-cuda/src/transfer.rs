//! Copies between host and device.

use std::ops::Range;

use cudarc::driver::{CudaEvent, CudaStream, sys};
use rayon::prelude::*;
use repsim_core::{Layer, Result};

use crate::Cuda;
use crate::backend::spans;
use crate::error::{During, lock};
use crate::memory::Buffer;
use crate::pinned::Pinned;

/// The least that is worth handing to another thread to read.
const LEAST_READ: usize = 128 << 10;

impl Cuda {
    /// Lends the one of two pinned buffers that has rested longer, so that the host fills one while the
    /// device drains the other. No lock is held meanwhile, because a waiting rayon thread runs other tasks.
    fn borrow_pinned(&self, len: usize) -> Result<Pinned> {
        let mut queue = lock(&self.resources.pinned);
        let largest = queue.iter().map(|pinned| pinned.len).max().unwrap_or(0);
        let grown = len.next_power_of_two().min(self.piece).max(len);
        let size = if len <= largest { largest } else { grown };
        // Every idle buffer that is too small is replaced now, so that a repeat of this call never has to pin memory.
        for pinned in queue.iter_mut().filter(|pinned| pinned.len < len) {
            *pinned = Pinned::new(&self.stream, size)?;
        }
        let rested = if queue.len() < 2 { None } else { queue.pop_front() };
        rested.map_or_else(|| Pinned::new(&self.stream, size), Ok)
    }

    /// Copies `len` bytes, which `produce` writes, to `offset` of `buffer`.
    pub(crate) fn stage(
        &self,
        buffer: &Buffer,
        offset: usize,
        len: usize,
        produce: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<()> {
        let to = buffer.span(offset, len)?;
        let mut pinned = self.borrow_pinned(len)?;
        produce(&mut pinned.bytes()?[..len])?;
        // SAFETY: both sides hold `len` bytes.
        unsafe { pinned.upload(&self.resources.uploads, &self.stream, to, len) }.during("upload")?;
        lock(&self.resources.pinned).push_back(pinned);
        Ok(())
    }

    /// Reads `rows` of `layer` on the current pool's threads, to `offset` of `buffer`.
    pub(crate) fn read_rows(
        &self,
        layer: &Layer,
        rows: Range<usize>,
        buffer: &Buffer,
        offset: usize,
    ) -> Result<()> {
        let row_bytes = layer.row_bytes();
        for piece in spans(rows.clone(), (self.piece / row_bytes).max(1)) {
            let share = piece
                .len()
                .div_ceil(rayon::current_num_threads())
                .max(LEAST_READ.div_ceil(row_bytes));
            self.stage(
                buffer,
                offset + (piece.start - rows.start) * row_bytes,
                piece.len() * row_bytes,
                |bytes| {
                    bytes
                        .par_chunks_mut(share * row_bytes)
                        .enumerate()
                        .try_for_each(|(k, out)| {
                            let first = piece.start + k * share;
                            layer.read(first..first + out.len() / row_bytes, out)
                        })
                },
            )?;
        }
        Ok(())
    }

    /// Hands `bytes` of `buffer` to `sink` in order, in pieces that are aligned for any number type.
    pub(crate) fn drain(
        &self,
        buffer: &Buffer,
        bytes: Range<usize>,
        sink: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        self.drain_on(&self.stream, buffer, bytes, sink)
    }

    /// The same for bytes that stay as they are from `ready` on. Later kernels neither hold up the copies nor wait for them.
    pub(crate) fn drain_beside(
        &self,
        ready: &CudaEvent,
        buffer: &Buffer,
        bytes: Range<usize>,
        sink: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let stream = &self.resources.downloads;
        stream.wait(ready).during("order a download")?;
        self.drain_on(stream, buffer, bytes, sink)
    }

    /// Each piece is copied while the one before is in the sink. No copy outlasts the call, since pinned memory waits for
    /// its own before it is dropped.
    fn drain_on(
        &self,
        stream: &CudaStream,
        buffer: &Buffer,
        bytes: Range<usize>,
        sink: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let start = |piece: Range<usize>| {
            let from = buffer.span(piece.start, piece.len())?;
            let len = piece.len();
            let pinned = self.borrow_pinned(len)?;
            stream.wait(&pinned.copied).during("order a download")?;
            // SAFETY: both sides hold `len` bytes. The stream has waited for earlier copies from the pinned memory, and
            // the event keeps the host away until this one is done.
            unsafe { sys::cuMemcpyDtoHAsync_v2(pinned.start.cast(), from, len, stream.cu_stream()) }
                .during("download")?;
            pinned
                .copied
                .record(stream)
                .during("record a download")
                .map(|()| (pinned, len))
        };
        let mut copies = spans(bytes, self.piece).map(start);
        let mut next = copies.next().transpose()?;
        while let Some((mut pinned, len)) = next {
            next = copies.next().transpose()?;
            sink(&pinned.bytes()?[..len])?;
            lock(&self.resources.pinned).push_back(pinned);
        }
        Ok(())
    }

    /// Appends the first `len` values of `buffer` to `values`.
    pub(crate) fn receive_into(&self, buffer: &Buffer, len: usize, values: &mut Vec<f64>) -> Result<()> {
        values.reserve(len);
        self.drain(buffer, 0..8 * len, &mut |bytes| {
            values.extend(bytes.as_chunks().0.iter().copied().map(f64::from_le_bytes));
            Ok(())
        })
    }

    /// Adds the integers at the start of `buffer` to `counts`.
    pub(crate) fn add_counts(&self, buffer: &Buffer, counts: &mut [u64]) -> Result<()> {
        let bytes = size_of_val(counts);
        let mut counts = counts.iter_mut();
        self.drain(buffer, 0..bytes, &mut |piece| {
            let pairs = piece.as_chunks().0.iter().zip(&mut counts);
            pairs.for_each(|(found, count)| *count += u64::from_le_bytes(*found));
            Ok(())
        })
    }

    /// Cuts the start of `buffer` into parts with so many values each, and converts them on all threads. `convert` gets a
    /// part's index and its values. Parts that fit in one piece are read straight from the pinned memory.
    pub(crate) fn receive_parts<T: Send>(
        &self,
        buffer: &Buffer,
        lengths: &[usize],
        convert: impl Fn(usize, &[f64]) -> T + Sync,
    ) -> Result<Vec<T>> {
        let convert_all = |mut rest: &[f64]| -> Vec<T> {
            let parts = Vec::from_iter(lengths.iter().filter_map(|&len| rest.split_off(..len)));
            parts
                .into_par_iter()
                .enumerate()
                .map(|(index, part)| convert(index, part))
                .collect()
        };
        let total = lengths.iter().sum();
        let bytes = size_of::<f64>() * total;
        if !(1..=self.piece).contains(&bytes) {
            return Ok(convert_all(&self.receive(buffer, total)?));
        }
        let mut converted = Vec::new();
        self.drain(buffer, 0..bytes, &mut |piece| {
            converted = convert_all(bytemuck::cast_slice(piece));
            Ok(())
        })?;
        Ok(converted)
    }

    pub(crate) fn receive(&self, buffer: &Buffer, len: usize) -> Result<Vec<f64>> {
        let mut values = Vec::new();
        self.receive_into(buffer, len, &mut values)?;
        Ok(values)
    }
}
