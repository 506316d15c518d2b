//! Spill files, which hold large results that are prepared for each layer, such as its ranks. A spill file is a
//! sequence of blocks, each followed by its checksum.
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
    /// The file's path.
    pub path: PathBuf,
    /// Seeds the checksums. It is a hash of the file's name and the run's plan, so another plan's file fails them.
    seed: u64,
}

impl Spill {
    /// The file `{kind}-{layer}.spill` in the store's folder. `kind` names the result, such as a layer's ranks.
    pub fn new(store: &Store, kind: &str, layer: usize) -> Result<Self> {
        Self::named(store, format!("{kind}-{layer}.spill"))
    }

    fn named(store: &Store, name: String) -> Result<Self> {
        Ok(Self {
            path: store.folder()?.join(&name),
            seed: store.seed(&name),
        })
    }

    /// The file in which a long loop saves its progress. `None` if the run cannot be resumed.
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

    /// Removes the file if it can. A failure is ignored, since the merge stage clears the work folder anyway.
    pub fn remove(&self) {
        let _ = std::fs::remove_file(&self.path);
    }

    /// Whether the file has been written.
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

    /// Writes a file of one block, unless `check_inputs_unchanged` fails. See [`SpillWriter::finish`].
    pub fn save(&self, bytes: &[u8], check_inputs_unchanged: impl FnOnce() -> Result<()>) -> Result<()> {
        let mut writer = self.writer()?;
        writer.write(bytes)?;
        writer.finish(check_inputs_unchanged)
    }

    /// Verifies the checksum of a file of one block, without holding the block in memory. Returns the block's length.
    pub fn verified_len(&self) -> Result<usize> {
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
        let mut bytes = vec![0; self.verified_len()?];
        self.read_first_block(&mut bytes)?;
        Ok(bytes)
    }

    /// Reads and verifies the first block, which must be as long as `out`.
    pub fn read_first_block(&self, out: &mut [u8]) -> Result<()> {
        let block = 0;
        let data_bytes_before = 0;
        self.read(block, data_bytes_before, out)
    }

    /// Reads and verifies block number `block`, which must be as long as `out`.
    ///
    /// The file does not record its blocks' lengths. So the caller gives `data_bytes_before`, the total length of the
    /// earlier blocks without their checksums.
    pub fn read(&self, block: usize, data_bytes_before: usize, out: &mut [u8]) -> Result<()> {
        let offset = data_bytes_before + CHECKSUM_BYTES * block;
        let is_intact = retry_if_stale(|| {
            let mut file = File::open(&self.path)?;
            file.seek(SeekFrom::Start(offset as u64))?;
            file.read_exact(out)?;
            Ok(read_checksum(&mut file)? == xxh3_64_with_seed(out, self.block_seed(block as u64)))
        });
        self.require_intact(is_intact)
    }

    /// Each block's checksum has a seed of its own, so that a block which is read at another index fails.
    fn block_seed(&self, block: u64) -> u64 {
        self.seed.wrapping_add(block)
    }

    /// Turns a failed read or a wrong checksum into an error. A damaged or truncated file is removed, so that the
    /// prepare stage makes it again.
    fn require_intact(&self, is_intact: io::Result<bool>) -> Result<()> {
        let remove_damaged_file = || {
            self.remove();
            "it is damaged, or from another plan".to_owned()
        };
        let problem = match is_intact {
            Ok(true) => return Ok(()),
            Ok(false) => remove_damaged_file(),
            Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => remove_damaged_file(),
            // Any other failure to read says nothing of the contents, so the file stays.
            Err(cause) => cause.to_string(),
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

/// A spill file that one unit of work makes for its own use. Dropping this value removes the file.
pub struct TemporarySpill(pub Spill);

impl TemporarySpill {
    /// Picks a random name, which no other spill file has.
    pub fn new(store: &Store) -> Result<Self> {
        let random_number = RandomState::new().hash_one(0) as usize;
        Spill::named(store, format!("passing-{random_number}.spill")).map(Self)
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
    /// The index of the current block.
    block: u64,
    /// The checksum of the current block so far.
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

    /// Ends the last block, and renames the temporary file to its final path.
    ///
    /// `check_inputs_unchanged` must fail if an input file has changed since the run was planned. The temporary file is
    /// then deleted, since its checksums would pass although it may hold results of the changed input.
    pub fn finish(mut self, check_inputs_unchanged: impl FnOnce() -> Result<()>) -> Result<()> {
        self.end_block()?;
        check_inputs_unchanged()?;
        self.file
            .persist(&self.spill.path)
            .map_err(|cause| write_failure(&self.spill.path, cause.error))?;
        Ok(())
    }
}
