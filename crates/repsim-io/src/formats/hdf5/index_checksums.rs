//! Verifies the checksums of the index that gives the address of each chunk of a dataset.
//!
//! From HDF5 1.10 on, that index may be a *fixed array* or an *extensible array*. Both have a header that leads to
//! blocks of *entries*, with one entry for each chunk. `hdf5_reader` verifies only the header, so a damaged entry would
//! make it read the wrong bytes as a chunk.

use hdf5_reader::Hdf5File;
use hdf5_reader::checksum::jenkins_lookup3;
use hdf5_reader::io::Cursor;

use crate::limits;
use crate::node::Fault;

const CHECKSUM_BYTES: u64 = 4;
/// Every header and block starts with a signature of four bytes, a byte for the version, and a byte for the kind
/// of entries (HDF5's "client id").
const PREAMBLE_BYTES: u64 = 6;
/// The header of an extensible array has this many parameters, of one byte each.
const EXTENSIBLE_ARRAY_PARAMETERS: usize = 6;
const DAMAGED: &str = "the index of its chunks is damaged: it fails its checksum";

/// Reads the blocks of an index, and compares their checksums.
#[derive(Clone, Copy)]
struct BlockReader<'a> {
    file: &'a Hdf5File,
    address_bytes: u64,
    length_bytes: u64,
}

/// How many entries a data block has, and how they are laid out.
#[derive(Clone, Copy)]
struct EntryLayout {
    count: u64,
    entry_bytes: u64,
    /// If there are more entries than this, they follow the block in pages, each with a checksum of its own.
    per_page: u64,
}

impl EntryLayout {
    /// The number of pages, or 0 if the entries lie in the block itself.
    fn pages(self) -> u64 {
        if self.count > self.per_page {
            self.count.div_ceil(self.per_page)
        } else {
            0
        }
    }

    /// The size of a bitmap that says which pages were written.
    fn bitmap_bytes(self) -> u64 {
        self.pages().div_ceil(8)
    }

    /// The bytes that the entries take within the block itself.
    fn unpaged_bytes(self) -> u64 {
        if self.pages() == 0 {
            self.count.saturating_mul(self.entry_bytes)
        } else {
            0
        }
    }
}

/// 2^`exponent`. The exponent is capped so that the shift cannot overflow, since a damaged file may give any value.
fn power_of_two(exponent: u8) -> u64 {
    1 << exponent.min(62)
}

/// Whether bit number `bit` is set. Bits count from the highest of each byte, and bits beyond the bitmap are not set.
fn is_set(bitmap: &[u8], bit: u64) -> bool {
    bitmap
        .get((bit / 8) as usize)
        .is_some_and(|byte| byte & (0x80 >> (bit % 8)) != 0)
}

impl<'a> BlockReader<'a> {
    fn new(file: &'a Hdf5File) -> Self {
        let superblock = file.superblock();
        Self {
            file,
            address_bytes: superblock.offset_size.into(),
            length_bytes: superblock.length_size.into(),
        }
    }

    /// The `len` bytes at `address`. Fails unless they match the checksum that follows them.
    fn read_verified(&self, address: u64, len: u64) -> Result<Vec<u8>, Fault> {
        let storage = self.file.storage();
        let len_with_checksum = len.saturating_add(CHECKSUM_BYTES);
        limits::check_not_truncated(storage.len(), address.checked_add(len_with_checksum))
            .map_err(|_| DAMAGED)?;

        let bytes = storage.read_range(address, len_with_checksum as usize)?;
        let (contents, checksum) = bytes.split_last_chunk().ok_or(DAMAGED)?;
        if jenkins_lookup3(contents) != u32::from_le_bytes(*checksum) {
            return Err(DAMAGED.into());
        }
        Ok(contents.into())
    }

    /// Decodes one address. `None` stands for a block that was never written.
    fn address(&self, bytes: &[u8]) -> Option<u64> {
        let size = self.address_bytes as u8;
        let address = Cursor::new(bytes).read_offset(size).ok()?;
        (!Cursor::is_undefined_offset(address, size)).then_some(address)
    }

    /// Decodes a list of addresses.
    fn addresses(&self, list: &[u8]) -> impl Iterator<Item = Option<u64>> {
        list.chunks_exact(self.address_bytes as usize)
            .map(|bytes| self.address(bytes))
    }

    /// The address of the array's first block, which is the header's last field. `None` if that block was never
    /// written.
    fn first_block_address(&self, header: &[u8]) -> Option<u64> {
        self.address(&header[header.len() - self.address_bytes as usize..])
    }

