//! Reads Thrift's compact protocol, in which Parquet encodes its footer and its page headers. This reader only picks
//! out integers and skips the rest, so it never holds a whole footer in memory.
//!
//! The Parquet library keeps its own reader of the protocol private.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};

use crate::limits;

// The kinds of value, by the codes that the protocol gives them.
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

/// The header of a struct's field. Its value comes next.
#[derive(Clone, Copy)]
pub struct Field {
    pub id: i64,
    pub kind: u8,
}

/// The header of a list. Its items come next.
#[derive(Clone, Copy)]
pub struct List {
    pub len: u64,
    pub item_kind: u8,
}

/// Reads values from a file, in order.
pub struct Reader<'a> {
    input: BufReader<&'a File>,
    position: u64,
    /// The nesting depth of the value that is being skipped.
    depth: u64,
}

pub fn damaged() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "its metadata cannot be parsed")
}

impl<'a> Reader<'a> {
    pub fn starting_at(mut file: &'a File, position: u64, buffer_bytes: usize) -> io::Result<Self> {
        file.seek(SeekFrom::Start(position))?;
        Ok(Self {
            input: BufReader::with_capacity(buffer_bytes, file),
            position,
            depth: 0,
        })
    }

    /// The offset in the file of the next byte to be read.
    pub fn position(&self) -> u64 {
        self.position
    }

    fn byte(&mut self) -> io::Result<u8> {
        let mut byte = [0];
        self.input.read_exact(&mut byte)?;
        self.position += 1;
        Ok(byte[0])
    }

    /// Reads an unsigned integer that has seven bits in each byte, from the lowest on. A byte's top bit says that
    /// another byte follows.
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

    /// A signed integer of any width, in the zigzag encoding: 0, −1, 1, −2 and so on.
    pub fn integer(&mut self) -> io::Result<i64> {
        let zigzag = self.varint()?;
        Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    /// An [integer](Self::integer) such as a size or an offset. Fails if it is negative.
    pub fn non_negative(&mut self) -> io::Result<u64> {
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
        // A byte of 0 ends the struct.
        while let header @ 1.. = self.byte()? {
            // The upper four bits give the step from the previous field's id. If they are 0, the id follows in full.
            let (id_delta, kind) = nibbles(header);
            id = if id_delta == 0 {
                self.integer()?
            } else {
                id.wrapping_add(id_delta.into())
            };
            visit(self, Field { id, kind })?;
        }
        Ok(())
    }

    pub fn list_header(&mut self) -> io::Result<List> {
        const LEN_FOLLOWS: u8 = 0xf;
        let (short_len, item_kind) = nibbles(self.byte()?);
        let len = if short_len == LEN_FOLLOWS {
            self.varint()?
        } else {
            short_len.into()
        };
        Ok(List { len, item_kind })
    }

    /// Skips a list, and gives its length.
    pub fn skip_list(&mut self) -> io::Result<u64> {
        let list = self.list_header()?;
        for _ in 0..list.len {
            self.skip_item(list.item_kind)?;
        }
        Ok(list.len)
    }

    fn skip_map(&mut self) -> io::Result<()> {
        let len = self.varint()?;
        if len == 0 {
            return Ok(());
        }
        let (key_kind, value_kind) = nibbles(self.byte()?);
        for _ in 0..len {
            self.skip_item(key_kind)?;
            self.skip_item(value_kind)?;
        }
        Ok(())
    }

    /// Skips an item of a list or a map. A boolean item takes a byte, whereas a boolean field takes none: its kind
    /// is its value.
    fn skip_item(&mut self, kind: u8) -> io::Result<()> {
        self.skip(if matches!(kind, TRUE | FALSE) { BYTE } else { kind })
    }

    /// Reads past `count` bytes. Unlike a seek, this fails at the file's end.
    fn discard(&mut self, count: usize) -> io::Result<()> {
        for _ in 0..count {
            self.byte()?;
        }
        Ok(())
    }

    /// Skips a field's value.
    pub fn skip(&mut self, kind: u8) -> io::Result<()> {
        self.depth += 1;
        if self.depth > limits::NESTING {
            return Err(damaged());
        }
        match kind {
            TRUE | FALSE => {}
            BYTE => self.discard(1)?,
            DOUBLE => self.discard(8)?,
            UUID => self.discard(16)?,
            I16 | I32 | I64 => _ = self.varint()?,
            BINARY => {
                let len = self.varint()?;
                self.skip_bytes(len)?;
            }
            LIST | SET => _ = self.skip_list()?,
            MAP => self.skip_map()?,
            STRUCT => self.fields(|reader, field| reader.skip(field.kind))?,
            _ => return Err(damaged()),
        }
        self.depth -= 1;
        Ok(())
    }
}

/// The upper and the lower four bits of a byte.
fn nibbles(byte: u8) -> (u8, u8) {
    (byte >> 4, byte & 0xf)
}
