//! Reads and writes that hold up on a cluster: synced writes, retries on NFS, and errors that say when a disk is full.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use repsim_core::Error;
use tempfile::NamedTempFile;

use super::temporary::temporary;
use crate::stale::retry_if_stale;

const WRITE_BUFFER_BYTES: usize = 64 << 10;

/// Says that a file could not be written, and what to do if the disk is full.
pub fn write_failure(path: &Path, cause: io::Error) -> Error {
    let is_full = matches!(
        cause.kind(),
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded | io::ErrorKind::FileTooLarge
    );
    let advice = if is_full {
        "; make room there and run the same command again"
    } else {
        ""
    };
    Error::failure(format!("cannot write {}: {cause}{advice}", path.display()))
}

/// Writes a file's contents, and waits until they are on disk.
pub fn write_synced(file: &File, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut writer = BufWriter::with_capacity(WRITE_BUFFER_BYTES, file);
    write(&mut writer)?;
    writer.into_inner()?.sync_all()
}

/// Writes a [`temporary`] file in `folder`, and syncs it to disk. The caller renames it to its final path.
pub fn staged(
    folder: &Path,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<NamedTempFile> {
    let file = temporary(folder)?;
    write_synced(file.as_file(), write)?;
    Ok(file)
}

/// A file's bytes, or `None` if there is no such file.
pub fn read_if_there(path: &Path) -> io::Result<Option<Vec<u8>>> {
    let is_absent = |cause: &io::Error| {
        matches!(
            cause.kind(),
            io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
        )
    };
    match retry_if_stale(|| std::fs::read(path)) {
        Ok(bytes) => Ok(Some(bytes)),
        Err(cause) if is_absent(&cause) => Ok(None),
        Err(cause) => Err(cause),
    }
}

/// The bytes that this user may still write in `folder`, if its file system says.
pub fn free_space(folder: &Path) -> Option<u64> {
    fs4::available_space(folder).ok()
}

/// Makes the renames in `folder` survive a crash. Some file systems refuse, and then there is nothing more to do.
pub fn sync_folder(folder: &Path) {
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
}
