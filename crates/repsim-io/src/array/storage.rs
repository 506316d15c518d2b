//! Where a tensor's bytes lie: in its input file, or in this process's scratch file if they cannot be read in place.
//!
//! To *unpack* an array is to write its bytes to the scratch file. Usually that decompresses them, but the numbers
//! parsed from a text table go the same way.

use std::io::Read;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use repsim_core::{Error, Result};

use super::checksum::Checksum;
use super::file::SharedFile;
use super::scratch::{ScratchRegion, Sink};

/// The most that is unpacked into memory to read an array's first rows.
const MOST_PREFIX_BYTES: u64 = 16 << 20;
/// How much is taken from a decompressor at a time.
const BLOCK_BYTES: usize = 64 << 10;

/// Bytes that can be read at any offset.
#[derive(Clone)]
pub enum Storage {
    /// A file that is read in place.
    File(Arc<SharedFile>),
    /// A file that is read in place, and whose bytes a checksum covers.
    Checked(Arc<Checksum>),
    /// A copy in the scratch file.
    Unpacked(Arc<Unpacked>),
}

/// Produces all of an array's bytes, and hands them to the sink in order, a block at a time.
type Unpack = dyn Fn(Sink) -> Result<()> + Send + Sync;

/// Bytes that are unpacked on first use, since a worker may need only some layers.
pub struct Unpacked {
    len: u64,
    unpack: Box<Unpack>,
    region: OnceLock<Result<ScratchRegion>>,
}

impl Unpacked {
    fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        let region = self
            .region
            .get_or_init(|| ScratchRegion::fill(self.len, &self.unpack));
        region.as_ref().map_err(Clone::clone)?.read_at(offset, out)
    }
}

impl Storage {
    pub fn file(path: &Path) -> Self {
        Self::File(SharedFile::new(path))
    }

    /// Storage that is unpacked on first use. `unpack` must give exactly `len` bytes, or fail before it has given more.
    pub fn lazy(len: u64, unpack: impl Fn(Sink) -> Result<()> + Send + Sync + 'static) -> Self {
        Self::Unpacked(Arc::new(Unpacked {
            len,
            unpack: Box::new(unpack),
            region: OnceLock::new(),
        }))
    }

    /// As [`Storage::lazy`], but `unpack` is called at once.
    pub fn in_scratch_file(len: u64, unpack: impl FnOnce(Sink) -> Result<()>) -> Result<Self> {
        let region = ScratchRegion::fill(len, unpack)?;
        Ok(Self::Unpacked(Arc::new(Unpacked {
            len,
            // This is never called, since `region` is set already.
            unpack: Box::new(|_| Ok(())),
            region: OnceLock::from(Ok(region)),
        })))
    }

    /// Copies bytes into the scratch file, so that they need not stay in memory.
    pub fn copy_of(bytes: &[u8]) -> Result<Self> {
        Self::in_scratch_file(bytes.len() as u64, |put| put(bytes))
    }

    /// Hands a decompressor's bytes to `put`, and fails unless there are `len` of them. `damaged` makes the error for
    /// a failed read or a wrong size.
    pub fn copy_exact(
        mut reader: impl Read,
        len: u64,
        put: Sink,
        damaged: impl Fn(&dyn std::fmt::Display) -> Error,
    ) -> Result<()> {
        let mut buffer = vec![0; BLOCK_BYTES];
        let mut remaining = len;
        loop {
            let count = reader.read(&mut buffer).map_err(|cause| damaged(&cause))?;
            if count == 0 && remaining == 0 {
                return Ok(());
            }
            if count == 0 || count as u64 > remaining {
                return Err(damaged(&"its size is not as recorded"));
            }
            put(&buffer[..count])?;
            remaining -= count as u64;
        }
    }

    /// Storage that has at least the first `len` bytes. If they are a small part of an array that is not unpacked yet,
    /// only they are unpacked. Otherwise the result is this same storage.
    pub fn prefix(&self, len: u64) -> Result<Self> {
        let Self::Unpacked(unpacked) = self else {
            return Ok(self.clone());
        };
        let is_unpacked_already = unpacked.region.get().is_some();
        let is_small_part = len <= MOST_PREFIX_BYTES.min(unpacked.len / 4);
        if is_unpacked_already || !is_small_part {
            return Ok(self.clone());
        }

        // `unpack` stops early only if its sink fails. So the sink below fails on purpose, once it has at least `len`
        // bytes but not yet the whole array.
        let has_prefix_but_not_all = |bytes: &[u8]| (len..unpacked.len).contains(&(bytes.len() as u64));
        let mut bytes = Vec::new();
        let outcome = (unpacked.unpack)(&mut |block| {
            bytes.extend_from_slice(block);
            if has_prefix_but_not_all(&bytes) {
                Err(Error::failure("enough has been unpacked"))
            } else {
                Ok(())
            }
        });

        match outcome {
            Ok(()) => {
                // The block that completed the prefix also completed the array. Keep it all, so that it need not be
                // unpacked again.
                let fill = || ScratchRegion::fill(unpacked.len, |put| put(&bytes));
                unpacked.region.get_or_init(fill);
                Ok(self.clone())
            }
            // This is the deliberate stop.
            Err(_) if has_prefix_but_not_all(&bytes) => Self::copy_of(&bytes[..len as usize]),
            Err(error) => Err(error),
        }
    }

    pub fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        match self {
            Self::File(file) => file.read_at(offset, out),
            Self::Checked(checksum) => checksum.read_at(offset, out),
            Self::Unpacked(unpacked) => unpacked.read_at(offset, out),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU64, Ordering};

    use super::*;

    /// The bytes 0, 1, … 199, which come `block_len` at a time, and a count of the bytes that were unpacked.
    fn counted(block_len: usize) -> (Storage, Arc<AtomicU64>) {
        let unpacked = Arc::new(AtomicU64::new(0));
        let counter = unpacked.clone();
        let storage = Storage::lazy(200, move |put| {
            for block in Vec::from_iter(0..200).chunks(block_len) {
                counter.fetch_add(block.len() as u64, Ordering::Relaxed);
                put(block)?;
            }
            Ok(())
        });
        (storage, unpacked)
    }

    #[test]
    fn a_look_at_the_first_bytes_unpacks_little_twice() {
        for (block_len, after_prefix, in_total) in [(10, 20, 220), (200, 200, 200)] {
            let (storage, unpacked) = counted(block_len);
            let mut bytes = [0; 2];

            storage.prefix(15).unwrap().read_at(13, &mut bytes).unwrap();
            assert_eq!(bytes, [13, 14]);
            assert_eq!(unpacked.load(Ordering::Relaxed), after_prefix);

            storage.read_at(198, &mut bytes).unwrap();
            assert_eq!(bytes, [198, 199]);
            assert_eq!(unpacked.load(Ordering::Relaxed), in_total);
        }
    }
}
