//! Replaces a folder's results by others, so that a reader finds all old files or all new ones, wherever it is cut off.
//!
//! No file system renames several files at once. So each name first becomes a link through one further link, `current`,
//! to a copy of the old file. One rename then points `current` at the new files, and these take the links' places.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use repsim_io::store::{staged, sync_folder};

/// It lies beside the work folder, so that deleting that one never breaks a link.
const SWAP_FOLDER: &str = ".repsim-swap";

/// Where the new files are to be written.
pub fn staging(folder: &Path) -> io::Result<PathBuf> {
    let new = folder.join(SWAP_FOLDER).join("new");
    fs::create_dir_all(&new).map(|()| new)
}

/// Keeps other processes from swapping meanwhile, where the file system has locks.
pub fn lock(folder: &Path) -> Option<File> {
    File::open(folder).ok().filter(|folder| folder.lock().is_ok())
}

fn copy(from: &Path, to: &Path, scratch: &Path) -> io::Result<()> {
    Ok(
        staged(scratch, |out| io::copy(&mut File::open(from)?, out).map(drop))?
            .persist(to)
            .map(drop)?,
    )
}

fn link(target: &Path, name: &Path, scratch: &Path) -> io::Result<()> {
    #[cfg(unix)]
    use std::os::unix::fs::symlink;
    #[cfg(windows)]
    use std::os::windows::fs::symlink_file as symlink;

    let draft = scratch.join("link");
    let _ = fs::remove_file(&draft);
    symlink(target, &draft).and_then(|()| fs::rename(&draft, name))
}

/// Makes the files in [`staging`], which have these names, the folder's own.
pub fn swap(folder: &Path, names: &[PathBuf]) -> io::Result<()> {
    let root = folder.join(SWAP_FOLDER);
    let through = Path::new(SWAP_FOLDER).join("current");
    let old = root.join("old");
    let current = folder.join(&through);
    fs::create_dir_all(&old)?;
    for name in names.iter().filter(|name| folder.join(name).exists()) {
        copy(&folder.join(name), &old.join(name), &root)?;
    }
    link(Path::new("old"), &current, &root)?;
    [&old, &root.join("new"), &root]
        .into_iter()
        .for_each(|done| sync_folder(done));
    names
        .iter()
        .try_for_each(|name| link(&through.join(name), &folder.join(name), &root))?;
    sync_folder(folder);
    link(Path::new("new"), &current, &root)?;
    sync_folder(&root);
    settle(folder)
}

/// Puts files in place of any links that a swap has left, on whichever side it stands, and removes the rest of it.
pub fn settle(folder: &Path) -> io::Result<()> {
    let root = folder.join(SWAP_FOLDER);
    if !root.exists() {
        return Ok(());
    }
    for entry in folder.read_dir()?.collect::<io::Result<Vec<_>>>()? {
        match entry
            .path()
            .read_link()
            .ok()
            .filter(|target| target.starts_with(SWAP_FOLDER))
        {
            Some(target) if entry.path().exists() => fs::rename(folder.join(target), entry.path())?,
            Some(_) => fs::remove_file(entry.path())?,
            None => {}
        }
    }
    sync_folder(folder);
    fs::remove_dir_all(root)
}
