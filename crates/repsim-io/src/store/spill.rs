//! Large per-layer results: a file of blocks, each followed by its checksum.
//!
//! Spill files are not synced, since that could cost more than making them again, and a checksum catches
//! whatever a crash has left.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;

use repsim_core::{Error, Result};
use tempfile::NamedTempFile;
use xxhash_rust::xxh3::{Xxh3, xxh3_64_with_seed};

use super::{Store, retry_if_stale, temporary, write_failure};

const CHECKSUM_BYTES: usize = size_of::<u64>();

/// A spill file, which need not exist.
#[derive(Clone)]
pub struct Spill {
    /// Where it lies.
    pub path: PathBuf,
    seed: u64,
}

impl Spill {
    /// A layer's file of some kind.
    pub fn new(store: &Store, kind: &str, layer: usize) -> Result<Self> {
        let name = format!("{kind}-{layer}.spill");
        Ok(Self {
            path: store.folder()?.join(&name),
            seed: store.seed(&name),
        })
    }

    /// Where a long loop keeps its place, if the run can be resumed.
    pub fn bookmark(store: &Store, name: &str) -> Option<Self> {
        let Store::Resumable { folder, .. } = store else {
            return None;
        };
        let name = format!("{name}.bookmark");
        Some(Self {
            path: folder.join(&name),
            seed: store.seed(&name),
        })
    }

    /// Removes the file if it can. A file that stays does no harm, and a merge clears it.
    pub fn remove(&self) {
        let _ = std::fs::remove_file(&self.path);
    }

    /// Whether it has been written.
    pub fn exists(&self) -> bool {
        self.path.is_file()
    }

    /// Starts to write the file, under a temporary name.
    pub fn writer(&self) -> Result<SpillWriter<'_>> {
        let folder = self.path.parent().unwrap_or(&self.path);
        let file = temporary(folder).map_err(|cause| write_failure(&self.path, cause))?;
        Ok(SpillWriter {
            spill: self,
            file,
            block: 0,
            hash: Xxh3::with_seed(self.block_seed(0)),
        })
    }

    /// Writes a file of one block. `guard` is as in [`SpillWriter::finish`].
    pub fn save(&self, bytes: &[u8], guard: impl FnOnce() -> Result<()>) -> Result<()> {
        let mut writer = self.writer()?;
        writer.write(bytes)?;
        writer.finish(guard)
    }

    /// Checks a file of one block without holding it, and gives that block's length.
    pub fn check(&self) -> Result<usize> {
        let mut len = 0;
        let is_intact = retry_if_stale(|| {
            let mut file = File::open(&self.path)?;
            len = file.metadata()?.len().saturating_sub(CHECKSUM_BYTES as u64);
            let mut hash = Xxh3::with_seed(self.block_seed(0));
            io::copy(&mut (&file).take(len), &mut hash)?;
            Ok(read_checksum(&mut file)? == hash.digest())
        });
        self.require_intact(is_intact)?;
        Ok(len as usize)
    }

    /// Reads a file of one block.
    pub fn load(&self) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.check()?];
        self.read(0, 0, &mut bytes)?;
        Ok(bytes)
    }

    /// Reads block number `block`. The blocks before it have `before` bytes in all, without their checksums.
    pub fn read(&self, block: usize, before: usize, out: &mut [u8]) -> Result<()> {
        let offset = before + CHECKSUM_BYTES * block;
        let is_intact = retry_if_stale(|| {
            let mut file = File::open(&self.path)?;
            file.seek(SeekFrom::Start(offset as u64))?;
            file.read_exact(out)?;
            Ok(read_checksum(&mut file)? == xxh3_64_with_seed(out, self.block_seed(block as u64)))
        });
        self.require_intact(is_intact)
    }

    /// Each block's checksum has a seed of its own, so that it holds only at that place in the file.
    fn block_seed(&self, block: u64) -> u64 {
        self.seed.wrapping_add(block)
    }

    /// Turns a failed read or a wrong checksum into an error. A damaged or truncated file is removed, so that the prepare
    /// stage makes it again.
    fn require_intact(&self, is_intact: io::Result<bool>) -> Result<()> {
        let problem = match is_intact {
            Ok(true) => return Ok(()),
            Err(cause) if cause.kind() != io::ErrorKind::UnexpectedEof => cause.to_string(),
            _ => {
                self.remove();
                "it is damaged, or from another plan".to_owned()
            }
        };
        let advice = "run the prepare stage and this one again, or `repsim score` if that is what you ran";
        Err(Error::failure(format!(
            "{}: {problem}; {advice}",
            self.path.display()
        )))
    }
}

fn read_checksum(file: &mut File) -> io::Result<u64> {
    let mut bytes = [0; CHECKSUM_BYTES];
    file.read_exact(&mut bytes)?;
    Ok(u64::from_le_bytes(bytes))
}

/// A spill file that one unit makes for itself, and that is removed when this is dropped.
pub struct TemporarySpill(pub Spill);

impl TemporarySpill {
    /// Picks a random name, which no other spill file has.
    pub fn new(store: &Store) -> Result<Self> {
        let random_number = RandomState::new().hash_one(0) as usize;
        Spill::new(store, "passing", random_number).map(Self)
    }
}

impl Drop for TemporarySpill {
    fn drop(&mut self) {
        self.0.remove();
    }
}

/// A spill file that is being written.
pub struct SpillWriter<'a> {
    spill: &'a Spill,
    file: NamedTempFile,
    block: u64,
    hash: Xxh3,
}

impl SpillWriter<'_> {
    /// Adds to the current block.
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.hash.update(bytes);
        self.file
            .as_file()
            .write_all(bytes)
            .map_err(|cause| write_failure(&self.spill.path, cause))
    }

    /// Writes the current block's checksum, and starts the next block.
    pub fn end_block(&mut self) -> Result<()> {
        self.write(&self.hash.digest().to_le_bytes())?;
        self.block += 1;
        self.hash = Xxh3::with_seed(self.spill.block_seed(self.block));
        Ok(())
    }

    /// Ends the last block, and gives the file its name if `guard` allows.
    pub fn finish(mut self, guard: impl FnOnce() -> Result<()>) -> Result<()> {
        self.end_block()?;
        guard()?;
        self.file
            .persist(&self.spill.path)
            .map_err(|cause| write_failure(&self.spill.path, cause.error))?;
        Ok(())
    }
}
