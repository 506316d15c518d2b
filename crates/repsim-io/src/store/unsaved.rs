//! The work of a run without checkpoints. Its spill files stay in memory as far as an allowance goes, since making a
//! file takes longer than scoring a small layer. The others go to a temporary folder.

use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use repsim_core::{Dtype, Error, Result, Source};

use super::TemporaryFolder;

/// A growing vector takes up to this many times its length.
const GROWTH_FACTOR: usize = 2;

/// The spill files of a run that cannot be resumed.
pub struct UnsavedWork {
    /// It is made on first use.
    folder: OnceLock<io::Result<TemporaryFolder>>,
    /// The files that are in memory, by name.
    held: Mutex<HashMap<String, Arc<HeldFile>>>,
    /// What is left of the allowance, in bytes.
    free_bytes: Arc<AtomicUsize>,
}

impl UnsavedWork {
    pub(super) fn new(allowance: u64) -> Self {
        Self {
            folder: OnceLock::new(),
            held: Mutex::default(),
            free_bytes: Arc::new(AtomicUsize::new(allowance as usize)),
        }
    }

    pub(super) fn folder(&self) -> Result<&Path> {
        match self
            .folder
            .get_or_init(|| TemporaryFolder::new(&std::env::temp_dir()))
        {
            Ok(folder) => Ok(folder.path()),
            Err(cause) => Err(Error::failure(format!(
                "cannot make a temporary folder: {cause}; set TMPDIR"
            ))),
        }
    }

    /// The folder, if a file has needed it.
    pub(super) fn folder_if_made(&self) -> Option<&Path> {
        Some(self.folder.get()?.as_ref().ok()?.path())
    }

    pub(super) fn held(&self) -> MutexGuard<'_, HashMap<String, Arc<HeldFile>>> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn new_file(&self) -> HeldFile {
        HeldFile {
            bytes: Vec::new(),
            free_bytes: self.free_bytes.clone(),
        }
    }
}

/// The bytes of a spill file in memory. They count against the allowance until they are dropped.
pub(super) struct HeldFile {
    bytes: Vec<u8>,
    free_bytes: Arc<AtomicUsize>,
}

impl HeldFile {
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Appends `bytes` if the allowance has room for them, and says whether it had.
    pub fn try_append(&mut self, bytes: &[u8]) -> bool {
        let take = |free: usize| free.checked_sub(GROWTH_FACTOR * bytes.len());
        let has_room = self
            .free_bytes
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, take)
            .is_ok();
        if has_room {
            self.bytes.extend_from_slice(bytes);
        }
        has_room
    }
}

impl Drop for HeldFile {
    fn drop(&mut self) {
        self.free_bytes
            .fetch_add(GROWTH_FACTOR * self.bytes.len(), Ordering::Relaxed);
    }
}

/// A row-major matrix within a [`HeldFile`].
pub(super) struct HeldMatrix {
    pub file: Arc<HeldFile>,
    pub offset: usize,
    pub dtype: Dtype,
    pub rows: usize,
    pub columns: usize,
}

impl HeldMatrix {
    fn bytes_of(&self, rows: Range<usize>) -> Result<&[u8]> {
        let start = self.offset + rows.start * self.row_bytes();
        let bytes = self.file.bytes.get(start..start + rows.len() * self.row_bytes());
        bytes.ok_or_else(|| Error::failure("a spill file is too short"))
    }
}

impl Source for HeldMatrix {
    fn samples(&self) -> usize {
        self.rows
    }

    fn features(&self) -> usize {
        self.columns
    }

    fn dtype(&self) -> Dtype {
        self.dtype
    }

    fn read(&self, rows: Range<usize>, out: &mut [u8]) -> Result<()> {
        out.copy_from_slice(self.bytes_of(rows)?);
        Ok(())
    }

    fn in_place(&self, rows: Range<usize>) -> Result<Option<&[u8]>> {
        self.bytes_of(rows).map(Some)
    }
}
