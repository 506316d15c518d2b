//! A column chunk: the pages of one column in one row group. Fields have the numbers of `parquet.thrift`.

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

/// By their numbers.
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
const DICTIONARY_PAGE: u64 = 2;
const PAGE_HEADER_BUFFER_BYTES: usize = 256;

/// The little that is needed of one. The library's own record takes some 400 bytes, and a file may have millions.
#[derive(Clone, Copy)]
pub struct Chunk {
    start: u64,
    stored_bytes: u64,
    /// It saturates.
    unpacked_bytes: u32,
    codec: CompressionCodec,
    /// Whether its statistics say that all its values are null.
    pub is_missing: bool,
}

/// A page's or a whole chunk's size.
#[derive(Clone, Copy, Default)]
struct Size {
    stored: u64,
    unpacked: u64,
}

impl Size {
    /// A page is unpacked while the one before it is held. A dictionary is decoded beside its page.
    fn decoding_bytes(self) -> u64 {
        self.stored.saturating_add(self.unpacked.saturating_mul(2))
    }
}

/// A `ColumnMetaData`, as far as it has been read.
#[derive(Default)]
struct Metadata {
    codec: Option<u64>,
    values: Option<u64>,
    nulls: Option<u64>,
    size: Size,
    data_start: Option<u64>,
    dictionary_start: Option<u64>,
}

impl Metadata {
    fn read(&mut self, reader: &mut Reader, field: Field) -> io::Result<()> {
        match (field.id, field.kind) {
            (4, I32) => self.codec = Some(reader.size()?),
            (5, I64) => self.values = Some(reader.size()?),
            (6, I64) => self.size.unpacked = reader.size()?,
            (7, I64) => self.size.stored = reader.size()?,
            (9, I64) => self.data_start = Some(reader.size()?),
            // Some writers put 0 where there is no dictionary.
            (11, I64) => self.dictionary_start = Some(reader.size()?).filter(|&start| start > 0),
            (12, STRUCT) => reader.fields(|reader, statistic| match (statistic.id, statistic.kind) {
                (3, I64) => reader.integer().map(|nulls| self.nulls = nulls.try_into().ok()),
                _ => reader.skip(statistic.kind),
            })?,
            _ => reader.skip(field.kind)?,
        }
        Ok(())
    }

    fn chunk(&self) -> Option<Chunk> {
        Some(Chunk {
            start: self.dictionary_start.or(self.data_start)?,
            stored_bytes: self.size.stored,
            unpacked_bytes: self.size.unpacked.try_into().unwrap_or(u32::MAX),
            codec: *CODECS.get(self.codec? as usize)?,
            is_missing: self.nulls == Some(self.values?),
        })
    }
}

impl Chunk {
    /// Reads a `ColumnChunk`.
    pub fn read(reader: &mut Reader) -> io::Result<Self> {
        let mut metadata = Metadata::default();
        reader.fields(|reader, field| match (field.id, field.kind) {
            (3, STRUCT) => reader.fields(|reader, field| metadata.read(reader, field)),
            _ => reader.skip(field.kind),
        })?;
        metadata.chunk().ok_or_else(damaged)
    }

    /// Decodes a page at a time, and compares its CRC-32 if it has one.
    pub fn values(&self, file: &Arc<File>, column: ColumnDescPtr) -> Result<ColumnReader, Fault> {
        let metadata = ColumnChunkMetaData::builder(column.clone())
            .set_compression_codec(self.codec)
            .set_data_page_offset(self.start as i64)
            .set_total_compressed_size(self.stored_bytes as i64)
            .build()?;
        // The count of rows matters only beside an index of pages.
        let pages = SerializedPageReader::new(file.clone(), &metadata, 0, None)?;
        Ok(get_column_reader(column, Box::new(pages)))
    }

    /// What decoding it takes. It counts as one page, unless that would take more than `negligible_bytes`.
    pub fn decoding_bytes(&self, file: &File, negligible_bytes: u64) -> io::Result<u64> {
        let as_one_page = Size {
            stored: self.stored_bytes,
            unpacked: self.unpacked_bytes.into(),
        }
        .decoding_bytes();
        if as_one_page <= negligible_bytes {
            return Ok(as_one_page);
        }
        let mut reader = Reader::at(file, self.start, PAGE_HEADER_BUFFER_BYTES)?;
        let mut dictionary_bytes = 0;
        let mut page_bytes = 0;
        while reader.position() - self.start < self.stored_bytes {
            let (is_dictionary, size) = page_header(&mut reader)?;
            let largest = if is_dictionary {
                &mut dictionary_bytes
            } else {
                &mut page_bytes
            };
            *largest = size.decoding_bytes().max(*largest);
            reader.skip_bytes(size.stored)?;
        }
        Ok(dictionary_bytes.saturating_add(page_bytes))
    }
}

/// Whether a page is a dictionary, and its size.
fn page_header(reader: &mut Reader) -> io::Result<(bool, Size)> {
    let mut is_dictionary = false;
    let mut size = Size::default();
    reader.fields(|reader, field| {
        match (field.id, field.kind) {
            (1, I32) => is_dictionary = reader.size()? == DICTIONARY_PAGE,
            (2, I32) => size.unpacked = reader.size()?,
            (3, I32) => size.stored = reader.size()?,
            _ => reader.skip(field.kind)?,
        }
        Ok(())
    })?;
    Ok((is_dictionary, size))
}
