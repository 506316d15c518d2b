//! Undoes the usual filters of a chunk that is too large for memory, from one temporary file into the next.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};

use flate2::read::ZlibDecoder;
use hdf5_reader::checksum::fletcher32;
use hdf5_reader::chunk_index::ChunkEntry;
use hdf5_reader::filters::shuffle::unshuffle;
use hdf5_reader::filters::{FILTER_DEFLATE, FILTER_FLETCHER32, FILTER_SHUFFLE};

use super::layout::ChunkLayout;
use super::lzf;
use crate::node::Fault;

/// How much is held at a time. It is even, as Fletcher's words are.
pub const BLOCK_BYTES: u64 = 256 << 10;
const CHECKSUM_BYTES: u64 = 4;

pub fn can_unpack(layout: &ChunkLayout) -> bool {
    let known = [FILTER_DEFLATE, FILTER_SHUFFLE, FILTER_FLETCHER32, lzf::FILTER_ID];
    layout.filters.iter().all(|filter| known.contains(&filter.id))
}

/// A file with the chunk's values, at its start.
pub fn unpack(layout: &ChunkLayout, entry: &ChunkEntry) -> Result<File, Fault> {
    let mut file = tempfile::tempfile()?;
    let mut block = Vec::new();
    for start in (0..entry.size).step_by(BLOCK_BYTES as usize) {
        block.resize(BLOCK_BYTES.min(entry.size - start) as usize, 0);
        layout.read_at(entry.address + start, &mut block)?;
        file.write_all(&block)?;
    }
    let most_bytes = 2 * layout.chunk_bytes();
    let is_applied = |place: usize| {
        entry
            .filter_mask
            .checked_shr(place as u32)
            .is_none_or(|mask| mask & 1 == 0)
    };
    for (_, filter) in layout
        .filters
        .iter()
        .enumerate()
        .rev()
        .filter(|&(place, _)| is_applied(place))
    {
        file.rewind()?;
        file = match filter.id {
            FILTER_DEFLATE => inflated(file, most_bytes)?,
            FILTER_SHUFFLE => unshuffled(file, layout.element_bytes as u64)?,
            FILTER_FLETCHER32 => without_checksum(file)?,
            _ => without_lzf(file, most_bytes)?,
        };
    }
    file.rewind()?;
    Ok(file)
}

/// The decoder compares zlib's Adler-32 at the stream's end.
fn inflated(packed: File, most_bytes: u64) -> io::Result<File> {
    let mut out = io::BufWriter::with_capacity(BLOCK_BYTES as usize, tempfile::tempfile()?);
    io::copy(&mut ZlibDecoder::new(packed).take(most_bytes), &mut out)?;
    Ok(out.into_inner()?)
}

fn without_lzf(mut packed: File, most_bytes: u64) -> Result<File, Fault> {
    let mut out = tempfile::tempfile()?;
    lzf::decompress_stream(&mut packed, &mut out, most_bytes).map(|()| out)
}

/// The shuffled file has the first byte of every element, then the second, and so on. What is no whole element follows.
fn unshuffled(mut shuffled: File, element_bytes: u64) -> io::Result<File> {
    let mut out = tempfile::tempfile()?;
    let elements = shuffled.metadata()?.len() / element_bytes;
    let step = (BLOCK_BYTES / element_bytes).max(1);
    for first in (0..elements).step_by(step as usize) {
        let count = step.min(elements - first);
        let mut planes = vec![0; (count * element_bytes) as usize];
        for (byte, plane) in (0..).zip(planes.chunks_exact_mut(count as usize)) {
            shuffled.seek(SeekFrom::Start(byte * elements + first))?;
            shuffled.read_exact(plane)?;
        }
        out.write_all(&unshuffle(&planes, element_bytes as usize))?;
    }
    io::copy(&mut shuffled, &mut out).map(|_| out)
}

/// Compares and removes the Fletcher-32 that ends a file. Its low half sums the words, and its high half those sums.
fn without_checksum(mut file: File) -> Result<File, Fault> {
    const MODULUS: u64 = 65535;
    let halves = |checksum: u32| {
        (
            u64::from(checksum & 0xffff) % MODULUS,
            u64::from(checksum >> 16) % MODULUS,
        )
    };
    let len = file
        .metadata()?
        .len()
        .checked_sub(CHECKSUM_BYTES)
        .ok_or("a chunk is damaged")?;
    let mut low = 0;
    let mut high = 0;
    for start in (0..len).step_by(BLOCK_BYTES as usize) {
        let mut block = vec![0; BLOCK_BYTES.min(len - start) as usize];
        file.read_exact(&mut block)?;
        let (block_low, block_high) = halves(fletcher32(&block));
        high = (high + block.len().div_ceil(2) as u64 * low + block_high) % MODULUS;
        low = (low + block_low) % MODULUS;
    }
    let mut recorded = [0; CHECKSUM_BYTES as usize];
    file.read_exact(&mut recorded)?;
    if halves(u32::from_le_bytes(recorded)) != (low, high) {
        return Err("a chunk is damaged: it fails its Fletcher-32 checksum".into());
    }
    file.set_len(len)?;
    Ok(file)
}