    /// Verifies the pages that follow each other from `start` on, except those that were never written.
    fn verify_pages(
        &self,
        start: u64,
        entries: EntryLayout,
        is_written: impl Fn(u64) -> bool,
    ) -> Result<(), Fault> {
        let full_page_bytes = entries.per_page.saturating_mul(entries.entry_bytes);
        let stride = full_page_bytes.saturating_add(CHECKSUM_BYTES);
        for page in (0..entries.pages()).filter(|&page| is_written(page)) {
            let address = start.saturating_add(page.saturating_mul(stride));
            let count = entries.per_page.min(entries.count - page * entries.per_page);
            self.read_verified(address, count.saturating_mul(entries.entry_bytes))?;
        }
        Ok(())
    }
}

/// Verifies the fixed array whose header is at `address`. It has one data block.
pub fn verify_fixed_array(file: &Hdf5File, address: u64) -> Result<(), Fault> {
    /// The header has one byte for the size of an entry, and one for the logarithm of the entries per page.
    const PARAMETER_BYTES: u64 = 2;

    let reader = BlockReader::new(file);
    let header_bytes = PREAMBLE_BYTES + PARAMETER_BYTES + reader.length_bytes + reader.address_bytes;
    let header = reader.read_verified(address, header_bytes)?;
    let Some(block_address) = reader.first_block_address(&header) else {
        return Ok(());
    };

    let mut fields = Cursor::new(&header[PREAMBLE_BYTES as usize..]);
    let entry_bytes = fields.read_u8()?.into();
    let per_page = power_of_two(fields.read_u8()?);
    let count = fields.read_length(reader.length_bytes as u8)?;
    let entries = EntryLayout {
        count,
        entry_bytes,
        per_page,
    };

    // The data block starts with its preamble and the address of its header. Then come either its entries or the bitmap
    // of its pages, so one of those two sizes is 0.
    let prefix_bytes = PREAMBLE_BYTES + reader.address_bytes;
    let block_bytes = (prefix_bytes + entries.bitmap_bytes()).saturating_add(entries.unpaged_bytes());
    let block = reader.read_verified(block_address, block_bytes)?;

    let bitmap = &block[prefix_bytes as usize..];
    let pages_start = block_address + block_bytes + CHECKSUM_BYTES;
    reader.verify_pages(pages_start, entries, |page| is_set(bitmap, page))
}

/// Verifies the extensible array whose header is at `address`.
pub fn verify_extensible_array(file: &Hdf5File, address: u64) -> Result<(), Fault> {
    /// After its parameters, the header has this many lengths, which count the array's blocks and entries.
    const STATISTICS_COUNT: u64 = 6;

    let reader = BlockReader::new(file);
    let statistics_bytes = STATISTICS_COUNT * reader.length_bytes;
    let header_bytes =
        PREAMBLE_BYTES + EXTENSIBLE_ARRAY_PARAMETERS as u64 + statistics_bytes + reader.address_bytes;
    let header = reader.read_verified(address, header_bytes)?;
    let Some(index_block_address) = reader.first_block_address(&header) else {
        return Ok(());
    };

    let parameters = header[PREAMBLE_BYTES as usize..].first_chunk().ok_or(DAMAGED)?;
    ExtensibleArray::new(reader, *parameters).verify_index_block(index_block_address)
}

/// The geometry of an extensible array, whose data blocks are grouped into ever larger super blocks.
///
/// Super block number u, counted from 0, has 2^⌊u/2⌋ data blocks, each 2^⌈u/2⌉ times as large as the smallest.
///
/// The header leads to one *index block*. For the first few super blocks, it lists the addresses of the data blocks
/// directly. For each later one, it has the address of a *secondary block*, which lists them.
struct ExtensibleArray<'a> {
    reader: BlockReader<'a>,
    /// The entries of a data block in super block 0.
    smallest_block: EntryLayout,
    /// How many entries the index block holds itself.
    inline_entries: u64,
    /// How many super blocks the array may grow to.
    super_blocks: u8,
    /// How many of the first super blocks have their data blocks listed in the index block.
    direct_super_blocks: u8,
    /// The bytes that precede the contents of a secondary block or a data block.
    prefix_bytes: u64,
}

