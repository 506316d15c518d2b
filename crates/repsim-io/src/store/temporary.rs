//! Temporary files with a name, and how those of a killed process are cleared.
//!
//! In the work folder, the merge stage clears them. Anywhere else, a writer locks its file for as long as it lives, and
//! the next writer in that folder removes the unlocked files.
//!
//! On a cluster, not every process sees every lock. So a file's name includes its lock's [scope](lock_scope), the set
//! of processes that can see it, and a writer removes only files of its own scope.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::Path;

use tempfile::{Builder, NamedTempFile, TempDir};

use super::lock_scope;

/// The subfolder of a result folder that holds work in progress.
pub const WORK_FOLDER: &str = "repsim-work";

const PREFIX: &str = ".repsim-";
const SUFFIX: &str = ".tmp";
const RANDOM_LETTERS: usize = 12;
/// A [`TemporaryFolder`] is named like its lock file, with this extension in place of `tmp`.
const FOLDER_EXTENSION: &str = "d";

/// `.repsim-SCOPE-`: the prefix of the temporary files whose locks this process can see.
fn scoped_prefix(folder: &Path) -> String {
    format!("{PREFIX}{}-", lock_scope::of(folder))
}

/// Calls `make` with random names in `folder`, until one is not taken.
fn make_in<T>(
    folder: &Path,
    prefix: &str,
    make: impl FnMut(&Path) -> io::Result<T>,
) -> io::Result<NamedTempFile<T>> {
    Builder::new()
        .prefix(prefix)
        .suffix(SUFFIX)
        .rand_bytes(RANDOM_LETTERS)
        .make_in(folder, make)
}

fn create(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create_new(true).open(path)
}

/// A new file in `folder` that is deleted unless it is persisted. The user's umask sets its permissions.
pub fn temporary(folder: &Path) -> io::Result<NamedTempFile> {
    // The merge stage clears a work folder, so a file there needs no lock.
    if folder.iter().any(|name| name == WORK_FOLDER) {
        return make_in(folder, PREFIX, create);
    }

    clear_abandoned(folder);
    loop {
        let file = make_in(folder, &scoped_prefix(folder), create)?;
        // Until the file is locked, another writer may take it for abandoned and remove it. Then make another.
        match file.as_file().try_lock() {
            Ok(()) if file.path().exists() => return Ok(file),
            // Another writer has removed the file, or holds its lock in order to remove it.
            Ok(()) | Err(TryLockError::WouldBlock) => {}
            // Locking is not possible here. A name without a scope keeps `clear_abandoned` from removing the file.
            Err(TryLockError::Error(_)) => return make_in(folder, PREFIX, create),
        }
    }
}

/// Gives a temporary name in `folder` to a file that has none, by calling `link` with that name. The name has a scope
/// only if the file can be locked, as in [`temporary`].
pub(super) fn name_in(
    folder: &Path,
    file: &File,
    link: impl FnMut(&Path) -> io::Result<()>,
) -> io::Result<NamedTempFile<()>> {
    let prefix = if file.try_lock().is_ok() {
        scoped_prefix(folder)
    } else {
        PREFIX.into()
    };
    make_in(folder, &prefix, link)
}

/// Removes what dead writers have left in `folder`. What cannot be removed does no harm.
pub(super) fn clear_abandoned(folder: &Path) {
    let prefix = scoped_prefix(folder);
    let is_in_scope = |name: &str| {
        let letters = name
            .strip_prefix(&prefix)
            .and_then(|rest| rest.strip_suffix(SUFFIX));
        letters.is_some_and(|letters| letters.len() == RANDOM_LETTERS)
    };
    let Ok(entries) = folder.read_dir() else {
        return;
    };
    for entry in entries.flatten() {
        if entry.file_name().to_str().is_some_and(is_in_scope)
            && entry.file_type().is_ok_and(|kind| kind.is_file())
        {
            let _ = remove_if_unlocked(&entry.path());
        }
    }
}

fn remove_if_unlocked(path: &Path) -> io::Result<()> {
    // NFS locks only a file that is open for writing.
    let file = File::options().read(true).write(true).open(path)?;
    file.try_lock()?;
    // The file may be the lock of a `TemporaryFolder`, which is then abandoned too.
    let _ = fs::remove_dir_all(path.with_extension(FOLDER_EXTENSION));
    fs::remove_file(path)
}

/// A folder that is removed when this is dropped. A locked [`temporary`] file lies beside it. If the process is
/// killed, the next writer finds that file unlocked, and removes both.
pub struct TemporaryFolder {
    folder: TempDir,
    /// This field comes last, so that the lock is dropped after the folder.
    _lock: NamedTempFile,
}

impl TemporaryFolder {
    pub(super) fn new(parent: &Path) -> io::Result<Self> {
        let lock = temporary(parent)?;
        let path = lock.path().with_extension(FOLDER_EXTENSION);
        // With no random letters, the prefix is the folder's whole name.
        let folder = Builder::new()
            .prefix(path.file_name().unwrap_or_default())
            .rand_bytes(0)
            .tempdir_in(parent)?;
        Ok(Self { folder, _lock: lock })
    }

    pub(super) fn path(&self) -> &Path {
        self.folder.path()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_dead_writer_left_is_cleared() {
        let parent = tempfile::tempdir().unwrap();
        let parent = parent.path();
        let live = TemporaryFolder::new(parent).unwrap();
        let TemporaryFolder { folder, _lock: lock } = TemporaryFolder::new(parent).unwrap();
        let dead_folder = folder.keep();
        fs::write(dead_folder.join("ranks-0.spill"), "ranks").unwrap();
        let (dead_lock, dead_file) = lock.keep().unwrap();
        dead_lock.unlock().unwrap();
        let of_another_node = ".repsim-0123456789abcdef-aaaaaaaaaaaa.tmp".into();
        let without_a_lock = ".repsim-aaaaaaaaaaaa.tmp".into();
        let of_the_user = scoped_prefix(parent) + "notes.tmp";
        let others = [of_another_node, without_a_lock, of_the_user].map(|name| parent.join(name));
        for path in &others {
            fs::write(path, "kept").unwrap();
        }

        drop(temporary(parent).unwrap());
        assert!(!dead_file.exists() && !dead_folder.exists());
        assert!(live.path().is_dir() && others.iter().all(|path| path.exists()));
        drop(live);
        assert_eq!(parent.read_dir().unwrap().count(), others.len());
    }
}
