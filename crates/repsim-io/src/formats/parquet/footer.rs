//! A Parquet file's footer.
//!
//! If row groups are small, the footer's list of them takes far more memory than a page of values. So that list is
//! streamed here, and the Parquet library parses only the rest of the footer.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;

use parquet::file::metadata::{FileMetaData, ParquetMetaDataReader};

use super::chunk::Chunk;
use super::thrift::{LIST, Reader, STRUCT, damaged};
use crate::node::Fault;

/// What follows the footer: its length as a u32, and `PAR1`.
const TAIL_BYTES: u64 = 8;
const BUFFER_BYTES: usize = 1 << 16;
/// The memory that the library's schema and `infer::columns` take for one column.
const COLUMN_BYTES: u64 = 1000;
/// The part of the footer that the library parses is held as bytes, in parsed form, and as a clone of that.
const PARSED_COPIES: u64 = 3;

// The ids of fields in `parquet.thrift`: two of `FileMetaData`, and one of `RowGroup`.
const SCHEMA_FIELD: i64 = 2;
const ROW_GROUPS_FIELD: i64 = 4;
const COLUMNS_FIELD: i64 = 1;

/// Where a footer's parts lie in the file, and how many items they have.
#[derive(Clone)]
pub struct Footer {
    bytes: Range<u64>,
    row_group_list: Range<u64>,
    row_groups: u64,
    /// The count of columns plus that of the groups that they are nested in. It bounds the count of columns.
    schema_elements: u64,
}

/// Appends a range of the file to `out`.
fn read_range_into(mut file: &File, bytes: Range<u64>, out: &mut Vec<u8>) -> io::Result<()> {
    file.seek(SeekFrom::Start(bytes.start))?;
    file.take(bytes.end - bytes.start).read_to_end(out)?;
    Ok(())
}

impl Footer {
    /// Finds the footer from the file's tail, and skims it for its parts.
    pub fn locate(file: &File) -> io::Result<Self> {
        let file_bytes = file.metadata()?.len();
        let end = file_bytes.checked_sub(TAIL_BYTES).ok_or_else(damaged)?;
        let mut tail = Vec::new();
        read_range_into(file, end..file_bytes, &mut tail)?;
        let Some((len, b"PAR1")) = tail.split_first_chunk() else {
            return Err(io::Error::other("it has no footer"));
        };
        let footer_bytes = u64::from(u32::from_le_bytes(*len));
        let start = end.checked_sub(footer_bytes).ok_or_else(damaged)?;

        let mut footer = Self {
            bytes: start..end,
            row_group_list: 0..0,
            row_groups: 0,
            schema_elements: 0,
        };
        Reader::starting_at(file, start, BUFFER_BYTES)?.fields(|reader, field| {
            let field_start = reader.position();
            match (field.id, field.kind) {
                (SCHEMA_FIELD, LIST) => footer.schema_elements = reader.skip_list()?,
                (ROW_GROUPS_FIELD, LIST) => {
                    footer.row_groups = reader.skip_list()?;
                    footer.row_group_list = field_start..reader.position();
                }
                _ => reader.skip(field.kind)?,
            }
            Ok(())
        })?;

        if footer.row_group_list.is_empty() || footer.row_group_list.end > end {
            return Err(damaged());
        }
        Ok(footer)
    }

    fn size(&self) -> u64 {
        self.bytes.end - self.bytes.start
    }

    /// The memory that [`Self::metadata`] and [`Self::chunks`] take together.
    pub fn memory_bytes(&self) -> u64 {
        let streamed_bytes = self.row_group_list.end - self.row_group_list.start;
        let metadata_bytes = PARSED_COPIES * (self.size() - streamed_bytes);

        let chunk_bytes_per_column = self.row_groups * size_of::<Chunk>() as u64;
        let all_columns_bytes = self
            .schema_elements
            .saturating_mul(COLUMN_BYTES + chunk_bytes_per_column);
        all_columns_bytes.saturating_add(metadata_bytes)
    }

    /// The schema, the count of rows, and the writer's keys and values. The library gets an empty list of row groups.
    pub fn metadata(&self, file: &File) -> Result<FileMetaData, Fault> {
        // A list's header has its length in the upper four bits, here 0, and the kind of its items in the lower four.
        const EMPTY_LIST_OF_STRUCTS: u8 = STRUCT;
        let mut bytes = Vec::new();
        read_range_into(file, self.bytes.start..self.row_group_list.start, &mut bytes)?;
        bytes.push(EMPTY_LIST_OF_STRUCTS);
        read_range_into(file, self.row_group_list.end..self.bytes.end, &mut bytes)?;

        let metadata = ParquetMetaDataReader::decode_metadata(&bytes)?;
        Ok(metadata.file_metadata().clone())
    }

    /// The chunks of each column, in the order of their row groups.
    pub fn chunks(&self, file: &File, column_count: usize) -> io::Result<Vec<Vec<Chunk>>> {
        let mut reader = Reader::starting_at(file, self.row_group_list.start, BUFFER_BYTES)?;
        reader.list_header()?;
        // Each chunk takes more than a byte of the footer, so a larger count is damage, and must not be allocated.
        if self.row_groups.saturating_mul(column_count as u64) > self.size() {
            return Err(damaged());
        }

        let mut columns: Vec<Vec<Chunk>> = (0..column_count)
            .map(|_| Vec::with_capacity(self.row_groups as usize))
            .collect();
        for _ in 0..self.row_groups {
            read_row_group(&mut reader, &mut columns)?;
        }
        Ok(columns)
    }
}

/// Reads a `RowGroup`, and adds a chunk to each of `columns`.
fn read_row_group(reader: &mut Reader, columns: &mut [Vec<Chunk>]) -> io::Result<()> {
    reader.fields(|reader, field| {
        if field.id != COLUMNS_FIELD {
            return reader.skip(field.kind);
        }
        if field.kind != LIST {
            return Err(damaged());
        }
        let list = reader.list_header()?;
        if list.len != columns.len() as u64 || list.item_kind != STRUCT {
            return Err(damaged());
        }
        for chunks in columns.iter_mut() {
            chunks.push(Chunk::read(reader)?);
        }
        Ok(())
    })
}
