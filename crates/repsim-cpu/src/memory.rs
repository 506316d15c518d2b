//! Aligned bytes, from the heap or straight from the system.

use std::ops::{Deref, DerefMut, Range};

use bytemuck::Pod;
use memmap2::MmapMut;
use repsim_core::{Error, Result};

/// The bytes in a cache line, and in the widest vector register.
pub const CACHE_LINE: usize = 64;

/// At least this many bytes are mapped from the system. Fewer come from the heap.
const MIN_MAPPED_BYTES: usize = 1 << 20;

/// Bytes that are aligned for any vector.
pub enum Memory {
    /// A small allocation, of which only the `aligned` part is used.
    Heap { bytes: Vec<u8>, aligned: Range<usize> },
    /// Straight from the system, so that it can have huge pages and leaves the resident set when dropped.
    Mapped(MmapMut),
}

impl Memory {
    pub const EMPTY: Self = Self::Heap {
        bytes: Vec::new(),
        aligned: 0..0,
    };

    pub fn zeroed(byte_count: usize) -> Result<Self> {
        if byte_count < MIN_MAPPED_BYTES {
            Ok(Self::heap(byte_count))
        } else {
            Self::mapped(byte_count)
        }
    }

    fn heap(byte_count: usize) -> Self {
        let bytes = vec![0; byte_count + CACHE_LINE];
        // The distance from the allocation's address up to the next multiple of a cache line.
        let start = bytes.as_ptr().addr().wrapping_neg() % CACHE_LINE;
        Self::Heap {
            bytes,
            aligned: start..start + byte_count,
        }
    }

    fn mapped(byte_count: usize) -> Result<Self> {
        let map = MmapMut::map_anon(byte_count).map_err(|cause| {
            Error::failure(format!(
                "cannot allocate {byte_count} bytes: {cause}; lower ⟦memory⟧"
            ))
        })?;
        // Only a hint: the memory works without it.
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::HugePage);
        Ok(Self::Mapped(map))
    }
}

impl Deref for Memory {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Heap { bytes, aligned } => &bytes[aligned.clone()],
            Self::Mapped(map) => map,
        }
    }
}

impl DerefMut for Memory {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Heap { bytes, aligned } => &mut bytes[aligned.clone()],
            Self::Mapped(map) => map,
        }
    }
}

/// Makes the first writes to a large, fresh array quicker. It is only a hint, and the memory works without it.
pub fn ask_for_huge_pages<T: Pod>(values: &mut [T]) {
    #[cfg(target_os = "linux")]
    {
        const HUGE_PAGE: usize = 2 << 20;
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(values);
        let page_boundary = bytes.as_ptr().align_offset(HUGE_PAGE).min(bytes.len());
        let (pages, _) = bytes[page_boundary..].as_chunks_mut::<HUGE_PAGE>();
        if !pages.is_empty() {
            // SAFETY: the pages lie in the array, and this advice leaves their contents as they are.
            unsafe { libc::madvise(pages.as_mut_ptr().cast(), size_of_val(pages), libc::MADV_HUGEPAGE) };
        }
    }
}
