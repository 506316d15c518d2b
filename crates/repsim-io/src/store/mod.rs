//! The work folder. Nothing in it is locked: files appear by rename, and two workers that write the
//! same name write the same bytes. This module also makes the temporary files for what is written elsewhere.

mod disk;
mod draft;
mod lock_scope;
mod spill;
mod temporary;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use repsim_core::{Error, Result};

pub use disk::{free_space, read_if_there, retry_if_stale, staged, sync_folder, write_failure, write_synced};
pub use draft::Draft;
pub use spill::{Spill, SpillWriter, TemporarySpill};
pub use temporary::{TemporaryFolder, WORK_FOLDER, temporary};

/// Whether a file in a work folder has a name that a run would give it, such as `score-0-8.part` or `prepare.shards`.
pub fn is_work_file(name: &str) -> bool {
    let is_of_a_stage = name.starts_with("prepare") || name.starts_with("score");
    match name.rsplit_once('.') {
        Some((_, "part" | "shards")) => is_of_a_stage,
        Some((_, "spill" | "bookmark" | "gpu")) => true,
        Some((stem, "tmp")) => stem.starts_with(".repsim-"),
        _ => false,
    }
}

/// Where a run keeps its work.
#[allow(missing_docs)]
pub enum Store {
    /// A run that can be resumed. `plan` identifies the run's plan, so that another plan's files are told apart.
    Resumable { folder: PathBuf, plan: u64 },
    /// A run without checkpoints, which makes a folder only if it must spill.
    Temporary(OnceLock<io::Result<TemporaryFolder>>),
}

impl Store {
    /// The store of a run without checkpoints.
    pub fn temporary() -> Self {
        Self::Temporary(OnceLock::new())
    }

    /// The store's folder, which is made if need be.
    pub fn folder(&self) -> Result<&Path> {
        match self {
            Self::Resumable { folder, .. } => Ok(folder),
            Self::Temporary(folder) => {
                match folder.get_or_init(|| TemporaryFolder::new(&std::env::temp_dir())) {
                    Ok(folder) => Ok(folder.path()),
                    Err(cause) => Err(Error::failure(format!(
                        "cannot make a temporary folder: {cause}; set TMPDIR"
                    ))),
                }
            }
        }
    }

    /// The seed for the checksums of the file `name`. They fail if the file has another name or comes from another
    /// plan.
    pub fn seed(&self, name: &str) -> u64 {
        let plan = match self {
            Self::Resumable { plan, .. } => *plan,
            Self::Temporary(_) => 0,
        };
        xxhash_rust::xxh3::xxh3_64_with_seed(name.as_bytes(), plan)
    }
}
