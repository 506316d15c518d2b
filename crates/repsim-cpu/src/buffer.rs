use std::marker::PhantomData;
use std::ops::{Deref, DerefMut, Range};

use bytemuck::Pod;
use memmap2::MmapMut;
use repsim_core::{Error, Result};

/// Zeroed memory that is aligned for any vector.
pub struct Buffer<T> {
    memory: Memory,
    element: PhantomData<T>,
}

enum Memory {
    /// The aligned part of a small allocation.
    Heap(Vec<u8>, Range<usize>),
    /// Straight from the system, so that it can have huge pages and leaves the resident set when dropped.
    Mapped(MmapMut),
}

impl<T: Pod> Buffer<T> {
    pub fn new(len: usize) -> Result<Self> {
        let bytes = len.saturating_mul(size_of::<T>());
        let memory = if bytes < 1 << 20 {
            let heap = vec![0; bytes + 64];
            let start = heap.as_ptr().addr().wrapping_neg() % 64;
            Memory::Heap(heap, start..start + bytes)
        } else {
            let map = MmapMut::map_anon(bytes).map_err(|cause| {
                Error::failure(format!("cannot allocate {bytes} bytes: {cause}; lower ⟦memory⟧"))
            })?;
            // Only a hint: the memory works without it.
            #[cfg(target_os = "linux")]
            let _ = map.advise(memmap2::Advice::HugePage);
            Memory::Mapped(map)
        };
        Ok(Self {
            memory,
            element: PhantomData,
        })
    }
}

/// Makes the first writes to a large, fresh array quicker. It is only a hint, and the memory works without it.
pub fn ask_for_huge_pages<T: Pod>(values: &mut [T]) {
    #[cfg(target_os = "linux")]
    {
        const HUGE_PAGE: usize = 2 << 20;
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(values);
        let unaligned = bytes.as_ptr().align_offset(HUGE_PAGE).min(bytes.len());
        let (pages, _) = bytes[unaligned..].as_chunks_mut::<HUGE_PAGE>();
        if !pages.is_empty() {
            // SAFETY: the pages lie in the array, and this advice leaves their contents as they are.
            unsafe { libc::madvise(pages.as_mut_ptr().cast(), size_of_val(pages), libc::MADV_HUGEPAGE) };
        }
    }
}

impl<T: Pod> Deref for Buffer<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        bytemuck::cast_slice(match &self.memory {
            Memory::Heap(heap, part) => &heap[part.clone()],
            Memory::Mapped(map) => map,
        })
    }
}

impl<T: Pod> DerefMut for Buffer<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(match &mut self.memory {
            Memory::Heap(heap, part) => &mut heap[part.clone()],
            Memory::Mapped(map) => map,
        })
    }
}
