//! Tells whether a file has changed, without reading all of it.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use repsim_core::{Error, Layer, Result};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use crate::stale::retry_if_stale;

/// How many blocks of a file its fingerprint samples.
const SAMPLED_BLOCKS: u64 = 16;
const BLOCK_BYTES: u64 = 4096;
/// How much is read at a time to hash a whole file.
const READ_BUFFER_BYTES: usize = 256 << 10;
/// The steps in which file systems record times, from a nanosecond to two seconds.
const TIME_RESOLUTIONS_NS: [u64; 7] = [1, 100, 1_000, 1_000_000, 10_000_000, 1_000_000_000, 2_000_000_000];

/// A file's size and time.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SizeAndTime {
    /// Its size.
    pub bytes: u64,
    /// When it was last written, in nanoseconds since 1970.
    pub modified_ns: u64,
}

impl SizeAndTime {
    /// Reads a file's size and modification time.
    pub fn of(path: &Path) -> io::Result<Self> {
        let metadata = retry_if_stale(|| path.metadata())?;
        let modified = metadata
            .modified()?
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default();
        Ok(Self {
            bytes: metadata.len(),
            modified_ns: modified.as_nanos() as u64,
        })
    }

    /// Whether the sizes and the times are equal. A cluster node may show nanoseconds from its cache, and later the
    /// file server's coarser time. So two times also match if one is the other rounded down.
    pub fn matches(self, other: Self) -> bool {
        let early = self.modified_ns.min(other.modified_ns);
        let late = self.modified_ns.max(other.modified_ns);
        let rounds_to_early = |resolution: &u64| early == late - late % resolution;
        self.bytes == other.bytes && TIME_RESOLUTIONS_NS.iter().any(rounds_to_early)
    }
}

/// What is recorded of an input file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fingerprint {
    /// An absolute path.
    pub path: PathBuf,
    /// Its size and time.
    #[serde(flatten)]
    pub stamp: SizeAndTime,
    /// XXH3 of 16 evenly spaced blocks of 4 KiB, the first and the last among them.
    pub sample_hash: String,
    /// XXH3 of the whole file, if that hash was computed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hash: Option<String>,
}

impl Fingerprint {
    /// Takes the fingerprint of a file, without its whole hash.
    pub fn of(path: &Path) -> Result<Self> {
        retry_if_stale(|| Self::try_of(path)).map_err(|cause| Error::bad_file(path, cause))
    }

    fn try_of(path: &Path) -> io::Result<Self> {
        let stamp = SizeAndTime::of(path)?;
        let mut file = File::open(path)?;
        let mut block = vec![0; stamp.bytes.min(BLOCK_BYTES) as usize];
        let last_offset = stamp.bytes - block.len() as u64;

        let mut hash = Xxh3::new();
        let mut block_offset = None;
        for index in 0..SAMPLED_BLOCKS {
            // In a small file, all blocks are the same one.
            let offset = last_offset * index / (SAMPLED_BLOCKS - 1);
            if block_offset != Some(offset) {
                file.seek(SeekFrom::Start(offset))?;
                file.read_exact(&mut block)?;
                block_offset = Some(offset);
            }
            hash.update(&block);
        }
        Ok(Self {
            path: path.to_owned(),
            stamp,
            sample_hash: hex_digest(&hash),
            hash: None,
        })
    }

    /// Whether the file's size and time are still the same.
    pub fn has_same_stamp_on_disk(&self) -> bool {
        SizeAndTime::of(&self.path).is_ok_and(|stamp| stamp.matches(self.stamp))
    }

    /// Whether two files have the same size and the same sampled blocks.
    pub fn looks_like(&self, other: &Self) -> bool {
        self.stamp.bytes == other.stamp.bytes && self.sample_hash == other.sample_hash
    }

    /// Whether two files can be trusted to have the same contents. They must [look alike](Self::looks_like), and either
    /// have the same time or be so small that the sampled blocks cover them.
    pub fn is_a_copy_of(&self, other: &Self) -> bool {
        let is_sampled_whole = self.stamp.bytes <= SAMPLED_BLOCKS * BLOCK_BYTES;
        self.looks_like(other) && (self.stamp.matches(other.stamp) || is_sampled_whole)
    }

    /// Whether a `later` fingerprint is of the same file, which has not been written in between.
    pub fn is_untouched_in(&self, later: &Self) -> bool {
        self.path == later.path && self.looks_like(later) && self.stamp.matches(later.stamp)
    }
}

fn hex_digest(hash: &Xxh3) -> String {
    format!("{:016x}", hash.digest())
}

/// XXH3 of all of a file.
pub fn hash_of_file(path: &Path) -> Result<String> {
    let read = || {
        let mut hash = Xxh3::new();
        let mut reader = io::BufReader::with_capacity(READ_BUFFER_BYTES, File::open(path)?);
        io::copy(&mut reader, &mut hash)?;
        Ok(hex_digest(&hash))
    };
    retry_if_stale(read).map_err(|cause| Error::bad_file(path, cause))
}

/// XXH3 of all of a layer's values.
pub fn hash_of(layer: &Layer) -> Result<String> {
    let mut hash = Xxh3::new();
    layer.each_row(|row| hash.update(bytemuck::cast_slice(row)))?;
    Ok(hex_digest(&hash))
}
