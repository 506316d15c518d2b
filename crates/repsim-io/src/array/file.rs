//! Reads a part of an input file.
//!
//! Each thread keeps the file that it read last open. A zoo can have more files than a process may keep open, and opening
//! one for every read is slow on a network file system. The handles belong to the file and not to the threads, which
//! outlive a run. So they close with it, and a deleted file gives its space back.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread::{self, ThreadId};

use repsim_core::{Error, Result};

use crate::stale::retry_if_stale;

thread_local! {
    /// The file that this thread read last.
    static LAST_FILE: RefCell<Option<LastFile>> = const { RefCell::new(None) };
}

/// Closes a thread's handle when the thread moves on to another file, or ends.
struct LastFile {
    file: Weak<SharedFile>,
    thread: ThreadId,
}

impl Drop for LastFile {
    fn drop(&mut self) {
        if let Some(file) = self.file.upgrade() {
            drop(file.take_handle(self.thread));
        }
    }
}

/// A file that any thread can read at any offset.
pub struct SharedFile {
    pub path: PathBuf,
    handles: Mutex<Vec<(ThreadId, File)>>,
}

impl SharedFile {
    pub fn new(path: &Path) -> Arc<Self> {
        Arc::new(Self {
            path: path.to_owned(),
            handles: Mutex::default(),
        })
    }

    /// Fills `out` with the file's bytes from `offset` on.
    pub fn read_at(self: &Arc<Self>, offset: u64, out: &mut [u8]) -> Result<()> {
        let thread = thread::current().id();
        LAST_FILE.with_borrow_mut(|last| {
            let is_same_file = last
                .as_ref()
                .is_some_and(|last| last.file.as_ptr() == Arc::as_ptr(self));
            if !is_same_file {
                let file = Arc::downgrade(self);
                *last = Some(LastFile { file, thread });
            }
        });
        retry_if_stale(|| self.try_read_at(thread, offset, out)).map_err(|cause| match cause.kind() {
            io::ErrorKind::UnexpectedEof => {
                Error::bad_file(&self.path, "the file shrank while it was being read")
            }
            _ => Error::bad_file(&self.path, cause),
        })
    }

    /// A failed attempt closes the handle, so that the next opens the file anew.
    fn try_read_at(&self, thread: ThreadId, offset: u64, out: &mut [u8]) -> io::Result<()> {
        let mut handle = match self.take_handle(thread) {
            Some(handle) => handle,
            None => File::open(&self.path)?,
        };
        handle.seek(SeekFrom::Start(offset))?;
        handle.read_exact(out)?;
        self.handles().push((thread, handle));
        Ok(())
    }

    /// The thread's handle, if it has one.
    fn take_handle(&self, thread: ThreadId) -> Option<File> {
        let mut handles = self.handles();
        let index = handles.iter().position(|&(owner, _)| owner == thread)?;
        let (_, handle) = handles.swap_remove(index);
        Some(handle)
    }

    fn handles(&self) -> MutexGuard<'_, Vec<(ThreadId, File)>> {
        self.handles.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_keeps_only_its_last_file_open_and_the_file_owns_the_handle() {
        let stored = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(stored.path(), "abc").unwrap();
        let files = [SharedFile::new(stored.path()), SharedFile::new(stored.path())];
        let mut byte = [0];
        for file in [&files[0], &files[1], &files[1]] {
            file.read_at(1, &mut byte).unwrap();
            assert_eq!(&byte, b"b");
        }
        assert_eq!(files.each_ref().map(|file| file.handles().len()), [0, 1]);

        let file = files[0].clone();
        let reader = thread::spawn(move || file.read_at(0, &mut [0]));
        reader.join().unwrap().unwrap();
        assert_eq!(files[0].handles().len(), 0);

        let last = Arc::downgrade(&files[1]);
        drop(files);
        assert!(last.upgrade().is_none());
    }
}
