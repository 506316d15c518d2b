//! The work folder. Nothing in it is locked: files appear by rename, and two workers that write the
//! same name write the same bytes. Also the temporary files of what is written elsewhere.

mod draft;
mod lock_scope;
mod spill;
mod temporary;

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use repsim_core::{Error, Result};
use tempfile::NamedTempFile;

pub use draft::Draft;
pub use spill::{Passing, Spill, Writer};
pub use temporary::{TemporaryFolder, WORK_FOLDER, temporary};

/// Whether a name in a work folder is one that a run gives its files.
pub fn is_ours(name: &str) -> bool {
    let of_a_stage = name.starts_with("prepare") || name.starts_with("score");
    match name.rsplit_once('.') {
        Some((_, "part" | "shards")) => of_a_stage,
        Some((_, "spill" | "bookmark" | "gpu")) => true,
        Some((stem, "tmp")) => stem.starts_with(".repsim-"),
        _ => false,
    }
}

/// Where a run keeps its work.
#[allow(missing_docs)]
pub enum Store {
    /// A run that can be resumed. `plan` tells its files from any other plan's.
    Lasting { folder: PathBuf, plan: u64 },
    /// A run without checkpoints, which makes a folder only if it must spill.
    Passing(OnceLock<io::Result<TemporaryFolder>>),
}

impl Store {
    /// For a run without checkpoints.
    pub fn passing() -> Self {
        Self::Passing(OnceLock::new())
    }

    /// Its folder, which is made if need be.
    pub fn folder(&self) -> Result<&Path> {
        match self {
            Self::Lasting { folder, .. } => Ok(folder),
            Self::Passing(made) => match made.get_or_init(|| TemporaryFolder::new(&std::env::temp_dir())) {
                Ok(folder) => Ok(folder.path()),
                Err(cause) => Err(Error::failure(format!(
                    "cannot make a temporary folder: {cause}; set TMPDIR"
                ))),
            },
        }
    }

    /// Seeds a file's checksums, so that they hold only under its own name and plan.
    pub fn seed(&self, name: &str) -> u64 {
        let plan = if let Self::Lasting { plan, .. } = self {
            *plan
        } else {
            0
        };
        xxhash_rust::xxh3::xxh3_64_with_seed(name.as_bytes(), plan)
    }
}

/// Says that a file could not be written, and what to do if the disk is full.
pub fn write_failure(path: &Path, cause: io::Error) -> Error {
    let full = matches!(
        cause.kind(),
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded | io::ErrorKind::FileTooLarge
    );
    let advice = if full {
        "; make room there and run the same command again"
    } else {
        ""
    };
    Error::failure(format!("cannot write {}: {cause}{advice}", path.display()))
}

/// Writes a file's contents, and waits until they are on disk.
pub fn write_synced(file: &File, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut writer = BufWriter::with_capacity(1 << 16, file);
    write(&mut writer)?;
    writer.into_inner()?.sync_all()
}

/// A [`temporary`] file with its contents on disk.
pub fn staged(
    folder: &Path,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<NamedTempFile> {
    let file = temporary(folder)?;
    write_synced(file.as_file(), write).map(|()| file)
}

/// Tries again where NFS says that a handle is stale, as it does once another node has replaced the file. `attempt` must
/// open the file anew.
pub fn afresh<T>(mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    for milliseconds in [0, 10, 100, 1000] {
        match attempt() {
            Err(cause) if cause.kind() == io::ErrorKind::StaleNetworkFileHandle => {
                std::thread::sleep(Duration::from_millis(milliseconds))
            }
            outcome => return outcome,
        }
    }
    attempt()
}

/// A file's bytes, or `None` if there is no such file.
pub fn read_if_there(path: &Path) -> io::Result<Option<Vec<u8>>> {
    match afresh(|| std::fs::read(path)) {
        Err(cause)
            if matches!(
                cause.kind(),
                io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
            ) =>
        {
            Ok(None)
        }
        read => read.map(Some),
    }
}

/// The bytes that this user may still write in `folder`, if its file system says.
pub fn free_space(folder: &Path) -> Option<u64> {
    fs4::available_space(folder).ok()
}

/// Makes the renames in `folder` last. Some file systems refuse, and then there is nothing more to do.
pub fn sync_folder(folder: &Path) {
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
}
