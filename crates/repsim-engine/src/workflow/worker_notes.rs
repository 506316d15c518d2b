//! What workers note in the work folder about themselves, for messages and for `run.json`.

use std::path::{Path, PathBuf};
use std::{fs, io};

use repsim_core::Result;
use repsim_io::store::{staged, temporary, write_failure};
use xxhash_rust::xxh3::xxh3_64;

use super::work_folder::readable_entries;
use crate::request::GpuSetup;
use crate::run::Stage;

/// What the last worker that started on a stage has noted.
pub struct ShardNote {
    /// The number of the stage's shards.
    pub count: usize,
    /// The worker's device, in words.
    pub device: String,
}

fn shard_note_file(folder: &Path, stage: Stage) -> PathBuf {
    folder.join(format!("{stage}.shards"))
}

/// Records a stage's [`ShardNote`].
pub fn write_shard_note(folder: &Path, stage: Stage, count: usize, device: &str) -> Result<()> {
    let file = shard_note_file(folder, stage);
    let write = || -> io::Result<()> {
        let draft = temporary(folder)?;
        fs::write(&draft, format!("{count} {device}"))?;
        draft.persist(&file)?;
        Ok(())
    };
    write().map_err(|cause| write_failure(&file, cause))
}

/// `None` if the note is absent or damaged.
pub fn read_shard_note(folder: &Path, stage: Stage) -> Option<ShardNote> {
    let text = fs::read_to_string(shard_note_file(folder, stage)).ok()?;
    let (count, device) = text.split_once(' ')?;
    let count: usize = count.parse().ok()?;
    if count == 0 {
        return None;
    }
    Some(ShardNote {
        count,
        device: device.to_owned(),
    })
}

/// Records a kind of GPU that works on the run. The file is named by the hash of its text, so equal GPUs share it.
pub fn write_gpu(folder: &Path, gpu: &GpuSetup) -> Result<()> {
    let json = serde_json::json!(gpu).to_string();
    let file = folder.join(format!("{:016x}.gpu", xxh3_64(json.as_bytes())));
    if file.exists() {
        return Ok(());
    }
    let write = || -> io::Result<()> {
        let draft = staged(folder, |out| out.write_all(json.as_bytes()))?;
        draft.persist(&file)?;
        Ok(())
    };
    write().map_err(|cause| write_failure(&file, cause))
}

/// Each kind of GPU that has worked on the run, sorted. A damaged note is skipped.
pub fn read_gpus(folder: &Path) -> Vec<GpuSetup> {
    let mut gpus = Vec::new();
    for file in readable_entries(folder) {
        if file.extension().is_some_and(|extension| extension == "gpu")
            && let Ok(json) = fs::read(&file)
            && let Ok(gpu) = serde_json::from_slice(&json)
        {
            gpus.push(gpu);
        }
    }
    gpus.sort();
    gpus
}
