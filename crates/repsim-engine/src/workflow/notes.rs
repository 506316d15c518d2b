//! What workers note in the work folder about themselves, for messages and for `run.json`.

use std::path::Path;

use repsim_core::Result;
use repsim_io::store::{staged, temporary, write_failure};
use xxhash_rust::xxh3::xxh3_64;

use crate::request::GpuSetup;
use crate::run::Stage;

/// Records how a stage is being shared out, and on what.
pub fn write_shards(folder: &Path, stage: Stage, count: usize, device: &str) -> Result<()> {
    let path = folder.join(format!("{stage}.shards"));
    let write = || {
        let file = temporary(folder)?;
        std::fs::write(&file, format!("{count} {device}"))?;
        file.persist(&path).map(drop).map_err(|cause| cause.error)
    };
    write().map_err(|cause| write_failure(&path, cause))
}

pub fn shards(folder: &Path, stage: Stage) -> Option<(usize, String)> {
    let note = std::fs::read_to_string(folder.join(format!("{stage}.shards"))).ok()?;
    let (count, device) = note.split_once(' ')?;
    Some((count.parse().ok().filter(|&count| count > 0)?, device.to_owned()))
}

/// Records a kind of GPU that works on the run.
pub fn write_gpu(folder: &Path, gpu: &GpuSetup) -> Result<()> {
    let json = serde_json::json!(gpu).to_string();
    let path = folder.join(format!("{:016x}.gpu", xxh3_64(json.as_bytes())));
    let write = || {
        staged(folder, |out| out.write_all(json.as_bytes()))
            .and_then(|file| Ok(file.persist(&path).map(drop)?))
    };
    if path.exists() {
        Ok(())
    } else {
        write().map_err(|cause| write_failure(&path, cause))
    }
}

pub fn gpus(folder: &Path) -> Vec<GpuSetup> {
    let files = folder
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    let notes = files.filter(|file| file.extension().is_some_and(|extension| extension == "gpu"));
    let mut gpus =
        Vec::from_iter(notes.filter_map(|file| serde_json::from_slice(&std::fs::read(file).ok()?).ok()));
    gpus.sort();
    gpus
}
