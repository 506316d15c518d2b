//! Large per-layer results: a file of blocks, each followed by its checksum.
//!
//! They are not synced, since that could cost more than making them again, and a checksum catches
//! whatever a crash has left.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;

use repsim_core::{Error, Result};
use tempfile::NamedTempFile;
use xxhash_rust::xxh3::{Xxh3, xxh3_64_with_seed};

use super::{Store, afresh, temporary, write_failure};

/// One such file, which need not exist.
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
        let (Store::Lasting { folder, .. }, name) = (store, format!("{name}.bookmark")) else {
            return None;
        };
        Some(Self {
            path: folder.join(&name),
            seed: store.seed(&name),
        })
    }

    /// What cannot be removed does no harm, and a merge clears it.
    pub fn remove(&self) {
        let _ = std::fs::remove_file(&self.path);
    }

    /// Whether it has been written.
    pub fn exists(&self) -> bool {
        self.path.is_file()
    }

    /// Starts to write it, under another name.
    pub fn writer(&self) -> Result<Writer<'_>> {
        let file = temporary(self.path.parent().unwrap_or(&self.path))
            .map_err(|cause| write_failure(&self.path, cause))?;
        Ok(Writer {
            spill: self,
            file,
            block: 0,
            hash: Xxh3::with_seed(self.seed),
        })
    }

    /// Writes a file of one block.
    pub fn save(&self, bytes: &[u8], guard: impl FnOnce() -> Result<()>) -> Result<()> {
        let mut writer = self.writer()?;
        writer.write(bytes)?;
        writer.finish(guard)
    }

    /// Checks a file of one block without holding it, and gives that block's length.
    pub fn check(&self) -> Result<usize> {
        let mut hash = Xxh3::with_seed(self.seed);
        let mut sum = [0; 8];
        let mut len = 0;
        let read = afresh(|| {
            let mut file = File::open(&self.path)?;
            hash.reset();
            len = file.metadata()?.len().saturating_sub(8);
            io::copy(&mut (&file).take(len), &mut hash)?;
            file.read_exact(&mut sum)
        });
        self.judge(read.map(|()| hash.digest().to_le_bytes() == sum))
            .map(|()| len as usize)
    }

    /// Reads a file of one block.
    pub fn load(&self) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.check()?];
        self.read(0, 0, &mut bytes).map(|()| bytes)
    }

    /// Reads block number `block`, which has `before` bytes of other blocks before it.
    pub fn read(&self, block: usize, before: usize, out: &mut [u8]) -> Result<()> {
        let mut sum = [0; 8];
        let read = afresh(|| {
            let mut file = File::open(&self.path)?;
            file.seek(SeekFrom::Start((before + 8 * block) as u64))?;
            file.read_exact(out)?;
            file.read_exact(&mut sum)
        });
        self.judge(
            read.map(|()| xxh3_64_with_seed(out, self.seed.wrapping_add(block as u64)).to_le_bytes() == sum),
        )
    }

    /// A bad file is removed, so that the prepare stage makes it again.
    fn judge(&self, matches: io::Result<bool>) -> Result<()> {
        let problem = match matches {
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

/// A spill file that one unit makes for itself, and that goes with it.
pub struct Passing(pub Spill);

impl Passing {
    /// With a name that no other has.
    pub fn new(store: &Store) -> Result<Self> {
        Spill::new(store, "passing", RandomState::new().hash_one(0) as usize).map(Self)
    }
}

impl Drop for Passing {
    fn drop(&mut self) {
        self.0.remove();
    }
}

/// A spill file that is being written.
pub struct Writer<'a> {
    spill: &'a Spill,
    file: NamedTempFile,
    block: u64,
    hash: Xxh3,
}

impl Writer<'_> {
    /// Adds to the current block.
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.hash.update(bytes);
        self.file
            .as_file()
            .write_all(bytes)
            .map_err(|cause| write_failure(&self.spill.path, cause))
    }

    /// Adds its checksum, and starts the next.
    pub fn end_block(&mut self) -> Result<()> {
        self.write(&self.hash.digest().to_le_bytes())?;
        self.block += 1;
        self.hash = Xxh3::with_seed(self.spill.seed.wrapping_add(self.block));
        Ok(())
    }

    /// Ends the last block, and gives the file its name if `guard` allows.
    pub fn finish(mut self, guard: impl FnOnce() -> Result<()>) -> Result<()> {
        self.end_block()?;
        guard()?;
        self.file
            .persist(&self.spill.path)
            .map(drop)
            .map_err(|cause| write_failure(&self.spill.path, cause.error))
    }
}
