//! MAT files of versions 5 to 7: tagged elements within each other, with each variable perhaps compressed.
//!
//! The crates for this either lack structs and cells, or load every value at once and panic on damage.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;

use flate2::read::ZlibDecoder;
use repsim_core::{Dtype, Error, Source};

use super::{matlab, sparse};
use crate::array::{Number, Storage, Stored, Tensor, column_major};
use crate::limits;
use crate::node::{Fault, Node};

const MATRIX: u32 = 14;
const COMPRESSED: u32 = 15;
const UTF_8: u32 = 16;
const DAMAGED: &str = "it is truncated or damaged";

struct Element {
    kind: u32,
    bytes: Range<u64>,
}

struct Reader {
    storage: Storage,
    big_endian: bool,
    elements: u64,
}

pub fn open(path: &Path, size: u64) -> Result<Node<'static>, Fault> {
    limits::check_size(size, Some(128))?;
    let file = Storage::file(path);
    let mut order = [0; 2];
    file.read_at(126, &mut order)?;
    let mut reader = Reader {
        storage: file.clone(),
        big_endian: order == *b"MI",
        elements: 0,
    };
    let mut rest = 128..size;
    let mut variables = Vec::new();
    while !rest.is_empty() {
        reader.storage = file.clone();
        let mut element = reader.next(&mut rest)?;
        if element.kind == COMPRESSED {
            element = reader.unpack(path, element.bytes)?;
        }
        // The variable without a name holds the insides of objects.
        variables.extend(Some(reader.matrix(element, 0)?).filter(|(name, _)| !name.is_empty()));
    }
    Ok(Node::Dict(variables))
}

impl Reader {
    fn word(&self, bytes: [u8; 4]) -> u32 {
        if self.big_endian {
            u32::from_be_bytes(bytes)
        } else {
            u32::from_le_bytes(bytes)
        }
    }

    /// Takes an element from the front of `rest`.
    fn next(&mut self, rest: &mut Range<u64>) -> Result<Element, Fault> {
        self.elements += 1;
        limits::check("objects", self.elements, limits::OBJECTS)?;
        if rest.start + 8 > rest.end {
            return Err(DAMAGED.into());
        }
        let mut tag = [[0; 4]; 2];
        self.storage.read_at(rest.start, tag.as_flattened_mut())?;
        let [first, second] = tag.map(|word| self.word(word));
        let at = rest.start;
        // Up to four bytes lie within the tag.
        let (kind, bytes) = match u64::from(first >> 16) {
            0 => (first, at + 8..at + 8 + u64::from(second)),
            len => (first & 0xffff, at + 4..at + 4 + len),
        };
        if bytes.end > rest.end {
            return Err(DAMAGED.into());
        }
        rest.start = if kind == COMPRESSED {
            bytes.end
        } else {
            at + (bytes.end - at).next_multiple_of(8)
        };
        Ok(Element { kind, bytes })
    }

    /// Goes on in a temporary copy of a compressed variable.
    fn unpack(&mut self, path: &Path, bytes: Range<u64>) -> Result<Element, Fault> {
        let mut file = File::open(path)?;
        let mut tag = [[0; 4]; 2];
        file.seek(SeekFrom::Start(bytes.start))?;
        let mut unpacked = ZlibDecoder::new(file.take(bytes.end - bytes.start));
        unpacked.read_exact(tag.as_flattened_mut()).map_err(|_| DAMAGED)?;
        let len = u64::from(self.word(tag[1]));
        limits::check_unpacked("a variable", len, bytes.end - bytes.start)?;
        let damaged = |cause: &dyn std::fmt::Display| Error::bad_file(path, format!("{DAMAGED}: {cause}"));
        self.storage = Storage::filled(len, |put| Storage::pour(unpacked, len, put, damaged))?;
        Ok(Element {
            kind: self.word(tag[0]),
            bytes: 0..len,
        })
    }

    fn bytes(&self, element: &Element) -> Result<Vec<u8>, Fault> {
        limits::check(
            "bytes of text",
            element.bytes.end - element.bytes.start,
            limits::LABEL_BYTES,
        )?;
        let mut bytes = vec![0; (element.bytes.end - element.bytes.start) as usize];
        self.storage.read_at(element.bytes.start, &mut bytes)?;
        Ok(bytes)
    }

