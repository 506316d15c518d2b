//! The unnamed temporary file that holds every unpacked array of this process, each in a region of its own.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use repsim_core::{Error, Result};

const WRITE_BUFFER_BYTES: usize = 64 << 10;

/// A callback that takes the next block of an array's bytes. Variables of this type are called `put`.
pub type Sink<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;

/// The file has no name, so the system deletes it once it is closed, even if the process is killed.
struct ScratchFile {
    file: Mutex<File>,
    /// Where the next region starts.
    end: AtomicU64,
}

/// The scratch file in use, and the process that made it.
struct SharedFile {
    process_id: u32,
    file: Weak<ScratchFile>,
}

fn scratch_error(cause: io::Error) -> Error {
    Error::failure(format!(
        "cannot unpack an input in {}: {cause}; make room there, or set TMPDIR",
        std::env::temp_dir().display()
    ))
}

impl ScratchFile {
    /// This process's scratch file, which is made if there is none.
    fn shared() -> io::Result<Arc<Self>> {
        static SHARED: Mutex<SharedFile> = Mutex::new(SharedFile {
            process_id: 0,
            file: Weak::new(),
        });
        let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);

        // A forked child must not share its parent's file, or their regions would overlap.
        let process_id = std::process::id();
        if shared.process_id == process_id
            && let Some(scratch) = shared.file.upgrade()
        {
            return Ok(scratch);
        }

        let scratch = Arc::new(Self {
            file: Mutex::new(tempfile::tempfile()?),
            end: AtomicU64::new(0),
        });
        *shared = SharedFile {
            process_id,
            file: Arc::downgrade(&scratch),
        };
        Ok(scratch)
    }

    /// Locks the file, seeks to `offset`, and does `work` there.
    fn at_offset<R>(&self, offset: u64, work: impl FnOnce(&mut File) -> io::Result<R>) -> io::Result<R> {
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        file.seek(SeekFrom::Start(offset))?;
        work(&mut file)
    }
}

/// Keeps its own position in the file, so that several threads can fill their regions at once.
struct RegionWriter<'a> {
    scratch: &'a ScratchFile,
    position: u64,
}

impl Write for RegionWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.scratch.at_offset(self.position, |file| file.write(bytes))?;
        self.position += count as u64;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The bytes of one array in the scratch file.
pub struct ScratchRegion {
    scratch: Arc<ScratchFile>,
    start: u64,
}

impl ScratchRegion {
    /// Reserves `len` bytes, and fills them with the blocks that `unpack` hands to its sink.
    pub fn fill(len: u64, unpack: impl FnOnce(Sink) -> Result<()>) -> Result<Self> {
        let scratch = ScratchFile::shared().map_err(scratch_error)?;
        let start = scratch.end.fetch_add(len, Ordering::Relaxed);

        let writer = RegionWriter {
            scratch: &scratch,
            position: start,
        };
        let mut writer = BufWriter::with_capacity(WRITE_BUFFER_BYTES, writer);
        unpack(&mut |bytes| writer.write_all(bytes).map_err(scratch_error))?;
        writer.flush().map_err(scratch_error)?;
        drop(writer);

        Ok(Self { scratch, start })
    }

    pub fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        self.scratch
            .at_offset(self.start + offset, |file| file.read_exact(out))
            .map_err(scratch_error)
    }
}
