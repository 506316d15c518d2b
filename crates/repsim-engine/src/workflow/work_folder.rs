//! The plan in a work folder.

use std::path::Path;

use repsim_core::{Error, Result};
use repsim_io::WORK_FOLDER;
use repsim_io::store::{Store, is_ours, read_if_there, staged, sync_folder, write_failure};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::results::frozen::FrozenPlan;
use crate::results::swap;
use crate::results::tables::run_hash;

pub const PLAN_FILE: &str = "plan.json";
/// The plan again, with its inputs where they lie now. The first stays, since every checksum rests on it.
const MOVED_FILE: &str = "moved.json";
/// It changes with the units or the layout of the work files, so that another build's fail their checksums.
const WORK_LAYOUT: u64 = 6;

/// The plan as it stands, and the store of its work.
pub fn read(path: &Path) -> Result<Option<(FrozenPlan, Store)>> {
    let folder = path.join(WORK_FOLDER);
    let read =
        |name| read_if_there(&folder.join(name)).map_err(|cause| Error::bad_file(&folder.join(name), cause));
    let Some(plan) = read(PLAN_FILE)? else {
        return Ok(None);
    };
    let (name, bytes) = read(MOVED_FILE)?.map_or((PLAN_FILE, plan.clone()), |moved| (MOVED_FILE, moved));
    let frozen = FrozenPlan::parse(&bytes).map_err(|error| error.about(folder.join(name).display()))?;
    Ok(Some((
        frozen,
        Store::Lasting {
            folder,
            plan: xxh3_64_with_seed(&plan, WORK_LAYOUT),
        },
    )))
}

/// Writes a first plan, or one whose inputs have moved. If two processes plan at once, the first plan stands.
pub fn write(path: &Path, frozen: &FrozenPlan, is_moved: bool) -> Result<()> {
    let folder = path.join(WORK_FOLDER);
    let file = folder.join(if is_moved { MOVED_FILE } else { PLAN_FILE });
    let json = serde_json::to_vec_pretty(frozen)
        .map_err(|cause| Error::input(cause).about("an input's name cannot be recorded"))?;
    std::fs::create_dir_all(&folder)
        .map_err(|cause| Error::bad_file(path, format!("cannot make the folder: {cause}")))?;
    let staged = staged(&folder, |out| out.write_all(&json)).map_err(|cause| write_failure(&file, cause))?;
    match if is_moved {
        staged.persist(&file)
    } else {
        staged.persist_noclobber(&file)
    } {
        Err(cause) if is_moved || !file.exists() => return Err(write_failure(&file, cause.error)),
        _ => sync_folder(&folder),
    }
    Ok(())
}

/// Removes the checkpoints and spill files, and keeps the plan. What cannot be removed fails its checksum later.
/// Once some process has [adopted](write) the plan, the files are this release's, and stay.
pub fn discard_work(path: &Path) {
    if path.join(WORK_FOLDER).join(MOVED_FILE).exists() {
        return;
    }
    for file in path
        .join(WORK_FOLDER)
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
    {
        if file
            .extension()
            .is_some_and(|kind| ["part", "spill", "bookmark"].iter().any(|known| kind == *known))
        {
            let _ = std::fs::remove_file(file);
        }
    }
}

/// Removes a finished run's own files from the work folder, and the folder if that empties it. The results are whole by
/// now, so what cannot be removed does no harm. The work of an extension that is under way stays.
pub fn clear_work(path: &Path) {
    let known = read(path)
        .ok()
        .flatten()
        .and_then(|(frozen, _)| frozen.plan.prior_run);
    if known.is_some_and(|known| run_hash(path).is_none_or(|hash| hash == known.run)) {
        return;
    }
    let folder = path.join(WORK_FOLDER);
    let _alone = swap::lock(path);
    let _ = swap::settle(path);
    let _ = std::fs::remove_file(folder.join(MOVED_FILE));
    for file in folder
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
    {
        if file.ends_with(PLAN_FILE)
            || file
                .file_name()
                .and_then(|name| name.to_str())
                .is_some_and(is_ours)
        {
            let _ = std::fs::remove_file(file);
        }
    }
    let _ = std::fs::remove_dir(folder);
}
