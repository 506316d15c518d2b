//! A Parquet file's footer. With small row groups it is far larger than a page, so they are streamed, and the library gets
//! only the rest.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;

use parquet::file::metadata::{FileMetaData, ParquetMetaDataReader};

use super::chunk::Chunk;
use super::thrift::{LIST, Reader, STRUCT, damaged};
use crate::node::Fault;

/// The footer's length, and the format's mark.
const TAIL_BYTES: u64 = 8;
const BUFFER_BYTES: usize = 1 << 16;
/// What the library's schema and the rules for tables take for one column.
const COLUMN_BYTES: u64 = 1000;

/// Where its parts lie in the file, and their counts.
#[derive(Clone)]
pub struct Footer {
    bytes: Range<u64>,
    row_group_list: Range<u64>,
    row_groups: u64,
    /// The columns, and the groups of them.
    schema_elements: u64,
}

fn append(mut file: &File, bytes: Range<u64>, out: &mut Vec<u8>) -> io::Result<()> {
    file.seek(SeekFrom::Start(bytes.start))?;
    file.take(bytes.end - bytes.start).read_to_end(out).map(drop)
}

impl Footer {
    pub fn locate(file: &File) -> io::Result<Self> {
        let end = file
            .metadata()?
            .len()
            .checked_sub(TAIL_BYTES)
            .ok_or_else(damaged)?;
        let mut tail = Vec::new();
        append(file, end..end + TAIL_BYTES, &mut tail)?;
        let Some((len, b"PAR1")) = tail.split_first_chunk() else {
            return Err(io::Error::other("it has no footer"));
        };
        let start = end
            .checked_sub(u32::from_le_bytes(*len).into())
            .ok_or_else(damaged)?;
        let mut footer = Self {
            bytes: start..end,
            row_group_list: 0..0,
            row_groups: 0,
            schema_elements: 0,
        };
        Reader::at(file, start, BUFFER_BYTES)?.fields(|reader, field| {
            let field_start = reader.position();
            match (field.id, field.kind) {
                (2, LIST) => footer.schema_elements = reader.skip_list()?,
                (4, LIST) => {
                    footer.row_groups = reader.skip_list()?;
                    footer.row_group_list = field_start..reader.position();
                }
                _ => reader.skip(field.kind)?,
            }
            Ok(())
        })?;
        let is_whole = !footer.row_group_list.is_empty() && footer.row_group_list.end <= end;
        if is_whole { Ok(footer) } else { Err(damaged()) }
    }

    /// What [`Self::metadata`] and [`Self::chunks`] take together.
    pub fn memory_bytes(&self) -> u64 {
        let other_bytes =
            (self.bytes.end - self.bytes.start) - (self.row_group_list.end - self.row_group_list.start);
        let column_bytes = COLUMN_BYTES + self.row_groups * size_of::<Chunk>() as u64;
        self.schema_elements
            .saturating_mul(column_bytes)
            .saturating_add(3 * other_bytes)
    }

    /// The schema, the count of rows, and what the writer has noted.
    pub fn metadata(&self, file: &File) -> Result<FileMetaData, Fault> {
        const EMPTY_LIST_OF_STRUCTS: u8 = STRUCT;
        let mut bytes = Vec::new();
        append(file, self.bytes.start..self.row_group_list.start, &mut bytes)?;
        bytes.push(EMPTY_LIST_OF_STRUCTS);
        append(file, self.row_group_list.end..self.bytes.end, &mut bytes)?;
        Ok(ParquetMetaDataReader::decode_metadata(&bytes)?
            .file_metadata()
            .clone())
    }

    /// For each of so many columns, its chunks in order.
    pub fn chunks(&self, file: &File, columns: usize) -> io::Result<Vec<Vec<Chunk>>> {
        let mut reader = Reader::at(file, self.row_group_list.start, BUFFER_BYTES)?;
        reader.list()?;
        // A chunk takes more than a byte of the footer.
        if self.row_groups.saturating_mul(columns as u64) > self.bytes.end - self.bytes.start {
            return Err(damaged());
        }
        let mut chunks = Vec::from_iter((0..columns).map(|_| Vec::with_capacity(self.row_groups as usize)));
        for _ in 0..self.row_groups {
            reader.fields(|reader, field| match (field.id, field.kind) {
                (1, LIST) if reader.list()? == (columns as u64, STRUCT) => chunks
                    .iter_mut()
                    .try_for_each(|column| Chunk::read(reader).map(|chunk| column.push(chunk))),
                (1, _) => Err(damaged()),
                _ => reader.skip(field.kind),
            })?;
        }
        Ok(chunks)
    }
}