    fn words(&mut self, rest: &mut Range<u64>) -> Result<Vec<usize>, Fault> {
        let bytes = self.next(rest).and_then(|element| self.bytes(&element))?;
        limits::check("axes", bytes.len() as u64 / 4, limits::AXES)?;
        let words = Vec::from_iter(bytes.as_chunks().0.iter().map(|&word| self.word(word) as usize));
        if words.is_empty() {
            Err(DAMAGED.into())
        } else {
            Ok(words)
        }
    }

    /// The values may be stored in a narrower type than their class.
    fn tensor(&self, element: Element, shape: Vec<usize>) -> Result<Tensor, Fault> {
        let number = match element.kind {
            kind @ (1 | 3 | 5) => Number::Signed(1 << (kind / 2)),
            kind @ (2 | 4 | 6) => Number::Unsigned(1 << (kind / 2 - 1)),
            7 => Number::Float(Dtype::F32),
            9 => Number::Float(Dtype::F64),
            12 => Number::Signed(8),
            13 => Number::Unsigned(8),
            17 => Number::Unsigned(2),
            18 => Number::Unsigned(4),
            _ => return Err(DAMAGED.into()),
        };
        let stored = Stored::new(number, self.big_endian);
        let strides = column_major(&shape);
        let len = shape
            .iter()
            .fold(stored.bytes(), |len, &axis| len.saturating_mul(axis));
        if len as u64 != element.bytes.end - element.bytes.start {
            return Err(DAMAGED.into());
        }
        Ok(Tensor::strided(
            self.storage.clone(),
            element.bytes,
            stored,
            shape,
            strides,
        )?)
    }

    /// A variable, a cell or a field, with its name.
    fn matrix(&mut self, element: Element, depth: u64) -> Result<(String, Node<'static>), Fault> {
        limits::check("levels of nesting", depth, limits::NESTING)?;
        let rest = &mut element.bytes.clone();
        if element.kind != MATRIX {
            return Err(DAMAGED.into());
        } else if rest.is_empty() {
            return Ok((String::new(), Node::Nothing));
        }
        let flags = self.words(rest)?[0];
        let class = flags & 0xff;
        let is_complex = flags & 0x800 != 0;
        let shape = if class == 17 {
            Vec::new()
        } else {
            self.words(rest)?
        };
        let name = String::from_utf8_lossy(&self.next(rest).and_then(|name| self.bytes(&name))?).into_owned();
        let count = shape.iter().fold(1usize, |count, &len| count.saturating_mul(len));
        let node = match class {
            1 => Node::List(
                (0..count)
                    .map(|_| self.inner(rest, depth))
                    .collect::<Result<_, _>>()?,
            ),
            2 => self.structs(rest, count, depth)?,
            4 if count == 0 => Node::Label(String::new()),
            4 => {
                let element = self.next(rest)?;
                let bytes = self.bytes(&element)?;
                let characters: Vec<char> = match element.kind {
                    UTF_8 => String::from_utf8_lossy(&bytes).chars().collect(),
                    _ => matlab::characters(&self.tensor(element, vec![count])?.read_f64(0..count)?),
                };
                matlab::texts(shape[0], &characters)
            }
            5 => sparse::of_matlab(),
            6..=15 if is_complex => matlab::unsupported("complex array"),
            6..=15 => matlab::numbers(self.next(rest).and_then(|values| self.tensor(values, shape))?)?,
            _ => matlab::unsupported("object, such as a table or a string"),
        };
        Ok((name, node))
    }

    fn inner(&mut self, rest: &mut Range<u64>, depth: u64) -> Result<Node<'static>, Fault> {
        let element = self.next(rest)?;
        Ok(self.matrix(element, depth + 1)?.1)
    }

    fn structs(&mut self, rest: &mut Range<u64>, count: usize, depth: u64) -> Result<Node<'static>, Fault> {
        let width = self.words(rest)?[0].max(1);
        let names = self.next(rest).and_then(|names| self.bytes(&names))?;
        let name = |padded: &[u8]| String::from_utf8_lossy(padded).split('\0').take(1).collect();
        let mut element = || {
            names
                .chunks(width)
                .map(|own| Ok((name(own), self.inner(rest, depth)?)))
                .collect()
        };
        let elements = (0..if names.is_empty() { 0 } else { count }).map(|_| element());
        Ok(matlab::structs(elements.collect::<Result<_, Fault>>()?))
    }
}
