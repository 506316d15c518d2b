//! The checksums of the blocks of a fixed or extensible array, which index chunks from HDF5 1.10 on.
//!
//! The library compares those of their headers only. A damaged address in a block would give other bytes as a chunk.

use hdf5_reader::Hdf5File;
use hdf5_reader::checksum::jenkins_lookup3;
use hdf5_reader::io::Cursor;

use crate::limits;
use crate::node::Fault;

const CHECKSUM_BYTES: u64 = 4;
/// A signature, a version and a client's number.
const MARK_BYTES: u64 = 6;
const DAMAGED: &str = "the index of its chunks is damaged: it fails its checksum";

struct Blocks<'a> {
    file: &'a Hdf5File,
    address_bytes: u64,
    length_bytes: u64,
}

/// The entries of a data block.
#[derive(Clone, Copy)]
struct Entries {
    count: u64,
    entry_bytes: u64,
    /// More than this many are kept in pages, each with a checksum of its own.
    per_page: u64,
}

impl Entries {
    /// 0 if they are not kept in pages.
    fn pages(self) -> u64 {
        if self.count > self.per_page {
            self.count.div_ceil(self.per_page)
        } else {
            0
        }
    }

    /// What they take within the block itself.
    fn unpaged_bytes(self) -> u64 {
        if self.pages() == 0 {
            self.count.saturating_mul(self.entry_bytes)
        } else {
            0
        }
    }
}

fn power_of_two(exponent: u8) -> u64 {
    1 << exponent.min(62)
}

fn is_set(bitmap: &[u8], bit: u64) -> bool {
    bitmap
        .get((bit / 8) as usize)
        .is_some_and(|byte| byte & (0x80 >> (bit % 8)) != 0)
}

impl<'a> Blocks<'a> {
    fn of(file: &'a Hdf5File) -> Self {
        let superblock = file.superblock();
        Self {
            file,
            address_bytes: superblock.offset_size.into(),
            length_bytes: superblock.length_size.into(),
        }
    }

    /// The `len` bytes at `address`, if the checksum that follows them is theirs.
    fn read(&self, address: u64, len: u64) -> Result<Vec<u8>, Fault> {
        let storage = self.file.storage();
        let len = len.saturating_add(CHECKSUM_BYTES);
        limits::check_size(storage.len(), address.checked_add(len)).map_err(|_| DAMAGED)?;
        let bytes = storage.read_range(address, len as usize)?;
        let (contents, checksum) = bytes.split_last_chunk().ok_or(DAMAGED)?;
        if jenkins_lookup3(contents) == u32::from_le_bytes(*checksum) {
            Ok(contents.into())
        } else {
            Err(DAMAGED.into())
        }
    }

    /// `None` stands for a block that was never written.
    fn addresses(&self, bytes: &[u8]) -> impl Iterator<Item = Option<u64>> {
        let size = self.address_bytes as u8;
        bytes.chunks_exact(size.into()).map(move |bytes| {
            Cursor::new(bytes)
                .read_offset(size)
                .ok()
                .filter(|&address| !Cursor::is_undefined_offset(address, size))
        })
    }

    /// The address that ends a header.
    fn last_address(&self, header: &[u8]) -> Option<u64> {
        self.addresses(&header[header.len() - self.address_bytes as usize..])
            .next()?
    }

    /// Verifies those of the pages from `start` on that were written.
    fn pages(&self, start: u64, entries: Entries, is_written: impl Fn(u64) -> bool) -> Result<(), Fault> {
        let stride = entries
            .per_page
            .saturating_mul(entries.entry_bytes)
            .saturating_add(CHECKSUM_BYTES);
        for page in (0..entries.pages()).filter(|&page| is_written(page)) {
            let count = entries.per_page.min(entries.count - page * entries.per_page);
            self.read(
                start.saturating_add(page.saturating_mul(stride)),
                count.saturating_mul(entries.entry_bytes),
            )?;
        }
        Ok(())
    }
}

pub fn of_fixed_array(file: &Hdf5File, address: u64) -> Result<(), Fault> {
    let blocks = Blocks::of(file);
    let header = blocks.read(
        address,
        MARK_BYTES + 2 + blocks.length_bytes + blocks.address_bytes,
    )?;
    let Some(block_address) = blocks.last_address(&header) else {
        return Ok(());
    };
    let mut fields = Cursor::new(&header[MARK_BYTES as usize..]);
    let entry_bytes = fields.read_u8()?.into();
    let per_page = power_of_two(fields.read_u8()?);
    let entries = Entries {
        count: fields.read_length(blocks.length_bytes as u8)?,
        entry_bytes,
        per_page,
    };
    let prefix_bytes = MARK_BYTES + blocks.address_bytes;
    let len = (prefix_bytes + entries.pages().div_ceil(8)).saturating_add(entries.unpaged_bytes());
    let block = blocks.read(block_address, len)?;
    blocks.pages(block_address + len + CHECKSUM_BYTES, entries, |page| {
        is_set(&block[prefix_bytes as usize..], page)
    })
}

