//! Reads a part of an input file.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::sync::Arc;

use repsim_core::{Error, Result};

use crate::store::retry_if_stale;

struct OpenFile {
    path: Arc<PathBuf>,
    file: File,
}

thread_local! {
    /// The file that this thread read last. A zoo can have more files than a process may keep open,
    /// and opening one for every read is slow on a network file system.
    static LAST_FILE: RefCell<Option<OpenFile>> = const { RefCell::new(None) };
}

/// Fills `out` with the file's bytes from `offset` on.
pub fn read_at(path: &Arc<PathBuf>, offset: u64, out: &mut [u8]) -> Result<()> {
    retry_if_stale(|| try_read_at(path, offset, out)).map_err(|cause| match cause.kind() {
        io::ErrorKind::UnexpectedEof => Error::bad_file(path, "the file shrank while it was being read"),
        _ => Error::bad_file(path, cause),
    })
}

/// A failed attempt closes the file, so that the next opens it anew.
fn try_read_at(path: &Arc<PathBuf>, offset: u64, out: &mut [u8]) -> io::Result<()> {
    let mut file = match LAST_FILE.take() {
        Some(last) if Arc::ptr_eq(&last.path, path) => last.file,
        _ => File::open(&**path)?,
    };
    file.seek(SeekFrom::Start(offset))?;
    file.read_exact(out)?;
    LAST_FILE.set(Some(OpenFile {
        path: path.clone(),
        file,
    }));
    Ok(())
}
