//! Reads a part of an input file.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::sync::Arc;

use repsim_core::{Error, Result};

use crate::store::afresh;

thread_local! {
    /// The file that this thread read last. A zoo can have more files than a process may keep open,
    /// and opening one for every read is slow on a network file system.
    static OPEN: RefCell<Option<(Arc<PathBuf>, File)>> = const { RefCell::new(None) };
}

pub fn read_at(path: &Arc<PathBuf>, offset: u64, out: &mut [u8]) -> Result<()> {
    afresh(|| attempt(path, offset, out)).map_err(|cause| match cause.kind() {
        io::ErrorKind::UnexpectedEof => Error::bad_file(path, "the file shrank while it was being read"),
        _ => Error::bad_file(path, cause),
    })
}

fn attempt(path: &Arc<PathBuf>, offset: u64, out: &mut [u8]) -> io::Result<()> {
    let mut file = match OPEN.take() {
        Some((open, file)) if Arc::ptr_eq(&open, path) => file,
        _ => File::open(&**path)?,
    };
    file.seek(SeekFrom::Start(offset))?;
    file.read_exact(out)?;
    OPEN.set(Some((path.clone(), file)));
    Ok(())
}