/// Super block u has 2^⌊u/2⌋ data blocks of 2^⌈u/2⌉ times the least count of entries. The index block points to the data
/// blocks of the first super blocks, and to a secondary block for each of the others.
struct ExtensibleArray<'a> {
    blocks: Blocks<'a>,
    /// Those of a data block in super block 0.
    least_entries: Entries,
    /// What precedes the contents of a secondary block or a data block.
    prefix_bytes: u64,
}

impl ExtensibleArray<'_> {
    fn data_blocks(super_block: u8) -> u64 {
        power_of_two(super_block / 2)
    }

    fn entries(&self, super_block: u8) -> Entries {
        let count = self
            .least_entries
            .count
            .saturating_mul(power_of_two(super_block.div_ceil(2)));
        Entries {
            count,
            ..self.least_entries
        }
    }

    /// `bitmap` says which pages of these blocks were written.
    fn verify_data_blocks(&self, addresses: &[u8], entries: Entries, bitmap: &[u8]) -> Result<(), Fault> {
        let len = self.prefix_bytes.saturating_add(entries.unpaged_bytes());
        for (place, address) in (0..).zip(self.blocks.addresses(addresses)) {
            let Some(address) = address else { continue };
            self.blocks.read(address, len)?;
            let is_written = |page| is_set(bitmap, place * entries.pages() + page);
            self.blocks
                .pages(address + len + CHECKSUM_BYTES, entries, is_written)?;
        }
        Ok(())
    }

    fn verify_secondary_block(&self, address: u64, super_block: u8) -> Result<(), Fault> {
        let entries = self.entries(super_block);
        let data_blocks = Self::data_blocks(super_block);
        let bitmap_bytes = data_blocks.saturating_mul(entries.pages().div_ceil(8));
        let list_bytes = data_blocks.saturating_mul(self.blocks.address_bytes);
        let block = self.blocks.read(
            address,
            self.prefix_bytes
                .saturating_add(bitmap_bytes)
                .saturating_add(list_bytes),
        )?;
        let (bitmap, addresses) = block[self.prefix_bytes as usize..].split_at(bitmap_bytes as usize);
        self.verify_data_blocks(addresses, entries, bitmap)
    }
}

pub fn of_extensible_array(file: &Hdf5File, address: u64) -> Result<(), Fault> {
    const PARAMETERS: usize = 6;
    const STATISTICS: u64 = 6;
    let blocks = Blocks::of(file);
    let address_bytes = blocks.address_bytes;
    let header = blocks.read(
        address,
        MARK_BYTES + PARAMETERS as u64 + STATISTICS * blocks.length_bytes + address_bytes,
    )?;
    let Some(index_address) = blocks.last_address(&header) else {
        return Ok(());
    };
    let [
        entry_bytes,
        count_bits,
        inline_entries,
        least_entries,
        least_data_blocks,
        page_bits,
    ] = *header[MARK_BYTES as usize..]
        .first_chunk::<PARAMETERS>()
        .ok_or(DAMAGED)?;
    let super_blocks = count_bits
        .saturating_add(1)
        .saturating_sub(least_entries.trailing_zeros() as u8);
    let direct_super_blocks = super_blocks.min(2 * least_data_blocks.trailing_zeros() as u8);
    let array = ExtensibleArray {
        blocks,
        least_entries: Entries {
            count: least_entries.into(),
            entry_bytes: entry_bytes.into(),
            per_page: power_of_two(page_bits),
        },
        prefix_bytes: MARK_BYTES + address_bytes + u64::from(count_bits.div_ceil(8)),
    };
    let direct_blocks = (0..direct_super_blocks)
        .map(ExtensibleArray::data_blocks)
        .sum::<u64>();
    let list_start = MARK_BYTES + address_bytes + u64::from(inline_entries) * u64::from(entry_bytes);
    let list_bytes = (direct_blocks + u64::from(super_blocks - direct_super_blocks)) * address_bytes;
    let index = array.blocks.read(index_address, list_start + list_bytes)?;
    let mut rest = &index[list_start as usize..];
    for super_block in 0..direct_super_blocks {
        let addresses =
            rest.split_off(..(ExtensibleArray::data_blocks(super_block) * address_bytes) as usize);
        array.verify_data_blocks(addresses.ok_or(DAMAGED)?, array.entries(super_block), &[])?;
    }
    let mut secondary_blocks = (direct_super_blocks..super_blocks).zip(array.blocks.addresses(rest));
    secondary_blocks.try_for_each(|(super_block, address)| {
        address.map_or(Ok(()), |address| {
            array.verify_secondary_block(address, super_block)
        })
    })
}
