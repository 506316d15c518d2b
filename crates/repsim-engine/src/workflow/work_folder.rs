//! Reads and writes the plan in a result folder's work folder, and clears the work folder. Each `path` here is that of the
//! result folder.

use std::fs;
use std::path::{Path, PathBuf};

use repsim_core::{Error, Result};
use repsim_io::WORK_FOLDER;
use repsim_io::store::{Store, is_work_file, read_if_there, staged, sync_folder, write_failure};
use tempfile::NamedTempFile;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::results::tables::run_hash;
use crate::results::{FrozenPlan, swap};

const PLAN_FILE: &str = "plan.json";
/// A copy of the plan with the inputs' current paths. `plan.json` stays, since its hash is part of every checksum.
const MOVED_FILE: &str = "moved.json";
/// This number seeds the plan's hash. Raise it when the units or the layout of the work files change, so that the files
/// of another build fail their checksums.
const WORK_LAYOUT: u64 = 6;
/// The extensions of checkpoints, spill files and bookmarks.
const WORK_EXTENSIONS: [&str; 3] = ["part", "spill", "bookmark"];

/// A plan as it stands now, and the store of its work.
pub struct StoredPlan {
    pub frozen: FrozenPlan,
    pub store: Store,
}

pub fn read_plan(path: &Path) -> Result<Option<StoredPlan>> {
    let folder = path.join(WORK_FOLDER);
    let plan_file = folder.join(PLAN_FILE);
    let moved_file = folder.join(MOVED_FILE);
    let read = |file: &Path| read_if_there(file).map_err(|cause| Error::bad_file(file, cause));
    let parse =
        |json: &[u8], file: &Path| FrozenPlan::parse(json).map_err(|error| error.about(file.display()));

    let Some(first_json) = read(&plan_file)? else {
        return Ok(None);
    };
    let frozen = match read(&moved_file)? {
        Some(moved_json) => parse(&moved_json, &moved_file)?,
        None => parse(&first_json, &plan_file)?,
    };
    let store = Store::Resumable {
        folder,
        plan: xxh3_64_with_seed(&first_json, WORK_LAYOUT),
    };
    Ok(Some(StoredPlan { frozen, store }))
}

/// Writes a run's first plan. If two processes plan at once, the plan that is written first stands.
pub fn write_plan(path: &Path, frozen: &FrozenPlan) -> Result<()> {
    let folder = path.join(WORK_FOLDER);
    let file = folder.join(PLAN_FILE);
    let draft = draft_of_plan(path, frozen, &file)?;
    match draft.persist_noclobber(&file) {
        Err(cause) if !file.exists() => return Err(write_failure(&file, cause.error)),
        _ => sync_folder(&folder),
    }
    Ok(())
}

/// Writes the plan of a run whose inputs have moved, in place of any earlier such plan.
pub fn write_moved_plan(path: &Path, frozen: &FrozenPlan) -> Result<()> {
    let folder = path.join(WORK_FOLDER);
    let file = folder.join(MOVED_FILE);
    let draft = draft_of_plan(path, frozen, &file)?;
    draft
        .persist(&file)
        .map_err(|cause| write_failure(&file, cause.error))?;
    sync_folder(&folder);
    Ok(())
}

/// Writes a plan to a temporary file in the work folder, which is made if need be. `file` is only named in errors.
fn draft_of_plan(path: &Path, frozen: &FrozenPlan, file: &Path) -> Result<NamedTempFile> {
    let folder = path.join(WORK_FOLDER);
    let json = serde_json::to_vec_pretty(frozen)
        .map_err(|cause| Error::input(cause).about("an input's name cannot be recorded"))?;
    fs::create_dir_all(&folder)
        .map_err(|cause| Error::bad_file(path, format!("cannot make the folder: {cause}")))?;
    staged(&folder, |out| out.write_all(&json)).map_err(|cause| write_failure(file, cause))
}

/// The paths in a folder, as far as it can be read.
pub fn readable_entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = folder.read_dir().into_iter().flatten();
    entries.filter_map(|entry| Some(entry.ok()?.path()))
}

/// Removes the work of an earlier release, and keeps the plan. A file that cannot be removed fails its checksum later.
///
/// Once some process has written the [moved plan](write_moved_plan), the work files are this release's, and stay.
pub fn discard_work(path: &Path) {
    let folder = path.join(WORK_FOLDER);
    if folder.join(MOVED_FILE).exists() {
        return;
    }
    for file in readable_entries(&folder) {
        let extension = file.extension().and_then(|extension| extension.to_str());
        if extension.is_some_and(|extension| WORK_EXTENSIONS.contains(&extension)) {
            let _ = fs::remove_file(file);
        }
    }
}

/// Removes the files that a finished run left in the work folder, and the folder if that empties it. The results are
/// whole by now, so a file that cannot be removed does no harm. The work of an extension that is under way stays.
pub fn clear_work(path: &Path) {
    if has_pending_extension(path) {
        return;
    }
    let folder = path.join(WORK_FOLDER);
    let _lock = swap::lock(path);
    // An extension that was killed while it replaced the results has left them as symbolic links.
    let _ = swap::resolve_links(path);

    let _ = fs::remove_file(folder.join(MOVED_FILE));
    for file in readable_entries(&folder) {
        let name = file.file_name().and_then(|name| name.to_str());
        if name.is_some_and(|name| name == PLAN_FILE || is_work_file(name)) {
            let _ = fs::remove_file(file);
        }
    }
    let _ = fs::remove_dir(folder);
}

/// Whether the folder has the plan of an extension, and no results other than those that the plan extends.
fn has_pending_extension(path: &Path) -> bool {
    let Ok(Some(stored)) = read_plan(path) else {
        return false;
    };
    let Some(prior) = stored.frozen.plan.prior_run else {
        return false;
    };
    run_hash(path).is_none_or(|hash| hash == prior.hash)
}
