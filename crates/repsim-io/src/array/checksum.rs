//! The CRC-32 of bytes that are read in place, as those of a zip member that is not compressed.
//!
//! It grows from the reads that a run makes anyway, in any order and on any thread. Only what they leave out is read for
//! its sake.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use crc32fast::Hasher;
use repsim_core::{Error, Result};

use super::file;
use crate::limits;

/// How much is read at a time for the checksum's sake.
const BLOCK_BYTES: u64 = 128 << 10;
/// Once there are [`MOST_SHORT_RUNS`] runs, a shorter read than this starts no other. That bounds their memory.
const SHORT_RUN_BYTES: u64 = 32 << 10;
const MOST_SHORT_RUNS: usize = 64;

/// Bytes of a file, and the CRC-32 that they must have.
pub struct Checksum {
    path: Arc<PathBuf>,
    member: String,
    bytes: Range<u64>,
    expected: u32,
    runs: Mutex<Runs>,
    verdict: OnceLock<Result<()>>,
}

/// Consecutive bytes that have been hashed.
struct HashedRange {
    end: u64,
    hasher: Hasher,
}

/// Runs that do not touch each other.
#[derive(Default)]
struct Runs {
    by_start: BTreeMap<u64, HashedRange>,
    hashed_bytes: u64,
}

impl Runs {
    /// The first stretch of `bytes` that no run holds.
    fn first_gap(&self, bytes: Range<u64>) -> Option<Range<u64>> {
        let before = self.by_start.range(..=bytes.start).next_back();
        let start = before.map_or(bytes.start, |(_, run)| run.end.max(bytes.start));
        let after = self.by_start.range(start..).next();
        let end = after.map_or(bytes.end, |(&next_start, _)| next_start.min(bytes.end));
        (start < end).then_some(start..end)
    }

    /// The start of the run that ends at `offset`.
    fn ending_at(&self, offset: u64) -> Option<u64> {
        let (&start, run) = self.by_start.range(..offset).next_back()?;
        (run.end == offset).then_some(start)
    }

    /// Joins a run with its neighbours. It is dropped if another thread has hashed some of it meanwhile.
    fn insert(&mut self, start: u64, mut run: HashedRange) {
        if self.first_gap(start..run.end) != Some(start..run.end) {
            return;
        }
        self.hashed_bytes += run.end - start;
        if let Some(next) = self.by_start.remove(&run.end) {
            run.append(&next);
        }
        match self
            .ending_at(start)
            .and_then(|earlier| self.by_start.get_mut(&earlier))
        {
            Some(previous) => previous.append(&run),
            None => drop(self.by_start.insert(start, run)),
        }
    }
}

impl HashedRange {
    fn append(&mut self, next: &Self) {
        self.hasher.combine(&next.hasher);
        self.end = next.end;
    }
}

impl Checksum {
    pub fn new(path: Arc<PathBuf>, member: &str, bytes: Range<u64>, expected: u32) -> Self {
        Self {
            path,
            member: member.into(),
            bytes,
            expected,
            runs: Mutex::default(),
            verdict: OnceLock::new(),
        }
    }

    fn runs(&self) -> MutexGuard<'_, Runs> {
        self.runs.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Hashes those of `bytes`, which were read at `offset`, that are still to be hashed.
    fn absorb(&self, offset: u64, bytes: &[u8]) {
        let mut rest = offset.max(self.bytes.start)..self.bytes.end.min(offset + bytes.len() as u64);
        while let Some(gap) = self.gap_worth_hashing(rest.clone()) {
            let mut hasher = Hasher::new();
            hasher.update(&bytes[(gap.start - offset) as usize..(gap.end - offset) as usize]);
            self.runs()
                .insert(gap.start, HashedRange { end: gap.end, hasher });
            rest.start = gap.end;
        }
    }

    fn gap_worth_hashing(&self, bytes: Range<u64>) -> Option<Range<u64>> {
        let runs = self.runs();
        let is_worth_it = |gap: &Range<u64>| {
            gap.end - gap.start >= SHORT_RUN_BYTES
                || runs.by_start.len() < MOST_SHORT_RUNS
                || gap.start == self.bytes.start
                || runs.ending_at(gap.start).is_some()
        };
        runs.first_gap(bytes).filter(is_worth_it)
    }

    /// Reads from the file. Once no more than a header is left unread, the checksum is compared.
    pub(super) fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        file::read_at(&self.path, offset, out)?;
        if self.verdict.get().is_none() {
            self.absorb(offset, out);
        }
        let unread_bytes = self.bytes.end - self.bytes.start - self.runs().hashed_bytes;
        if unread_bytes <= limits::NPY_HEADER_BYTES {
            self.verify()
        } else {
            Ok(())
        }
    }

    /// Reads what has not been read, and compares the checksum. That happens once.
    pub fn verify(&self) -> Result<()> {
        let compare = || {
            if self.of_all_bytes()? == self.expected {
                return Ok(());
            }
            let cause = format!("'{}' is damaged: it fails its CRC-32 checksum", self.member);
            Err(Error::bad_file(&self.path, cause))
        };
        self.verdict.get_or_init(compare).clone()
    }

    fn of_all_bytes(&self) -> Result<u32> {
        let first_gap = || self.runs().first_gap(self.bytes.clone());
        let mut block = Vec::new();
        while let Some(gap) = first_gap() {
            block.resize(BLOCK_BYTES.min(self.bytes.end - gap.start) as usize, 0);
            file::read_at(&self.path, gap.start, &mut block)?;
            self.absorb(gap.start, &block);
        }
        Ok(self
            .runs()
            .by_start
            .values()
            .next()
            .map_or(0, |run| run.hasher.clone().finalize()))
    }
}

#[cfg(test)]
mod tests {
    use rayon::prelude::*;
    use repsim_core::draws;

    use super::*;

    #[test]
    fn reads_of_any_size_in_any_order_give_the_checksum() {
        let mut draw = draws(1, 0);
        let contents = Vec::from_iter((0..1_000_000).map(|_| draw(256) as u8));
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, &contents).unwrap();
        let right = crc32fast::hash(&contents[70..999_000]);
        for (longest, count) in [(1, 0), (50, 3000), (5000, 300), (90_000, 8), (90_000, 200)] {
            let reads = Vec::from_iter((0..count).map(|_| (draw(contents.len() - longest), draw(longest))));
            for expected in [right, right ^ 1] {
                let checksum = Checksum::new(Arc::new(file.path().into()), "fc", 70..999_000, expected);
                reads
                    .par_iter()
                    .for_each(|&(start, len)| drop(checksum.read_at(start as u64, &mut vec![0; len])));
                assert!(checksum.runs().by_start.len() < 2 * MOST_SHORT_RUNS);
                assert_eq!(checksum.verify().is_ok(), expected == right, "{count} reads");
            }
        }
    }
}
