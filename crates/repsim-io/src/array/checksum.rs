//! The CRC-32 of bytes that are read in place, as those of a zip member that is not compressed.
//!
//! The checksum is built from the reads that scoring makes anyway, in any order and on any thread. Only the bytes that
//! scoring leaves out need extra reads.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use crc32fast::Hasher;
use repsim_core::{Error, Result};

use super::file::SharedFile;
use crate::limits;

/// The size of each extra read, which fills a gap in the hashed bytes.
const BLOCK_BYTES: u64 = 128 << 10;
/// A read of fewer bytes than this is short.
const SHORT_RANGE_BYTES: u64 = 32 << 10;
/// Once there are this many hashed ranges, a short read starts no new one. That bounds the memory that the ranges take.
const MANY_RANGES: usize = 64;

/// Bytes of a file, and the CRC-32 that they must have.
pub struct Checksum {
    file: Arc<SharedFile>,
    /// The name that an error gives these bytes.
    member: String,
    bytes: Range<u64>,
    expected: u32,
    hashed: Mutex<HashedRanges>,
    /// The outcome of the comparison with `expected`, once it has been made.
    verdict: OnceLock<Result<()>>,
}

/// Consecutive bytes that have been hashed.
struct HashedRange {
    end: u64,
    hasher: Hasher,
}

/// The bytes hashed so far, as ranges that do not touch each other.
#[derive(Default)]
struct HashedRanges {
    by_start: BTreeMap<u64, HashedRange>,
    total_bytes: u64,
}

impl HashedRanges {
    /// The first gap in `bytes`: a range that has not been hashed.
    fn first_gap(&self, bytes: Range<u64>) -> Option<Range<u64>> {
        let before = self.by_start.range(..=bytes.start).next_back();
        let start = before.map_or(bytes.start, |(_, range)| range.end.max(bytes.start));
        let after = self.by_start.range(start..).next();
        let end = after.map_or(bytes.end, |(&next_start, _)| next_start.min(bytes.end));
        (start < end).then_some(start..end)
    }

    /// The start of the range that ends at `offset`.
    fn ending_at(&self, offset: u64) -> Option<u64> {
        let (&start, range) = self.by_start.range(..offset).next_back()?;
        (range.end == offset).then_some(start)
    }

    /// Adds a range, and joins it with its neighbours. The range is dropped if another thread has hashed some of it
    /// meanwhile.
    fn insert(&mut self, start: u64, mut range: HashedRange) {
        if self.first_gap(start..range.end) != Some(start..range.end) {
            return;
        }
        self.total_bytes += range.end - start;

        if let Some(next) = self.by_start.remove(&range.end) {
            range.append(&next);
        }
        if let Some(previous_start) = self.ending_at(start)
            && let Some(previous) = self.by_start.get_mut(&previous_start)
        {
            previous.append(&range);
        } else {
            self.by_start.insert(start, range);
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
    pub fn new(file: Arc<SharedFile>, member: &str, bytes: Range<u64>, expected: u32) -> Self {
        Self {
            file,
            member: member.into(),
            bytes,
            expected,
            hashed: Mutex::default(),
            verdict: OnceLock::new(),
        }
    }

    fn hashed(&self) -> MutexGuard<'_, HashedRanges> {
        self.hashed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Hashes the parts of `block`, which was read at `offset`, that lie in `self.bytes` and are not yet hashed.
    fn hash_new_bytes(&self, offset: u64, block: &[u8]) {
        let mut start = self.bytes.start.max(offset);
        let end = self.bytes.end.min(offset + block.len() as u64);
        while let Some(gap) = self.gap_worth_hashing(start..end) {
            let mut hasher = Hasher::new();
            hasher.update(&block[(gap.start - offset) as usize..(gap.end - offset) as usize]);
            self.hashed()
                .insert(gap.start, HashedRange { end: gap.end, hasher });
            start = gap.end;
        }
    }

    /// The first gap in `bytes`. `None` if there is no gap, or if the gap is short and would start a new range when
    /// there are [`MANY_RANGES`] already. [`Self::verify`] hashes such a gap later.
    fn gap_worth_hashing(&self, bytes: Range<u64>) -> Option<Range<u64>> {
        let hashed = self.hashed();
        let gap = hashed.first_gap(bytes)?;
        let is_long = gap.end - gap.start >= SHORT_RANGE_BYTES;
        let has_few_ranges = hashed.by_start.len() < MANY_RANGES;
        let extends_the_start_or_a_range =
            || gap.start == self.bytes.start || hashed.ending_at(gap.start).is_some();
        let is_worth_hashing = is_long || has_few_ranges || extends_the_start_or_a_range();
        is_worth_hashing.then_some(gap)
    }

    /// Reads from the file, and hashes what was read. The checksum is compared once no more than a `.npy` header's
    /// worth is left unread, since reads of an array's values never cover its header.
    pub(super) fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        self.file.read_at(offset, out)?;
        if self.verdict.get().is_none() {
            self.hash_new_bytes(offset, out);
        }

        let unread_bytes = self.bytes.end - self.bytes.start - self.hashed().total_bytes;
        if unread_bytes <= limits::NPY_HEADER_BYTES {
            self.verify()?;
        }
        Ok(())
    }

    /// Reads the bytes that have not been read, and compares the checksum. Later calls give the same verdict.
    pub fn verify(&self) -> Result<()> {
        let compare = || {
            if self.complete_crc()? == self.expected {
                return Ok(());
            }
            let cause = format!("'{}' is damaged: it fails its CRC-32 checksum", self.member);
            Err(Error::bad_file(&self.file.path, cause))
        };
        self.verdict.get_or_init(compare).clone()
    }

    /// Hashes every gap, and gives the CRC-32 of all the bytes.
    fn complete_crc(&self) -> Result<u32> {
        // The closure releases the lock before the loop's body, which takes it again.
        let first_gap = || self.hashed().first_gap(self.bytes.clone());
        let mut block = Vec::new();
        // The first gap is always worth hashing, since it lies at the start or follows a range. So the loop ends.
        while let Some(gap) = first_gap() {
            // The read goes on past the gap, so that one read fills many small gaps.
            block.resize(BLOCK_BYTES.min(self.bytes.end - gap.start) as usize, 0);
            self.file.read_at(gap.start, &mut block)?;
            self.hash_new_bytes(gap.start, &block);
        }

        // One range is left, or none if there are no bytes.
        let hashed = self.hashed();
        let whole = hashed.by_start.values().next();
        Ok(whole.map_or(0, |range| range.hasher.clone().finalize()))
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
                let checksum = Checksum::new(SharedFile::new(file.path()), "fc", 70..999_000, expected);
                reads.par_iter().for_each(|&(start, len)| {
                    // A read may already find the mismatch, which `verify` must then repeat.
                    let _ = checksum.read_at(start as u64, &mut vec![0; len]);
                });
                assert!(checksum.hashed().by_start.len() < 2 * MANY_RANGES);
                assert_eq!(checksum.verify().is_ok(), expected == right, "{count} reads");
            }
        }
    }
}
