//! Unpacks a chunk that is too large for memory. Its filters are undone one by one, each from a temporary file.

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

/// How much is held in memory at a time. It is even, since Fletcher-32 sums words of two bytes.
pub const BLOCK_BYTES: u64 = 256 << 10;
const CHECKSUM_BYTES: u64 = 4;
const SUPPORTED_FILTERS: [u16; 4] = [FILTER_DEFLATE, FILTER_SHUFFLE, FILTER_FLETCHER32, lzf::FILTER_ID];

pub fn can_unpack(layout: &ChunkLayout) -> bool {
    layout
        .filters
        .iter()
        .all(|filter| SUPPORTED_FILTERS.contains(&filter.id))
}

/// A temporary file with the chunk's values, ready to be read from its start.
pub fn unpack(layout: &ChunkLayout, entry: &ChunkEntry) -> Result<File, Fault> {
    let mut file = copy_stored_chunk(layout, entry)?;

    // This bounds what a damaged stream can decompress to. It exceeds the chunk's size, since a filter that was applied
    // before the compression may have added bytes, such as a checksum.
    let max_bytes = 2 * layout.chunk_bytes();
    // The filters are undone in the reverse of the order in which they were applied.
    for (index, filter) in layout.filters.iter().enumerate().rev() {
        if is_filter_skipped(entry, index) {
            continue;
        }
        file.rewind()?;
        file = match filter.id {
            FILTER_DEFLATE => inflated(file, max_bytes)?,
            FILTER_SHUFFLE => unshuffled(file, layout.element_bytes as u64)?,
            FILTER_FLETCHER32 => without_checksum(file)?,
            // `can_unpack` admits only one more filter, which is LZF.
            _ => without_lzf(file, max_bytes)?,
        };
    }
    file.rewind()?;
    Ok(file)
}

fn copy_stored_chunk(layout: &ChunkLayout, entry: &ChunkEntry) -> Result<File, Fault> {
    let mut file = tempfile::tempfile()?;
    let mut block = Vec::new();
    for start in (0..entry.size).step_by(BLOCK_BYTES as usize) {
        block.resize(BLOCK_BYTES.min(entry.size - start) as usize, 0);
        layout.read_at(entry.address + start, &mut block)?;
        file.write_all(&block)?;
    }
    Ok(file)
}

/// A chunk's mask has a bit set for each filter of the pipeline that was not applied to it.
fn is_filter_skipped(entry: &ChunkEntry, filter_index: usize) -> bool {
    let shifted_mask = entry.filter_mask.checked_shr(filter_index as u32);
    shifted_mask.is_some_and(|mask| mask & 1 == 1)
}

/// Undoes the deflate filter. The decoder compares zlib's Adler-32 at the stream's end.
fn inflated(packed: File, max_bytes: u64) -> io::Result<File> {
    let mut out = io::BufWriter::with_capacity(BLOCK_BYTES as usize, tempfile::tempfile()?);
    io::copy(&mut ZlibDecoder::new(packed).take(max_bytes), &mut out)?;
    Ok(out.into_inner()?)
}

fn without_lzf(mut packed: File, max_bytes: u64) -> Result<File, Fault> {
    let mut out = tempfile::tempfile()?;
    lzf::decompress_stream(&mut packed, &mut out, max_bytes)?;
    Ok(out)
}

/// Undoes the shuffle filter. The shuffled file has one *plane* for each byte of an element: the first bytes of all
/// elements, then their second bytes, and so on. Any bytes that do not fill an element come last, and stay as they are.
fn unshuffled(mut shuffled: File, element_bytes: u64) -> io::Result<File> {
    let mut out = tempfile::tempfile()?;
    let elements = shuffled.metadata()?.len() / element_bytes;
    let elements_per_block = (BLOCK_BYTES / element_bytes).max(1);
    for first_element in (0..elements).step_by(elements_per_block as usize) {
        let count = elements_per_block.min(elements - first_element);
        let mut planes = vec![0; (count * element_bytes) as usize];
        for (byte_index, plane) in (0..).zip(planes.chunks_exact_mut(count as usize)) {
            shuffled.seek(SeekFrom::Start(byte_index * elements + first_element))?;
            shuffled.read_exact(plane)?;
        }
        out.write_all(&unshuffle(&planes, element_bytes as usize))?;
    }
    // The last read ended at the end of the last plane, so this copies just the leftover bytes.
    io::copy(&mut shuffled, &mut out)?;
    Ok(out)
}

/// Compares and removes the Fletcher-32 checksum that ends a file.
fn without_checksum(mut file: File) -> Result<File, Fault> {
    let file_bytes = file.metadata()?.len();
    let len = file_bytes
        .checked_sub(CHECKSUM_BYTES)
        .ok_or("a chunk is damaged")?;

    let mut computed = Fletcher32::default();
    for start in (0..len).step_by(BLOCK_BYTES as usize) {
        let mut block = vec![0; BLOCK_BYTES.min(len - start) as usize];
        file.read_exact(&mut block)?;
        computed.update(&block);
    }

    let mut recorded = [0; CHECKSUM_BYTES as usize];
    file.read_exact(&mut recorded)?;
    if Fletcher32::from_checksum(u32::from_le_bytes(recorded)) != computed {
        return Err("a chunk is damaged: it fails its Fletcher-32 checksum".into());
    }
    file.set_len(len)?;
    Ok(file)
}

/// A Fletcher-32 checksum that can be extended block by block.
#[derive(Default, PartialEq)]
struct Fletcher32 {
    /// The sum of the 16-bit words, which is the checksum's low half.
    sum: u64,
    /// The total of the values that `sum` had after each word, which is the checksum's high half.
    sum_of_sums: u64,
}

impl Fletcher32 {
    const MODULUS: u64 = 65535;

    fn from_checksum(checksum: u32) -> Self {
        Self {
            sum: u64::from(checksum & 0xffff) % Self::MODULUS,
            sum_of_sums: u64::from(checksum >> 16) % Self::MODULUS,
        }
    }

    /// Adds the next block. Only the last block may have an odd length.
    fn update(&mut self, block: &[u8]) {
        let words = block.len().div_ceil(2) as u64;
        let block_sums = Self::from_checksum(fletcher32(block));
        // `block_sums` was computed as if `sum` started at 0. The true `sum` was larger by `self.sum` after each word,
        // which adds `words * self.sum`.
        self.sum_of_sums = (self.sum_of_sums + words * self.sum + block_sums.sum_of_sums) % Self::MODULUS;
        self.sum = (self.sum + block_sums.sum) % Self::MODULUS;
    }
}
