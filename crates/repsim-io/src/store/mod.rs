//! The work folder, where a run keeps its checkpoints and its spill files: the large results prepared for each layer.
//!
//! Nothing in it is locked. Each file is written under a temporary name and then renamed, and two workers that write
//! the same name write the same bytes. This module also makes the temporary files for output outside the work folder.

mod disk;
mod draft;
mod lock_scope;
mod spill;
mod temporary;
mod unsaved;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use repsim_core::Result;

pub use crate::stale::retry_if_stale;
pub use disk::{free_space, read_if_there, staged, sync_folder, write_failure, write_synced};
pub use draft::Draft;
pub use spill::{Spill, SpillWriter, TemporarySpill};
pub use temporary::{TemporaryFolder, WORK_FOLDER, temporary};
use unsaved::UnsavedWork;

/// Whether a file in a work folder has a name that a run would give it, such as `score-0-8.part` or `prepare.shards`.
pub fn is_work_file(name: &str) -> bool {
    let starts_with_stage = name.starts_with("prepare") || name.starts_with("score");
    match name.rsplit_once('.') {
        Some((_, "part" | "shards")) => starts_with_stage,
        Some((_, "spill" | "bookmark" | "gpu")) => true,
        Some((stem, "tmp")) => stem.starts_with(".repsim-"),
        _ => false,
    }
}

/// Where a run keeps its work.
#[derive(Clone)]
#[allow(missing_docs)]
pub enum Store {
    /// A run that can be resumed. `plan` identifies the run's plan, and goes into each file's [seed](Self::seed).
    Resumable { folder: PathBuf, plan: u64 },
    /// A run without checkpoints.
    Temporary(Arc<UnsavedWork>),
}

impl Store {
    /// The store of a run without checkpoints, whose spill files may take `allowance` bytes of memory.
    pub fn temporary(allowance: u64) -> Self {
        Self::Temporary(Arc::new(UnsavedWork::new(allowance)))
    }

    /// The store's folder, which is made if need be.
    pub fn folder(&self) -> Result<&Path> {
        match self {
            Self::Resumable { folder, .. } => Ok(folder),
            Self::Temporary(work) => work.folder(),
        }
    }

    /// The seed for the checksums of the file `name`. A file that was written under another name or for another plan
    /// has another seed, and so fails its checksums.
    pub fn seed(&self, name: &str) -> u64 {
        let plan = match self {
            Self::Resumable { plan, .. } => *plan,
            Self::Temporary(_) => 0,
        };
        xxhash_rust::xxh3::xxh3_64_with_seed(name.as_bytes(), plan)
    }
}
