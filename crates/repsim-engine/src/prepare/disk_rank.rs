//! Exact ranks of an RDM that does not fit in memory.
//!
//! This is a distribution sort. Sampled values, the *splitters*, cut the range of the RDM into *buckets*, and each
//! value is appended to its bucket's file. Each bucket's values are then replaced by their ranks, in place. A second
//! pass over the RDM finds each value's bucket again, and takes that bucket's next rank, so no positions are stored. A
//! bucket that is still too large for memory is treated the same way.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write};

use repsim_core::backend::{Purpose, Spread, centred_rank};
use repsim_core::{Error, Result, draws};
use repsim_io::store::{SpillWriter, write_failure};

use super::Context;
use super::sweep::Sweep;

const MOST_SPLITTERS: usize = 63;
/// The buffer of one bucket.
const CHUNK_BYTES: usize = 32 << 10;
/// The buffer of the file whose values are being distributed.
const SCAN_BYTES: usize = 8 * CHUNK_BYTES;
/// The memory that ranking on disk takes beyond the values being sorted.
pub const BUFFER_BYTES: u64 = ((MOST_SPLITTERS + 1) * CHUNK_BYTES + SCAN_BYTES) as u64;

/// Ranks the RDM of a sweep's one row, at most `sort_limit` values at a time, and writes one block per tile.
pub fn rank(mut sweep: Sweep, sort_limit: usize, writer: &mut SpillWriter) -> Result<Spread> {
    let context = sweep.context;
    let plan = context.plan;
    let backend = context.backend;
    let folder = context.store.folder()?;
    let wide_bytes = backend.precision().wide_bytes();
    let failure = |cause| write_failure(folder, cause);

    let mut file = tempfile::tempfile_in(folder).map_err(failure)?;
    for placed in plan.tiles() {
        let stacked = sweep.load(&placed)?;
        backend.download(stacked.stack, 0, stacked.columns(), &mut |bytes| {
            file.write_all(bytes).map_err(failure)
        })?;
    }
    drop(sweep);

    let total = plan.shape.sample_pairs();
    let values_in_half_of_scratch = context.budget.scratch as usize / 2 / wide_bytes;
    let ranker = Ranker {
        context,
        sort_limit: sort_limit.min(values_in_half_of_scratch).max(1),
        total: total as u64,
    };
    // The file has the whole RDM.
    let lesser_elsewhere = 0;
    let outcome = if wide_bytes == size_of::<f32>() {
        ranker.rank_file::<4>(&file, total, lesser_elsewhere)
    } else {
        ranker.rank_file::<8>(&file, total, lesser_elsewhere)
    };
    // An `io::Error` either wraps one of our errors, or is a failure of the temporary files.
    let spread = outcome.map_err(|cause| cause.downcast::<Error>().unwrap_or_else(failure))?;

    file.rewind().map_err(failure)?;
    let mut buffer = vec![0; CHUNK_BYTES];
    for placed in plan.tiles() {
        let tile_bytes = placed.tile.len() * wide_bytes;
        for start in (0..tile_bytes).step_by(CHUNK_BYTES) {
            let chunk = &mut buffer[..CHUNK_BYTES.min(tile_bytes - start)];
            file.read_exact(chunk).map_err(failure)?;
            writer.write(chunk)?;
        }
        writer.end_block()?;
    }
    Ok(spread)
}

/// Reads an f32 if `N` is 4, and an f64 if it is 8.
fn decode<const N: usize>(bytes: [u8; N]) -> f64 {
    if N == size_of::<f32>() {
        bytemuck::pod_read_unaligned::<f32>(&bytes).into()
    } else {
        bytemuck::pod_read_unaligned(&bytes)
    }
}

/// Writes an f32 if `N` is 4, and an f64 if it is 8.
fn encode<const N: usize>(value: f64) -> [u8; N] {
    let mut bytes = [0; N];
    if N == size_of::<f32>() {
        bytes.copy_from_slice(&(value as f32).to_le_bytes());
    } else {
        bytes.copy_from_slice(&value.to_le_bytes());
    }
    bytes
}

/// Where a value lies among some ascending splitters.
#[derive(Debug, PartialEq)]
enum Class {
    /// In bucket k, which is above splitter k − 1 and below splitter k.
    Bucket(usize),
    /// Equal to splitter k. Such values share one rank, so they need no file.
    Tie(usize),
}

