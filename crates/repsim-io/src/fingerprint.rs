//! Tells whether a file has changed, without reading all of it.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use repsim_core::{Error, Layer, Result};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use crate::store::afresh;

const BLOCKS: u64 = 16;
const BLOCK_BYTES: u64 = 4096;

/// A file's size and time.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Stamp {
    /// Its size.
    pub bytes: u64,
    /// When it was last written, in nanoseconds since 1970.
    pub modified_ns: u64,
}

impl Stamp {
    /// That of a file.
    pub fn of(path: &Path) -> io::Result<Self> {
        let metadata = afresh(|| path.metadata())?;
        let modified = metadata
            .modified()?
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default();
        Ok(Self {
            bytes: metadata.len(),
            modified_ns: modified.as_nanos() as u64,
        })
    }

    /// A node may show nanoseconds from its cache and later the server's coarser time, which counts as the same.
    pub fn matches(self, other: Self) -> bool {
        let early = self.modified_ns.min(other.modified_ns);
        let late = self.modified_ns.max(other.modified_ns);
        let ticks = [1, 100, 1_000, 1_000_000, 10_000_000, 1_000_000_000, 2_000_000_000];
        self.bytes == other.bytes && ticks.iter().any(|tick| early == late - late % tick)
    }
}

/// What is recorded of an input file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fingerprint {
    /// An absolute path.
    pub path: PathBuf,
    /// Its size and time.
    #[serde(flatten)]
    pub stamp: Stamp,
    /// XXH3 of 16 evenly spaced blocks of 4 KiB, the first and the last among them.
    pub sample_hash: String,
    /// XXH3 of all of it, if that was taken.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hash: Option<String>,
}

impl Fingerprint {
    /// Takes the fingerprint of a file, without its whole hash.
    pub fn of(path: &Path) -> Result<Self> {
        let take = || {
            let stamp = Stamp::of(path)?;
            let mut file = File::open(path)?;
            let mut hash = Xxh3::new();
            let mut block = vec![0; stamp.bytes.min(BLOCK_BYTES) as usize];
            for step in 0..BLOCKS {
                file.seek(SeekFrom::Start(
                    (stamp.bytes - block.len() as u64) * step / (BLOCKS - 1),
                ))?;
                file.read_exact(&mut block)?;
                hash.update(&block);
            }
            Ok(Self {
                path: path.to_owned(),
                stamp,
                sample_hash: format!("{:016x}", hash.digest()),
                hash: None,
            })
        };
        afresh(take).map_err(|cause| Error::bad_file(path, cause))
    }

    /// Whether the file's size and time are still the same.
    pub fn is_untouched(&self) -> bool {
        Stamp::of(&self.path).is_ok_and(|stamp| stamp.matches(self.stamp))
    }

    /// Whether two files have the same size and the same sampled blocks.
    pub fn looks_like(&self, other: &Self) -> bool {
        (self.stamp.bytes, &self.sample_hash) == (other.stamp.bytes, &other.sample_hash)
    }

    /// Whether they also have the same time, or are so small that the sample is all of them.
    pub fn is_a_copy_of(&self, other: &Self) -> bool {
        self.looks_like(other)
            && (self.stamp.matches(other.stamp) || self.stamp.bytes <= BLOCKS * BLOCK_BYTES)
    }

    /// Whether they are one file, which has not been written in between.
    pub fn is_same_file(&self, other: &Self) -> bool {
        self.path == other.path && self.looks_like(other) && self.stamp.matches(other.stamp)
    }
}

/// XXH3 of all of a file.
pub fn hash_of_file(path: &Path) -> Result<String> {
    let read = || {
        let mut hash = Xxh3::new();
        io::copy(
            &mut io::BufReader::with_capacity(1 << 18, File::open(path)?),
            &mut hash,
        )?;
        Ok(format!("{:016x}", hash.digest()))
    };
    afresh(read).map_err(|cause| Error::bad_file(path, cause))
}

/// XXH3 of all of a layer's values.
pub fn hash_of(layer: &Layer) -> Result<String> {
    let mut hash = Xxh3::new();
    layer.each_row(|row| hash.update(bytemuck::cast_slice(row)))?;
    Ok(format!("{:016x}", hash.digest()))
}
