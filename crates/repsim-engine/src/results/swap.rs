//! Replaces a folder's results atomically: wherever the process is cut off, a reader finds all old files or all new ones.
//!
//! No file system renames several files at once. So each name first becomes a symbolic link through one further link,
//! `current`, to a copy of the old file. One rename then points `current` at the new files, and these take the links'
//! places:
//!
//! ```text
//! cka.npy -> .repsim-swap/current/cka.npy
//! .repsim-swap/current -> old, and then -> new
//! ```

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use repsim_io::store::{staged, sync_folder};

/// This folder lies beside the work folder, so that deleting the work folder never breaks a link.
const SWAP_FOLDER: &str = ".repsim-swap";
/// The folder within it for the copies of the old files.
const OLD: &str = "old";
/// The folder within it for the new files.
const NEW: &str = "new";
/// The link within it to one of those two folders.
const CURRENT: &str = "current";

/// Makes the folder that the new files are to be written in.
pub(super) fn make_staging_folder(folder: &Path) -> io::Result<PathBuf> {
    let new_folder = folder.join(SWAP_FOLDER).join(NEW);
    fs::create_dir_all(&new_folder)?;
    Ok(new_folder)
}

/// Keeps other processes from swapping until the returned file is dropped, where the file system has locks.
pub fn lock(folder: &Path) -> Option<File> {
    let handle = File::open(folder).ok()?;
    handle.lock().ok()?;
    Some(handle)
}

/// Copies a file through a draft in `scratch`, so that `to` is never half written.
fn copy(from: &Path, to: &Path, scratch: &Path) -> io::Result<()> {
    let draft = staged(scratch, |out| {
        io::copy(&mut File::open(from)?, out)?;
        Ok(())
    })?;
    draft.persist(to)?;
    Ok(())
}

/// Makes `name` a symbolic link to `destination`. The link is made in `scratch` and then renamed, so `name` never
/// goes missing.
fn link(destination: &Path, name: &Path, scratch: &Path) -> io::Result<()> {
    #[cfg(unix)]
    use std::os::unix::fs::symlink;
    #[cfg(windows)]
    use std::os::windows::fs::symlink_file as symlink;

    let draft = scratch.join("link");
    let _ = fs::remove_file(&draft);
    symlink(destination, &draft)?;
    fs::rename(&draft, name)
}

/// Moves the files with these `names` from the [staging folder](make_staging_folder) into `folder`.
pub(super) fn swap(folder: &Path, names: &[PathBuf]) -> io::Result<()> {
    let swap_folder = folder.join(SWAP_FOLDER);
    let old_folder = swap_folder.join(OLD);
    let relative_current = Path::new(SWAP_FOLDER).join(CURRENT);
    let current = folder.join(&relative_current);

    // Copy the old files, and point `current` at the copies.
    fs::create_dir_all(&old_folder)?;
    for name in names {
        let file = folder.join(name);
        if file.exists() {
            copy(&file, &old_folder.join(name), &swap_folder)?;
        }
    }
    link(Path::new(OLD), &current, &swap_folder)?;
    sync_folder(&old_folder);
    sync_folder(&swap_folder.join(NEW));
    sync_folder(&swap_folder);

    // Turn each name into a link through `current`. A reader still finds the old files.
    for name in names {
        link(&relative_current.join(name), &folder.join(name), &swap_folder)?;
    }
    sync_folder(folder);

    // This one rename switches every name to its new file.
    link(Path::new(NEW), &current, &swap_folder)?;
    sync_folder(&swap_folder);
    resolve_links(folder)
}

/// Ends a swap, whether it is complete or was cut off. Each of its links is replaced by the file that it leads to, old or
/// new, and the swap folder is removed.
pub fn resolve_links(folder: &Path) -> io::Result<()> {
    let swap_folder = folder.join(SWAP_FOLDER);
    if !swap_folder.exists() {
        return Ok(());
    }

    let entries = folder.read_dir()?.collect::<io::Result<Vec<_>>>()?;
    for entry in entries {
        let path = entry.path();
        let Ok(destination) = path.read_link() else {
            continue;
        };
        if !destination.starts_with(SWAP_FOLDER) {
            continue;
        }
        if path.exists() {
            fs::rename(folder.join(destination), path)?;
        } else {
            // The link dangles: only the new results have this file, and the swap was cut off before the switch.
            fs::remove_file(path)?;
        }
    }
    sync_folder(folder);
    fs::remove_dir_all(swap_folder)
}
