//! A column chunk: one column's values in one row group. It is a sequence of pages, each compressed on its own. The
//! first may be a dictionary page, which holds the distinct values that the other pages refer to.

use std::fs::File;
use std::io;
use std::sync::Arc;

use parquet::basic::CompressionCodec;
use parquet::column::reader::{ColumnReader, get_column_reader};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::schema::types::ColumnDescPtr;

use super::thrift::{Field, I32, I64, Reader, STRUCT, damaged};
use crate::node::Fault;

/// The ids of the fields that are read, under their names in `parquet.thrift`.
mod field_id {
    // Of `ColumnChunk`.
    pub const META_DATA: i64 = 3;

    // Of `ColumnMetaData`.
    pub const CODEC: i64 = 4;
    pub const NUM_VALUES: i64 = 5;
    pub const TOTAL_UNCOMPRESSED_SIZE: i64 = 6;
    pub const TOTAL_COMPRESSED_SIZE: i64 = 7;
    pub const DATA_PAGE_OFFSET: i64 = 9;
    pub const DICTIONARY_PAGE_OFFSET: i64 = 11;
    pub const STATISTICS: i64 = 12;

    // Of `Statistics`.
    pub const NULL_COUNT: i64 = 3;

    // Of `PageHeader`.
    pub const TYPE: i64 = 1;
    pub const UNCOMPRESSED_PAGE_SIZE: i64 = 2;
    pub const COMPRESSED_PAGE_SIZE: i64 = 3;
}

/// Each codec, at the index by which a file names it.
const CODECS: [CompressionCodec; 8] = [
    CompressionCodec::UNCOMPRESSED,
    CompressionCodec::SNAPPY,
    CompressionCodec::GZIP,
    CompressionCodec::LZO,
    CompressionCodec::BROTLI,
    CompressionCodec::LZ4,
    CompressionCodec::ZSTD,
    CompressionCodec::LZ4_RAW,
];
/// The `TYPE` that a dictionary page has in its header.
const DICTIONARY_PAGE: u64 = 2;
const PAGE_HEADER_BUFFER_BYTES: usize = 256;

/// Where a column chunk lies, and how it is compressed. This stands in for the library's `ColumnChunkMetaData`, which
/// takes some 400 bytes, since a file may have millions of chunks.
#[derive(Clone, Copy)]
pub struct Chunk {
    start: u64,
    stored_bytes: u64,
    /// The uncompressed size, capped at `u32::MAX` to keep this struct small.
    unpacked_bytes: u32,
    codec: CompressionCodec,
    /// Whether its statistics say that all its values are null.
    pub is_all_null: bool,
}

/// A page's or a whole chunk's size.
#[derive(Clone, Copy, Default)]
struct Size {
    stored: u64,
    unpacked: u64,
}

impl Size {
    /// The memory that decoding a page of this size takes.
    fn decoding_bytes(self) -> u64 {
        // Two unpacked copies are held at once: a data page and the one before it, or a dictionary page and the values
        // decoded from it.
        const UNPACKED_COPIES: u64 = 2;
        self.stored
            .saturating_add(self.unpacked.saturating_mul(UNPACKED_COPIES))
    }
}

/// A `ColumnMetaData`, as far as it has been read.
#[derive(Default)]
struct ColumnMetadata {
    codec: Option<u64>,
    value_count: Option<u64>,
    null_count: Option<u64>,
    size: Size,
    data_start: Option<u64>,
    dictionary_start: Option<u64>,
}

impl ColumnMetadata {
    fn read_field(&mut self, reader: &mut Reader, field: Field) -> io::Result<()> {
        match (field.id, field.kind) {
            (field_id::CODEC, I32) => self.codec = Some(reader.non_negative()?),
            (field_id::NUM_VALUES, I64) => self.value_count = Some(reader.non_negative()?),
            (field_id::TOTAL_UNCOMPRESSED_SIZE, I64) => self.size.unpacked = reader.non_negative()?,
            (field_id::TOTAL_COMPRESSED_SIZE, I64) => self.size.stored = reader.non_negative()?,
            (field_id::DATA_PAGE_OFFSET, I64) => self.data_start = Some(reader.non_negative()?),
            (field_id::DICTIONARY_PAGE_OFFSET, I64) => {
                // Some writers put 0 where there is no dictionary.
                let start = reader.non_negative()?;
                self.dictionary_start = (start > 0).then_some(start);
            }
            (field_id::STATISTICS, STRUCT) => {
                reader.fields(|reader, field| self.read_statistic(reader, field))?
            }
            _ => reader.skip(field.kind)?,
        }
        Ok(())
    }

