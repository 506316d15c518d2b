//! Writes a file so that it appears whole or not at all. Where the file system allows, the file has no name until it is
//! complete, so that a killed process leaves nothing behind.

use std::fs::File;
use std::io::{self, Seek};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::temporary::{clear_abandoned, name_in, temporary};

/// A file that is being written.
pub struct Draft {
    folder: PathBuf,
    file: DraftFile,
}

enum DraftFile {
    /// Linux's `O_TMPFILE`, which disappears with its process.
    Unnamed(File),
    /// A named temporary file, for a file system without `O_TMPFILE`, such as NFS.
    Named(NamedTempFile),
}

impl Draft {
    /// An empty draft, for a file in `folder`.
    pub fn new(folder: &Path) -> io::Result<Self> {
        let file = match unnamed::create(folder) {
            Ok(file) => {
                // In the other branch, `temporary` does this clearing.
                clear_abandoned(folder);
                DraftFile::Unnamed(file)
            }
            Err(_) => DraftFile::Named(temporary(folder)?),
        };
        Ok(Self {
            folder: folder.into(),
            file,
        })
    }

    /// Where to write.
    pub fn file(&self) -> &File {
        match &self.file {
            DraftFile::Unnamed(file) => file,
            DraftFile::Named(file) => file.as_file(),
        }
    }

    /// Makes the draft appear at `path`, in place of any file there.
    pub fn publish(self, path: &Path) -> io::Result<()> {
        let file = match self.file {
            DraftFile::Named(file) => {
                file.persist(path)?;
                return Ok(());
            }
            DraftFile::Unnamed(file) => file,
        };
        if unnamed::link(&file, path).is_ok() {
            return Ok(());
        }

        // Linking fails if `path` exists already. So link under a temporary name, and rename that.
        match name_in(&self.folder, &file, |name| unnamed::link(&file, name)) {
            Ok(linked) => linked.persist(path)?,
            Err(_) => {
                named_copy(file, &self.folder)?.persist(path)?;
            }
        }
        Ok(())
    }
}

/// Copies an unnamed file into a named one, for a system that refuses links.
fn named_copy(mut file: File, folder: &Path) -> io::Result<NamedTempFile> {
    let copy = temporary(folder)?;
    file.rewind()?;
    io::copy(&mut file, &mut copy.as_file())?;
    copy.as_file().sync_all()?;
    Ok(copy)
}

#[cfg(target_os = "linux")]
mod unnamed {
    use std::fs::File;
    use std::io;
    use std::os::fd::AsRawFd;
    use std::path::Path;

    use rustix::fs::{AtFlags, CWD, Mode, OFlags};

    pub fn create(folder: &Path) -> io::Result<File> {
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        // As with any new file, the user's umask narrows these permissions.
        let read_write_for_all = Mode::from(0o666);
        Ok(rustix::fs::open(folder, flags, read_write_for_all)?.into())
    }

    pub fn link(file: &File, path: &Path) -> io::Result<()> {
        // An unnamed file can be reached only through its descriptor's entry in `/proc`.
        let descriptor = format!("/proc/self/fd/{}", file.as_raw_fd());
        Ok(rustix::fs::linkat(
            CWD,
            descriptor,
            CWD,
            path,
            AtFlags::SYMLINK_FOLLOW,
        )?)
    }
}

#[cfg(not(target_os = "linux"))]
mod unnamed {
    use std::fs::File;
    use std::io;
    use std::path::Path;

    pub fn create(_: &Path) -> io::Result<File> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn link(_: &File, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