impl Class {
    fn of(value: f64, splitters: &[f64]) -> Self {
        let k = splitters.partition_point(|&splitter| splitter < value);
        if splitters.get(k) == Some(&value) {
            Self::Tie(k)
        } else {
            Self::Bucket(k)
        }
    }
}

/// A file's values, distributed by [`Class`].
struct Buckets {
    splitters: Vec<f64>,
    /// One more than there are splitters.
    files: Vec<File>,
    /// The number of values in each file.
    lens: Vec<usize>,
    /// The number of values that equal each splitter.
    ties: Vec<usize>,
    /// The range of all the values, and their number of zeros.
    spread: Spread,
}

/// What a [scan](Ranker::scan) does with the file.
#[derive(PartialEq)]
enum Access {
    Read,
    /// The visited values are stored again.
    Rewrite,
}

/// Ranks files of values. Its methods take the bytes of one value as `N`, and wrap any [`Error`] in an [`io::Error`].
struct Ranker<'a> {
    context: &'a Context<'a>,
    /// The most values that are ranked in memory.
    sort_limit: usize,
    /// The number of values in the whole RDM.
    total: u64,
}

impl Ranker<'_> {
    /// Replaces the file's `len` values by their ranks in the whole RDM. `lesser_elsewhere` counts the RDM's values
    /// that are less than all of the file's.
    fn rank_file<const N: usize>(
        &self,
        file: &File,
        len: usize,
        lesser_elsewhere: u64,
    ) -> io::Result<Spread> {
        if len <= self.sort_limit {
            return self
                .rank_in_memory(file, len, lesser_elsewhere)
                .map_err(io::Error::other);
        }
        let buckets = self.distribute::<N>(file, len)?;
        // Each splitter is one of the values, so only NaN can fail to tie with it.
        if buckets.ties.iter().all(|&ties| ties == 0) {
            return Err(io::Error::other(Error::failure(
                "an RDM holds NaN: an input has changed during the run",
            )));
        }
        let splitter_ranks = self.rank_buckets::<N>(&buckets, lesser_elsewhere)?;

        let mut readers: Vec<_> = buckets
            .files
            .iter()
            .map(|bucket| BufReader::with_capacity(CHUNK_BYTES, bucket))
            .collect();
        self.scan::<N>(file, len, Access::Rewrite, |bytes| {
            match Class::of(decode(*bytes), &buckets.splitters) {
                Class::Bucket(k) => readers[k].read_exact(bytes)?,
                Class::Tie(k) => *bytes = splitter_ranks[k],
            }
            Ok(())
        })?;
        Ok(buckets.spread)
    }

    /// Chooses splitters, and copies each of the file's values to its bucket.
    fn distribute<const N: usize>(&self, file: &File, len: usize) -> io::Result<Buckets> {
        let splitters = self.splitters::<N>(file, len)?;
        let folder = self.context.store.folder().map_err(io::Error::other)?;
        let files = (0..=splitters.len())
            .map(|_| tempfile::tempfile_in(folder))
            .collect::<io::Result<Vec<_>>>()?;
        let mut writers: Vec<_> = files
            .iter()
            .map(|bucket| BufWriter::with_capacity(CHUNK_BYTES, bucket))
            .collect();

        let mut lens = vec![0; files.len()];
        let mut ties = vec![0; splitters.len()];
        let mut spread = Spread {
            lowest: f64::INFINITY,
            highest: 0.0,
            zeros: 0,
        };
        self.scan::<N>(file, len, Access::Read, |bytes| {
            let value = decode(*bytes);
            spread.lowest = spread.lowest.min(value);
            spread.highest = spread.highest.max(value);
            spread.zeros += u64::from(value == 0.0);
            match Class::of(value, &splitters) {
                Class::Bucket(k) => {
                    lens[k] += 1;
                    writers[k].write_all(bytes)?;
                }
                Class::Tie(k) => ties[k] += 1,
            }
            Ok(())
        })?;
        for mut writer in writers {
            writer.flush()?;
        }
        Ok(Buckets {
            splitters,
            files,
            lens,
            ties,
            spread,
        })
    }

    /// Ranks and rewinds each bucket, and returns the rank of each splitter.
    fn rank_buckets<const N: usize>(
        &self,
        buckets: &Buckets,
        lesser_elsewhere: u64,
    ) -> io::Result<Vec<[u8; N]>> {
        let mut lesser_so_far = lesser_elsewhere;
        let mut splitter_ranks = Vec::new();
        for (k, mut bucket) in buckets.files.iter().enumerate() {
            let len = buckets.lens[k];
            if len > 0 {
                self.rank_file::<N>(bucket, len, lesser_so_far)?;
                bucket.rewind()?;
            }
            lesser_so_far += len as u64;

            // Splitter k follows bucket k, unless that is the last.
            if let Some(&ties) = buckets.ties.get(k) {
                splitter_ranks.push(encode::<N>(centred_rank(lesser_so_far, ties as u64, self.total)));
                lesser_so_far += ties as u64;
            }
        }
        Ok(splitter_ranks)
    }

    fn rank_in_memory(&self, mut file: &File, len: usize, lesser_elsewhere: u64) -> Result<Spread> {
        let backend = self.context.backend;
        let folder = self.context.store.folder()?;
        let failure = |cause| write_failure(folder, cause);
        self.context.control.check()?;

        let edge = self.context.plan.tile;
        let mut stack = backend.stack(1, len, Purpose::Wide { edge })?;
        file.rewind().map_err(failure)?;
        backend.upload(&mut stack, 0..1, 0..len, &|_, out| {
            // This closure may not change what it captures, so it reads through a copy of the reference.
            let mut reader = file;
            reader.read_exact(out).map_err(failure)
        })?;

        let spreads = backend
            .order()
            .rank(&mut stack, len, lesser_elsewhere, self.total)?;

        file.rewind().map_err(failure)?;
        backend.download(&stack, 0, 0..len, &mut |bytes| {
            file.write_all(bytes).map_err(failure)
        })?;
        Ok(spreads[0])
    }

    /// Distinct values that cut the file into buckets of about half of `sort_limit`. They are quantiles of a random
    /// sample.
    fn splitters<const N: usize>(&self, mut file: &File, len: usize) -> io::Result<Vec<f64>> {
        const FIXED_SEED: u64 = 0;
        const FIXED_STREAM: u64 = 0;
        const DRAWS_PER_BUCKET: usize = 32;

        let splitter_count = (2 * len / self.sort_limit).min(MOST_SPLITTERS);
        let mut draw_below = draws(FIXED_SEED, FIXED_STREAM);
        let mut sample = Vec::new();
        for _ in 0..DRAWS_PER_BUCKET * (splitter_count + 1) {
            let mut bytes = [0; N];
            file.seek(SeekFrom::Start((draw_below(len) * N) as u64))?;
            file.read_exact(&mut bytes)?;
            sample.push(decode(bytes));
        }
        sample.sort_by(f64::total_cmp);

        let mut splitters: Vec<f64> = sample.into_iter().step_by(DRAWS_PER_BUCKET).skip(1).collect();
        splitters.dedup();
        Ok(splitters)
    }

    /// Visits the file's `len` values in order.
    fn scan<const N: usize>(
        &self,
        mut file: &File,
        len: usize,
        access: Access,
        mut visit: impl FnMut(&mut [u8; N]) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut buffer = vec![0; SCAN_BYTES];
        file.rewind()?;
        for start in (0..len * N).step_by(SCAN_BYTES) {
            self.context.control.check().map_err(io::Error::other)?;
            let chunk = &mut buffer[..SCAN_BYTES.min(len * N - start)];
            file.read_exact(chunk)?;
            let (values, _) = chunk.as_chunks_mut();
            for value in values {
                visit(value)?;
            }
            if access == Access::Rewrite {
                file.seek(SeekFrom::Start(start as u64))?;
                file.write_all(chunk)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_ties_with_a_splitter_or_lies_in_a_bucket() {
        let class = |value| Class::of(value, &[1.0, 3.0]);
        assert_eq!(class(0.0), Class::Bucket(0));
        assert_eq!(class(1.0), Class::Tie(0));
        assert_eq!(class(2.0), Class::Bucket(1));
        assert_eq!(class(3.0), Class::Tie(1));
        assert_eq!(class(4.0), Class::Bucket(2));
    }

    #[test]
    fn values_come_back_from_their_bytes() {
        assert_eq!(decode(encode::<4>(0.1)), f64::from(0.1f32));
        assert_eq!(decode(encode::<8>(0.1)), 0.1);
    }
}
