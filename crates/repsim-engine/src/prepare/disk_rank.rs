//! Exact ranks of an RDM that does not fit in memory.
//!
//! Its values are dealt into files by range, each file is ranked, and the ranks are dealt back in the
//! same order, so no positions are stored. A file that is still too large is treated the same way.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write};

use repsim_core::backend::{Purpose, Spread, centred_rank};
use repsim_core::{Error, Result, draws};
use repsim_io::store::{Writer, write_failure};

use super::Context;
use super::sweep::Sweep;

const MOST_SPLITTERS: usize = 63;
const CHUNK_BYTES: usize = 32 << 10;
/// The memory that it takes beyond the values being sorted.
pub const BUFFER_BYTES: u64 = ((MOST_SPLITTERS + 9) * CHUNK_BYTES) as u64;

/// Ranks the RDM of a sweep's one row, at most `limit` values at a time, and writes one block per tile.
pub fn rank(mut sweep: Sweep, limit: usize, writer: &mut Writer) -> Result<Spread> {
    let context = sweep.context;
    let plan = context.plan;
    let backend = context.backend;
    let folder = context.store.folder()?;
    let wide = backend.precision().wide_bytes();
    let fail = |cause| write_failure(folder, cause);
    let mut file = tempfile::tempfile_in(folder).map_err(fail)?;
    for placed in plan.tiles() {
        let at = sweep.load(&placed)?;
        backend.download(at.stack, 0, at.columns(), &mut |bytes| {
            file.write_all(bytes).map_err(fail)
        })?;
    }
    drop(sweep);

    let total = plan.shape.sample_pairs();
    let limit = limit.min(context.budget.scratch as usize / 2 / wide).max(1);
    let ranker = Ranker {
        context,
        limit,
        total: total as u64,
    };
    let ranked = if wide == 4 {
        ranker.in_place::<4>(&file, total, 0)
    } else {
        ranker.in_place::<8>(&file, total, 0)
    };
    let spread = ranked.map_err(|cause| cause.downcast::<Error>().unwrap_or_else(fail))?;

    file.rewind().map_err(fail)?;
    let mut chunk = vec![0; CHUNK_BYTES];
    for placed in plan.tiles() {
        for start in (0..placed.tile.len() * wide).step_by(CHUNK_BYTES) {
            let chunk = &mut chunk[..CHUNK_BYTES.min(placed.tile.len() * wide - start)];
            file.read_exact(chunk).map_err(fail)?;
            writer.write(chunk)?;
        }
        writer.end_block()?;
    }
    Ok(spread)
}

struct Ranker<'a> {
    context: &'a Context<'a>,
    limit: usize,
    total: u64,
}

fn decode<const N: usize>(bytes: [u8; N]) -> f64 {
    if N == 4 {
        bytemuck::pod_read_unaligned::<f32>(&bytes).into()
    } else {
        bytemuck::pod_read_unaligned(&bytes)
    }
}

fn encode<const N: usize>(value: f64) -> [u8; N] {
    let single = (value as f32).to_le_bytes();
    let double = value.to_le_bytes();
    std::array::from_fn(|at| if N == 4 { single[at] } else { double[at] })
}

