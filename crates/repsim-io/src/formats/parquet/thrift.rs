//! Thrift's compact protocol, as far as it takes to pick numbers out of a Parquet footer or page header without holding it.
//!
//! The Parquet library keeps its own reader of it private.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};

use crate::limits;

const TRUE: u8 = 1;
const FALSE: u8 = 2;
const BYTE: u8 = 3;
const I16: u8 = 4;
pub const I32: u8 = 5;
pub const I64: u8 = 6;
const DOUBLE: u8 = 7;
const BINARY: u8 = 8;
pub const LIST: u8 = 9;
const SET: u8 = 10;
const MAP: u8 = 11;
pub const STRUCT: u8 = 12;
const UUID: u8 = 13;

/// A field of a struct, whose value comes next.
#[derive(Clone, Copy)]
pub struct Field {
    pub id: i64,
    pub kind: u8,
}

pub struct Reader<'a> {
    input: BufReader<&'a File>,
    position: u64,
    depth: u64,
}

pub fn damaged() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "its metadata cannot be parsed")
}

impl<'a> Reader<'a> {
    pub fn at(mut file: &'a File, position: u64, buffer_bytes: usize) -> io::Result<Self> {
        file.seek(SeekFrom::Start(position))?;
        Ok(Self {
            input: BufReader::with_capacity(buffer_bytes, file),
            position,
            depth: 0,
        })
    }

    /// In the file.
    pub fn position(&self) -> u64 {
        self.position
    }

    fn byte(&mut self) -> io::Result<u8> {
        let mut byte = [0];
        self.input.read_exact(&mut byte)?;
        self.position += 1;
        Ok(byte[0])
    }

    fn varint(&mut self) -> io::Result<u64> {
        let mut value = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(damaged())
    }

    pub fn integer(&mut self) -> io::Result<i64> {
        let zigzag = self.varint()?;
        Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    /// An integer that cannot be negative.
    pub fn size(&mut self) -> io::Result<u64> {
        self.integer()?.try_into().map_err(|_| damaged())
    }

    pub fn skip_bytes(&mut self, count: u64) -> io::Result<()> {
        let count = u32::try_from(count).map_err(|_| damaged())?;
        self.position += u64::from(count);
        self.input.seek_relative(count.into())
    }

    /// Visits each field of a struct. `visit` must read or [skip](Self::skip) its value.
    pub fn fields(&mut self, mut visit: impl FnMut(&mut Self, Field) -> io::Result<()>) -> io::Result<()> {
        let mut id = 0i64;
        while let header @ 1.. = self.byte()? {
            id = if header >> 4 == 0 {
                self.integer()?
            } else {
                id.wrapping_add((header >> 4).into())
            };
            visit(
                self,
                Field {
                    id,
                    kind: header & 0xf,
                },
            )?;
        }
        Ok(())
    }

    /// The length of a list, and the kind of its items.
    pub fn list(&mut self) -> io::Result<(u64, u8)> {
        let header = self.byte()?;
        let len = if header >> 4 == 0xf {
            self.varint()?
        } else {
            (header >> 4).into()
        };
        Ok((len, header & 0xf))
    }

    /// Skips a list, and gives its length.
    pub fn skip_list(&mut self) -> io::Result<u64> {
        let (len, kind) = self.list()?;
        (0..len).try_for_each(|_| self.skip_item(kind)).map(|()| len)
    }

    fn skip_map(&mut self) -> io::Result<()> {
        let len = self.varint()?;
        let kinds = if len > 0 { self.byte()? } else { 0 };
        (0..len).try_for_each(|_| {
            self.skip_item(kinds >> 4)
                .and_then(|()| self.skip_item(kinds & 0xf))
        })
    }

    /// A field's header holds its boolean, and an item of a list takes a byte for it.
    fn skip_item(&mut self, kind: u8) -> io::Result<()> {
        self.skip(if matches!(kind, TRUE | FALSE) { BYTE } else { kind })
    }

    /// Skips a field's value.
    pub fn skip(&mut self, kind: u8) -> io::Result<()> {
        self.depth += 1;
        match kind {
            _ if self.depth > limits::NESTING => return Err(damaged()),
            TRUE | FALSE => {}
            BYTE => _ = self.byte()?,
            I16 | I32 | I64 => _ = self.varint()?,
            DOUBLE => (0..8).try_for_each(|_| self.byte().map(drop))?,
            UUID => (0..16).try_for_each(|_| self.byte().map(drop))?,
            BINARY => self.varint().and_then(|len| self.skip_bytes(len))?,
            LIST | SET => _ = self.skip_list()?,
            MAP => self.skip_map()?,
            STRUCT => self.fields(|reader, field| reader.skip(field.kind))?,
            _ => return Err(damaged()),
        }
        self.depth -= 1;
        Ok(())
    }
}
