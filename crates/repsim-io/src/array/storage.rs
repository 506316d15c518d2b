//! Where a tensor's bytes lie: in its file, or in a temporary one if they cannot be read in place.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};

use repsim_core::{Error, Result};

use super::checksum::Checksum;
use super::file;

/// The most that is unpacked into memory for a look at an array's first rows.
const MOST_PREFIX_BYTES: u64 = 16 << 20;

#[derive(Clone)]
pub enum Storage {
    File(Arc<PathBuf>),
    /// The file, where a checksum covers the bytes.
    Checked(Arc<Checksum>),
    Unpacked(Arc<Unpacked>),
}

/// Hands all the bytes, in order, to a function.
type Unpack = dyn Fn(&mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> + Send + Sync;

/// Bytes that are made on first use, since a worker may need only some layers.
pub struct Unpacked {
    len: u64,
    unpack: Box<Unpack>,
    place: OnceLock<Result<(Arc<Scratch>, u64)>>,
}

/// One unnamed file for all that is unpacked. It is gone once nothing uses it, however the process ends.
struct Scratch {
    file: Mutex<File>,
    end: AtomicU64,
}

fn no_room(cause: io::Error) -> Error {
    Error::failure(format!(
        "cannot unpack an input in {}: {cause}; make room there, or set TMPDIR",
        std::env::temp_dir().display()
    ))
}

impl Scratch {
    fn shared() -> io::Result<Arc<Self>> {
        // A forked child must not share its parent's file, or their regions would overlap.
        static SHARED: Mutex<(u32, Weak<Scratch>)> = Mutex::new((0, Weak::new()));
        let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
        let scratch = match shared.1.upgrade().filter(|_| shared.0 == std::process::id()) {
            Some(scratch) => scratch,
            None => Arc::new(Self {
                file: Mutex::new(tempfile::tempfile()?),
                end: AtomicU64::new(0),
            }),
        };
        *shared = (std::process::id(), Arc::downgrade(&scratch));
        Ok(scratch)
    }

    fn at<R>(&self, offset: u64, work: impl FnOnce(&mut File) -> io::Result<R>) -> io::Result<R> {
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        file.seek(SeekFrom::Start(offset))?;
        work(&mut file)
    }
}

struct Region<'a>(&'a Scratch, u64);

impl Write for Region<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0
            .at(self.1, |file| file.write(bytes))
            .inspect(|&count| self.1 += count as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Unpacked {
    fn fill(
        len: u64,
        unpack: impl FnOnce(&mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()>,
    ) -> Result<(Arc<Scratch>, u64)> {
        let scratch = Scratch::shared().map_err(no_room)?;
        let start = scratch.end.fetch_add(len, Ordering::Relaxed);
        let mut writer = BufWriter::with_capacity(1 << 16, Region(&scratch, start));
        unpack(&mut |bytes| writer.write_all(bytes).map_err(no_room))?;
        writer.flush().map_err(no_room)?;
        drop(writer);
        Ok((scratch, start))
    }
}

impl Storage {
    pub fn file(path: &Path) -> Self {
        Self::File(Arc::new(path.to_owned()))
    }

    /// `unpack` must give exactly `len` bytes, or fail before it has given more.
    pub fn lazy(
        len: u64,
        unpack: impl Fn(&mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self::Unpacked(Arc::new(Unpacked {
            len,
            unpack: Box::new(unpack),
            place: OnceLock::new(),
        }))
    }

    /// The same, at once.
    pub fn filled(
        len: u64,
        unpack: impl FnOnce(&mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()>,
    ) -> Result<Self> {
        let place = Ok(Unpacked::fill(len, unpack)?).into();
        Ok(Self::Unpacked(Arc::new(Unpacked {
            len,
            unpack: Box::new(|_| Ok(())),
            place,
        })))
    }

    /// Moves bytes out of memory.
    pub fn of(bytes: &[u8]) -> Result<Self> {
        Self::filled(bytes.len() as u64, |put| put(bytes))
    }

    /// The `len` bytes that a decompressor gives. `damaged` words its faults.
    pub fn pour(
        mut reader: impl Read,
        len: u64,
        put: &mut dyn FnMut(&[u8]) -> Result<()>,
        damaged: impl Fn(&dyn std::fmt::Display) -> Error,
    ) -> Result<()> {
        let mut buffer = vec![0; 1 << 16];
        let mut left = len;
        loop {
            match reader.read(&mut buffer).map_err(|cause| damaged(&cause))? {
                0 if left == 0 => return Ok(()),
                count if count == 0 || count as u64 > left => {
                    return Err(damaged(&"its size is not as recorded"));
                }
                count => (left, ()) = (left - count as u64, put(&buffer[..count])?),
            }
        }
    }

    /// Storage that has at least its first `len` bytes. Bytes that are still to be made are made only that far, if that is
    /// a small part of them.
    pub fn prefix(&self, len: u64) -> Result<Self> {
        let Self::Unpacked(unpacked) = self else {
            return Ok(self.clone());
        };
        if unpacked.place.get().is_some() || len > MOST_PREFIX_BYTES.min(unpacked.len / 4) {
            return Ok(self.clone());
        }
        let mut bytes = Vec::new();
        let outcome = (unpacked.unpack)(&mut |more| {
            bytes.extend_from_slice(more);
            let has_enough = (len..unpacked.len).contains(&(bytes.len() as u64));
            if has_enough {
                Err(Error::failure("enough has been unpacked"))
            } else {
                Ok(())
            }
        });
        if outcome.is_ok() {
            // It all came in one piece, which need not be unpacked again.
            unpacked
                .place
                .get_or_init(|| Unpacked::fill(unpacked.len, |put| put(&bytes)));
            return Ok(self.clone());
        }
        if (len..unpacked.len).contains(&(bytes.len() as u64)) {
            Self::of(&bytes[..len as usize])
        } else {
            outcome.map(|()| self.clone())
        }
    }

    pub fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        match self {
            Self::File(path) => file::read_at(path, offset, out),
            Self::Checked(checksum) => checksum.read_at(offset, out),
            Self::Unpacked(unpacked) => {
                let place = unpacked
                    .place
                    .get_or_init(|| Unpacked::fill(unpacked.len, &unpacked.unpack));
                let (scratch, start) = place.as_ref().map_err(Clone::clone)?;
                scratch
                    .at(start + offset, |file| file.read_exact(out))
                    .map_err(no_room)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The bytes 0, 1, … 199, which come `piece` at a time, and a count of those that were made.
    fn counted(piece: usize) -> (Storage, Arc<AtomicU64>) {
        let made = Arc::new(AtomicU64::new(0));
        let counter = made.clone();
        let storage = Storage::lazy(200, move |put| {
            Vec::from_iter(0..200).chunks(piece).try_for_each(|bytes| {
                counter.fetch_add(bytes.len() as u64, Ordering::Relaxed);
                put(bytes)
            })
        });
        (storage, made)
    }

    #[test]
    fn a_look_at_the_first_bytes_unpacks_little_twice() {
        for (piece, after_the_look, in_all) in [(10, 20, 220), (200, 200, 200)] {
            let (storage, made) = counted(piece);
            let mut bytes = [0; 2];
            storage.prefix(15).unwrap().read_at(13, &mut bytes).unwrap();
            assert_eq!((bytes, made.load(Ordering::Relaxed)), ([13, 14], after_the_look));
            storage.read_at(198, &mut bytes).unwrap();
            assert_eq!((bytes, made.load(Ordering::Relaxed)), ([198, 199], in_all));
        }
    }
}