impl Ranker<'_> {
    /// Replaces the file's `len` values of `N` bytes, which have `below` others below them, by their ranks.
    fn in_place<const N: usize>(&self, file: &File, len: usize, below: u64) -> io::Result<Spread> {
        if len <= self.limit {
            return self.in_memory(file, len, below).map_err(io::Error::other);
        }
        let splitters = self.splitters::<N>(file, len)?;
        // Class 2k lies between two splitters and goes to file k. Class 2k + 1 is splitter k's ties.
        let class = |value: f64| {
            let k = splitters.partition_point(|&splitter| splitter < value);
            2 * k + usize::from(splitters.get(k) == Some(&value))
        };
        let folder = self.context.store.folder().map_err(io::Error::other)?;
        let parts = (0..=splitters.len())
            .map(|_| tempfile::tempfile_in(folder))
            .collect::<io::Result<Vec<_>>>()?;
        let mut writers: Vec<_> = parts
            .iter()
            .map(|part| BufWriter::with_capacity(CHUNK_BYTES, part))
            .collect();
        let mut counts = vec![0; 2 * splitters.len() + 1];
        let mut spread = Spread {
            lowest: f64::INFINITY,
            highest: 0.0,
            zeros: 0,
        };
        self.each::<N>(file, len, false, |bytes| {
            let value = decode(*bytes);
            spread = Spread {
                lowest: spread.lowest.min(value),
                highest: spread.highest.max(value),
                zeros: spread.zeros + u64::from(value == 0.0),
            };
            let class = class(value);
            counts[class] += 1;
            if class % 2 == 0 {
                writers[class / 2].write_all(bytes)
            } else {
                Ok(())
            }
        })?;
        writers.into_iter().try_for_each(|mut writer| writer.flush())?;
        if counts.iter().skip(1).step_by(2).all(|&ties| ties == 0) {
            return Err(io::Error::other(Error::failure(
                "an RDM holds NaN: an input has changed during the run",
            )));
        }

        let mut less = below;
        let mut tied_ranks = Vec::new();
        for (class, &count) in counts.iter().enumerate() {
            if class % 2 == 1 {
                tied_ranks.push(encode::<N>(centred_rank(less, count as u64, self.total)));
            } else if count > 0 {
                self.in_place::<N>(&parts[class / 2], count, less)?;
                (&parts[class / 2]).rewind()?;
            }
            less += count as u64;
        }
        let mut readers: Vec<_> = parts
            .iter()
            .map(|part| BufReader::with_capacity(CHUNK_BYTES, part))
            .collect();
        self.each::<N>(file, len, true, |bytes| match class(decode(*bytes)) {
            class if class % 2 == 0 => readers[class / 2].read_exact(bytes),
            class => {
                *bytes = tied_ranks[class / 2];
                Ok(())
            }
        })?;
        Ok(spread)
    }

    fn in_memory(&self, file: &File, len: usize, below: u64) -> Result<Spread> {
        let backend = self.context.backend;
        let folder = self.context.store.folder()?;
        let fail = |cause| write_failure(folder, cause);
        self.context.control.check()?;
        let mut stack = backend.stack(
            1,
            len,
            Purpose::Ranks {
                edge: self.context.plan.tile,
            },
        )?;
        { file }.rewind().map_err(fail)?;
        backend.upload(&mut stack, 0..1, 0..len, &|_, out| {
            { file }.read_exact(out).map_err(fail)
        })?;
        let spreads = backend.order().rank(&mut stack, len, below, self.total)?;
        { file }.rewind().map_err(fail)?;
        backend.download(&stack, 0, 0..len, &mut |bytes| {
            { file }.write_all(bytes).map_err(fail)
        })?;
        Ok(spreads[0])
    }

    /// Distinct values that cut the file into parts of about half the limit.
    fn splitters<const N: usize>(&self, mut file: &File, len: usize) -> io::Result<Vec<f64>> {
        let count = (2 * len / self.limit).min(MOST_SPLITTERS);
        let mut draw = draws(0, 0);
        let mut sample = Vec::new();
        for _ in 0..32 * (count + 1) {
            let mut bytes = [0; N];
            file.seek(SeekFrom::Start((draw(len) * N) as u64))?;
            file.read_exact(&mut bytes)?;
            sample.push(decode(bytes));
        }
        sample.sort_by(f64::total_cmp);
        let mut splitters: Vec<f64> = sample.into_iter().step_by(32).skip(1).collect();
        splitters.dedup();
        Ok(splitters)
    }

    /// Visits the file's values in order, and stores them again if `rewrite`.
    fn each<const N: usize>(
        &self,
        mut file: &File,
        len: usize,
        rewrite: bool,
        mut visit: impl FnMut(&mut [u8; N]) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut buffer = vec![0; 8 * CHUNK_BYTES];
        file.rewind()?;
        for start in (0..len * N).step_by(buffer.len()) {
            self.context.control.check().map_err(io::Error::other)?;
            let chunk = &mut buffer[..(8 * CHUNK_BYTES).min(len * N - start)];
            file.read_exact(chunk)?;
            chunk.as_chunks_mut().0.iter_mut().try_for_each(&mut visit)?;
            if rewrite {
                file.seek(SeekFrom::Start(start as u64))?;
                file.write_all(chunk)?;
            }
        }
        Ok(())
    }
}