    fn read_statistic(&mut self, reader: &mut Reader, field: Field) -> io::Result<()> {
        match (field.id, field.kind) {
            (field_id::NULL_COUNT, I64) => self.null_count = reader.integer()?.try_into().ok(),
            _ => reader.skip(field.kind)?,
        }
        Ok(())
    }

    /// `None` if a required field is missing, or the codec is unknown.
    fn chunk(&self) -> Option<Chunk> {
        Some(Chunk {
            start: self.dictionary_start.or(self.data_start)?,
            stored_bytes: self.size.stored,
            unpacked_bytes: self.size.unpacked.try_into().unwrap_or(u32::MAX),
            codec: *CODECS.get(self.codec? as usize)?,
            is_all_null: self.null_count == Some(self.value_count?),
        })
    }
}

impl Chunk {
    /// Reads a `ColumnChunk`.
    pub fn read(reader: &mut Reader) -> io::Result<Self> {
        let mut metadata = ColumnMetadata::default();
        reader.fields(|reader, field| match (field.id, field.kind) {
            (field_id::META_DATA, STRUCT) => {
                reader.fields(|reader, field| metadata.read_field(reader, field))
            }
            _ => reader.skip(field.kind),
        })?;
        metadata.chunk().ok_or_else(damaged)
    }

    /// A reader of the chunk's values. It decodes a page at a time, and compares the CRC-32 of each page that has one.
    pub fn reader(&self, file: &Arc<File>, column: ColumnDescPtr) -> Result<ColumnReader, Fault> {
        // `start` may be that of a dictionary page. The reader tells the kind of each page from the page's own header.
        let metadata = ColumnChunkMetaData::builder(column.clone())
            .set_compression_codec(self.codec)
            .set_data_page_offset(self.start as i64)
            .set_total_compressed_size(self.stored_bytes as i64)
            .build()?;
        // The library ignores the count of rows unless it is also given the pages' locations.
        let unused_row_count = 0;
        let page_locations = None;
        let pages = SerializedPageReader::new(file.clone(), &metadata, unused_row_count, page_locations)?;
        Ok(get_column_reader(column, Box::new(pages)))
    }

    /// The memory that decoding the chunk takes: that of its dictionary and of its largest page.
    ///
    /// Finding the largest page means reading every page's header. So the whole chunk is first counted as one page, and
    /// that overestimate is returned if it is at most `negligible_bytes`.
    pub fn decoding_bytes(&self, file: &File, negligible_bytes: u64) -> io::Result<u64> {
        let whole_chunk = Size {
            stored: self.stored_bytes,
            unpacked: self.unpacked_bytes.into(),
        };
        if whole_chunk.decoding_bytes() <= negligible_bytes {
            return Ok(whole_chunk.decoding_bytes());
        }

        let mut reader = Reader::starting_at(file, self.start, PAGE_HEADER_BUFFER_BYTES)?;
        let mut dictionary_bytes = 0;
        let mut largest_page_bytes = 0;
        while reader.position() - self.start < self.stored_bytes {
            let page = PageHeader::read(&mut reader)?;
            let decoding_bytes = page.size.decoding_bytes();
            if page.is_dictionary {
                dictionary_bytes = decoding_bytes.max(dictionary_bytes);
            } else {
                largest_page_bytes = decoding_bytes.max(largest_page_bytes);
            }
            reader.skip_bytes(page.size.stored)?;
        }
        Ok(dictionary_bytes.saturating_add(largest_page_bytes))
    }
}

#[derive(Default)]
struct PageHeader {
    is_dictionary: bool,
    size: Size,
}

impl PageHeader {
    fn read(reader: &mut Reader) -> io::Result<Self> {
        let mut header = Self::default();
        reader.fields(|reader, field| {
            match (field.id, field.kind) {
                (field_id::TYPE, I32) => header.is_dictionary = reader.non_negative()? == DICTIONARY_PAGE,
                (field_id::UNCOMPRESSED_PAGE_SIZE, I32) => header.size.unpacked = reader.non_negative()?,
                (field_id::COMPRESSED_PAGE_SIZE, I32) => header.size.stored = reader.non_negative()?,
                _ => reader.skip(field.kind)?,
            }
            Ok(())
        })?;
        Ok(header)
    }
}