impl<'a> ExtensibleArray<'a> {
    fn new(reader: BlockReader<'a>, parameters: [u8; EXTENSIBLE_ARRAY_PARAMETERS]) -> Self {
        let [
            entry_bytes,
            max_count_bits,
            inline_entries,
            min_block_entries,
            min_data_blocks,
            page_bits,
        ] = parameters;

        // Both minimums are powers of two, so their trailing zeros are their logarithms.
        let super_blocks = max_count_bits
            .saturating_add(1)
            .saturating_sub(min_block_entries.trailing_zeros() as u8);
        let direct_super_blocks = super_blocks.min(2 * min_data_blocks.trailing_zeros() as u8);
        // Each block records the number of its first entry, in just enough bytes for the largest.
        let block_offset_bytes = u64::from(max_count_bits.div_ceil(8));
        Self {
            reader,
            smallest_block: EntryLayout {
                count: min_block_entries.into(),
                entry_bytes: entry_bytes.into(),
                per_page: power_of_two(page_bits),
            },
            inline_entries: inline_entries.into(),
            super_blocks,
            direct_super_blocks,
            prefix_bytes: PREAMBLE_BYTES + reader.address_bytes + block_offset_bytes,
        }
    }

    fn data_block_count(super_block: u8) -> u64 {
        power_of_two(super_block / 2)
    }

    /// The entries of each data block in a super block.
    fn entries(&self, super_block: u8) -> EntryLayout {
        let growth = power_of_two(super_block.div_ceil(2));
        EntryLayout {
            count: self.smallest_block.count.saturating_mul(growth),
            ..self.smallest_block
        }
    }

    /// Verifies the index block, and every block that it leads to.
    fn verify_index_block(&self, address: u64) -> Result<(), Fault> {
        let address_bytes = self.reader.address_bytes;
        let direct_data_blocks: u64 = (0..self.direct_super_blocks).map(Self::data_block_count).sum();
        let secondary_blocks = u64::from(self.super_blocks - self.direct_super_blocks);

        let inline_bytes = self.inline_entries * self.smallest_block.entry_bytes;
        let list_start = PREAMBLE_BYTES + address_bytes + inline_bytes;
        let list_bytes = (direct_data_blocks + secondary_blocks) * address_bytes;
        let block = self.reader.read_verified(address, list_start + list_bytes)?;

        // The list has the addresses of the direct data blocks, and then those of the secondary blocks.
        let mut list = &block[list_start as usize..];
        for super_block in 0..self.direct_super_blocks {
            let len = Self::data_block_count(super_block) * address_bytes;
            let addresses = list.split_off(..len as usize).ok_or(DAMAGED)?;
            // Only a secondary block has a bitmap of pages.
            let no_bitmap = &[];
            self.verify_data_blocks(addresses, self.entries(super_block), no_bitmap)?;
        }
        let indirect_super_blocks = self.direct_super_blocks..self.super_blocks;
        for (super_block, address) in indirect_super_blocks.zip(self.reader.addresses(list)) {
            if let Some(address) = address {
                self.verify_secondary_block(address, super_block)?;
            }
        }
        Ok(())
    }

    /// A secondary block has the bitmap of its super block's pages, and then the addresses of its data blocks.
    fn verify_secondary_block(&self, address: u64, super_block: u8) -> Result<(), Fault> {
        let entries = self.entries(super_block);
        let data_blocks = Self::data_block_count(super_block);
        let bitmap_bytes = data_blocks.saturating_mul(entries.bitmap_bytes());
        let list_bytes = data_blocks.saturating_mul(self.reader.address_bytes);
        let block_bytes = self
            .prefix_bytes
            .saturating_add(bitmap_bytes)
            .saturating_add(list_bytes);
        let block = self.reader.read_verified(address, block_bytes)?;

        let (bitmap, addresses) = block[self.prefix_bytes as usize..].split_at(bitmap_bytes as usize);
        self.verify_data_blocks(addresses, entries, bitmap)
    }

    /// Verifies the data blocks of one super block. `bitmap` says which of their pages were written.
    fn verify_data_blocks(&self, addresses: &[u8], entries: EntryLayout, bitmap: &[u8]) -> Result<(), Fault> {
        let block_bytes = self.prefix_bytes.saturating_add(entries.unpaged_bytes());
        for (block_index, address) in (0..).zip(self.reader.addresses(addresses)) {
            let Some(address) = address else { continue };
            self.reader.read_verified(address, block_bytes)?;

            let pages_start = address + block_bytes + CHECKSUM_BYTES;
            let is_written = |page| is_set(bitmap, block_index * entries.pages() + page);
            self.reader.verify_pages(pages_start, entries, is_written)?;
        }
        Ok(())
    }
}
