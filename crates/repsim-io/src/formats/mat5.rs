//! MAT files of versions 5 to 7: nested elements, each with a tag that gives its type and size. A variable may be
//! compressed.
//!
//! The crates for this either lack structs and cells, or load every value at once and panic on damage.

use std::fmt::Display;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;

use flate2::read::ZlibDecoder;
use repsim_core::{Dtype, Error, Source};

use super::{matlab_values, sparse};
use crate::array::{Number, NumberFormat, Storage, Tensor, column_major};
use crate::limits;
use crate::node::{Fault, Node};

const DAMAGED: &str = "it is truncated or damaged";
const HEADER_BYTES: u64 = 128;
/// The header ends in `MI` if the file is big-endian, and in `IM` otherwise.
const BYTE_ORDER_OFFSET: u64 = 126;
const WORD_BYTES: u64 = 4;
/// An element starts with a tag of two words: its type and its size. The whole element is padded to a multiple of
/// `TAG_BYTES`.
const TAG_BYTES: u64 = 2 * WORD_BYTES;

/// The bits of an array's flags that hold its class.
const CLASS_MASK: usize = 0xff;
const COMPLEX_FLAG: usize = 0x800;

/// What an element holds. MATLAB's specification calls these `miINT8` and so on.
mod data_type {
    pub const INT8: u32 = 1;
    pub const UINT8: u32 = 2;
    pub const INT16: u32 = 3;
    pub const UINT16: u32 = 4;
    pub const INT32: u32 = 5;
    pub const UINT32: u32 = 6;
    pub const SINGLE: u32 = 7;
    pub const DOUBLE: u32 = 9;
    pub const INT64: u32 = 12;
    pub const UINT64: u32 = 13;
    pub const MATRIX: u32 = 14;
    pub const COMPRESSED: u32 = 15;
    pub const UTF8: u32 = 16;
    pub const UTF16: u32 = 17;
    pub const UTF32: u32 = 18;
}

/// The classes of arrays. MATLAB's specification calls these `mxCELL_CLASS` and so on.
mod class {
    pub const CELL: usize = 1;
    pub const STRUCT: usize = 2;
    pub const CHAR: usize = 4;
    pub const SPARSE: usize = 5;
    /// The numeric classes run from `double` to `uint64`.
    pub const FIRST_NUMERIC: usize = 6;
    pub const LAST_NUMERIC: usize = 15;
    /// An object, which has no shape.
    pub const OPAQUE: usize = 17;
}

struct Element {
    data_type: u32,
    /// Where its contents lie in the reader's storage.
    bytes: Range<u64>,
}

impl Element {
    fn size(&self) -> u64 {
        self.bytes.end - self.bytes.start
    }
}

/// A variable, a cell or a struct's field. Only a variable has a name that is not empty.
struct NamedArray {
    name: String,
    node: Node<'static>,
}

/// Reads elements. Many methods have an argument `unread`: the range of bytes that is left in the enclosing element.
/// They read from its front, and move its start past what they have read.
struct Reader {
    /// The file, or the decompressed copy of the variable that is being read.
    storage: Storage,
    big_endian: bool,
    elements_read: u64,
}

pub fn open(path: &Path, size: u64) -> Result<Node<'static>, Fault> {
    limits::check_not_truncated(size, Some(HEADER_BYTES))?;
    let file = Storage::file(path);
    let mut byte_order = [0; 2];
    file.read_at(BYTE_ORDER_OFFSET, &mut byte_order)?;
    let mut reader = Reader {
        storage: file.clone(),
        big_endian: byte_order == *b"MI",
        elements_read: 0,
    };

    let mut unread = HEADER_BYTES..size;
    let mut variables = Vec::new();
    while !unread.is_empty() {
        // Go back to the file, since `decompress` may have switched the storage for the previous variable.
        reader.storage = file.clone();
        let mut element = reader.next_element(&mut unread)?;
        if element.data_type == data_type::COMPRESSED {
            element = reader.decompress(path, &element)?;
        }
        let depth = 0;
        let variable = reader.array(element, depth)?;
        // The variable without a name holds the internal data of objects.
        if !variable.name.is_empty() {
            variables.push((variable.name, variable.node));
        }
    }
    Ok(Node::Dict(variables))
}

fn number_type(data_type: u32) -> Option<Number> {
    Some(match data_type {
        data_type::INT8 => Number::Signed(1),
        data_type::INT16 => Number::Signed(2),
        data_type::INT32 => Number::Signed(4),
        data_type::INT64 => Number::Signed(8),
        data_type::UINT8 => Number::Unsigned(1),
        data_type::UINT16 | data_type::UTF16 => Number::Unsigned(2),
        data_type::UINT32 | data_type::UTF32 => Number::Unsigned(4),
        data_type::UINT64 => Number::Unsigned(8),
        data_type::SINGLE => Number::Float(Dtype::F32),
        data_type::DOUBLE => Number::Float(Dtype::F64),
        _ => return None,
    })
}

/// A field's name, which ends at its first NUL.
fn field_name(padded: &[u8]) -> String {
    let padded = String::from_utf8_lossy(padded);
    padded.split('\0').next().unwrap_or_default().to_owned()
}

impl Reader {
    fn decode_word(&self, bytes: [u8; 4]) -> u32 {
        if self.big_endian {
            u32::from_be_bytes(bytes)
        } else {
            u32::from_le_bytes(bytes)
        }
    }

    /// Reads the next element's tag, and moves `unread` past the element.
    fn next_element(&mut self, unread: &mut Range<u64>) -> Result<Element, Fault> {
        self.elements_read += 1;
        limits::check("objects", self.elements_read, limits::OBJECTS)?;
        let tag_start = unread.start;
        if tag_start + TAG_BYTES > unread.end {
            return Err(DAMAGED.into());
        }
        let mut tag = [[0; 4]; 2];
        self.storage.read_at(tag_start, tag.as_flattened_mut())?;
        let [type_word, size_word] = tag.map(|word| self.decode_word(word));

        // Contents of up to four bytes may lie inline, in place of the tag's second word. Their size is then in the
        // upper half of the first word, which is otherwise 0.
        let inline_size = u64::from(type_word >> 16);
        let element = if inline_size == 0 {
            let start = tag_start + TAG_BYTES;
            Element {
                data_type: type_word,
                bytes: start..start + u64::from(size_word),
            }
        } else {
            let start = tag_start + WORD_BYTES;
            Element {
                data_type: type_word & 0xffff,
                bytes: start..start + inline_size,
            }
        };
        if element.bytes.end > unread.end {
            return Err(DAMAGED.into());
        }

        // A compressed element has no padding.
        unread.start = if element.data_type == data_type::COMPRESSED {
            element.bytes.end
        } else {
            tag_start + (element.bytes.end - tag_start).next_multiple_of(TAG_BYTES)
        };
        Ok(element)
    }

    /// Decompresses a variable into a temporary file, which becomes this reader's storage.
    fn decompress(&mut self, path: &Path, compressed: &Element) -> Result<Element, Fault> {
        let mut file = File::open(path)?;
        file.seek(SeekFrom::Start(compressed.bytes.start))?;
        let mut decoder = ZlibDecoder::new(file.take(compressed.size()));

        let mut tag = [[0; 4]; 2];
        decoder.read_exact(tag.as_flattened_mut()).map_err(|_| DAMAGED)?;
        let [data_type, size] = tag.map(|word| self.decode_word(word));
        let size = u64::from(size);
        limits::check_unpacked("a variable", size, compressed.size())?;

        let damaged = |cause: &dyn Display| Error::bad_file(path, format!("{DAMAGED}: {cause}"));
        self.storage =
            Storage::in_scratch_file(size, |put| Storage::copy_exact(decoder, size, put, damaged))?;
        Ok(Element {
            data_type,
            bytes: 0..size,
        })
    }

    /// Reads an element's contents into memory.
    fn contents(&self, element: &Element) -> Result<Vec<u8>, Fault> {
        limits::check("bytes of text", element.size(), limits::LABEL_BYTES)?;
        let mut bytes = vec![0; element.size() as usize];
        self.storage.read_at(element.bytes.start, &mut bytes)?;
        Ok(bytes)
    }

    fn next_contents(&mut self, unread: &mut Range<u64>) -> Result<Vec<u8>, Fault> {
        let element = self.next_element(unread)?;
        self.contents(&element)
    }

    /// Reads an element of a few words, such as a shape. The result has at least one word.
    fn next_words(&mut self, unread: &mut Range<u64>) -> Result<Vec<usize>, Fault> {
        let bytes = self.next_contents(unread)?;
        let (words, _) = bytes.as_chunks();
        limits::check("axes", words.len() as u64, limits::AXES)?;
        if words.is_empty() {
            return Err(DAMAGED.into());
        }
        Ok(words
            .iter()
            .map(|&word| self.decode_word(word) as usize)
            .collect())
    }

    /// An element's numbers. The element's type decides their format, and not the class of their array: MATLAB may
    /// store an array of class `double` as `UINT8`, for example.
    fn tensor(&self, element: Element, shape: Vec<usize>) -> Result<Tensor, Fault> {
        let number = number_type(element.data_type).ok_or(DAMAGED)?;
        let stored = NumberFormat::new(number, self.big_endian);
        let expected_bytes = shape
            .iter()
            .fold(stored.bytes(), |bytes, &len| bytes.saturating_mul(len));
        if expected_bytes as u64 != element.size() {
            return Err(DAMAGED.into());
        }
        let strides = column_major(&shape);
        Ok(Tensor::strided(
            self.storage.clone(),
            element.bytes,
            stored,
            shape,
            strides,
        )?)
    }

    /// Reads a `MATRIX` element. Within it come the array's flags, its shape, its name, and then its cells, fields or
    /// values.
    fn array(&mut self, element: Element, depth: u64) -> Result<NamedArray, Fault> {
        limits::check("levels of nesting", depth, limits::NESTING)?;
        if element.data_type != data_type::MATRIX {
            return Err(DAMAGED.into());
        }
        let mut unread = element.bytes;
        if unread.is_empty() {
            return Ok(NamedArray {
                name: String::new(),
                node: Node::Nothing,
            });
        }

        let flags = self.next_words(&mut unread)?[0];
        let class = flags & CLASS_MASK;
        let is_complex = flags & COMPLEX_FLAG != 0;
        let shape = if class == class::OPAQUE {
            Vec::new()
        } else {
            self.next_words(&mut unread)?
        };
        let name = String::from_utf8_lossy(&self.next_contents(&mut unread)?).into_owned();

        let count = shape.iter().fold(1usize, |count, &len| count.saturating_mul(len));
        let node = match class {
            class::CELL => self.cells(&mut unread, count, depth)?,
            class::STRUCT => self.structs(&mut unread, count, depth)?,
            class::CHAR if count == 0 => Node::Label(String::new()),
            class::CHAR => {
                let rows = shape[0];
                matlab_values::texts(rows, &self.characters(&mut unread, count)?)
            }
            class::SPARSE => sparse::of_matlab(),
            class::FIRST_NUMERIC..=class::LAST_NUMERIC if is_complex => {
                matlab_values::unsupported("complex array")
            }
            class::FIRST_NUMERIC..=class::LAST_NUMERIC => {
                let values = self.next_element(&mut unread)?;
                matlab_values::numbers(self.tensor(values, shape)?)?
            }
            _ => matlab_values::unsupported("object, such as a table or a string"),
        };
        Ok(NamedArray { name, node })
    }

    /// Reads the next cell or field of an array that lies at `depth`.
    fn next_nested(&mut self, unread: &mut Range<u64>, depth: u64) -> Result<Node<'static>, Fault> {
        let element = self.next_element(unread)?;
        Ok(self.array(element, depth + 1)?.node)
    }

    fn characters(&mut self, unread: &mut Range<u64>, count: usize) -> Result<Vec<char>, Fault> {
        let element = self.next_element(unread)?;
        // Only UTF-8 uses `bytes`. They are read for the other encodings too, since `contents` checks the text's size.
        let bytes = self.contents(&element)?;
        if element.data_type == data_type::UTF8 {
            return Ok(String::from_utf8_lossy(&bytes).chars().collect());
        }
        let code_points = self.tensor(element, vec![count])?.read_f64(0..count)?;
        Ok(matlab_values::characters(&code_points))
    }

    fn cells(&mut self, unread: &mut Range<u64>, count: usize, depth: u64) -> Result<Node<'static>, Fault> {
        let mut cells = Vec::new();
        for _ in 0..count {
            cells.push(self.next_nested(unread, depth)?);
        }
        Ok(Node::List(cells))
    }

    /// The fields' names come first, padded to one width, and then the fields of each struct in turn.
    fn structs(&mut self, unread: &mut Range<u64>, count: usize, depth: u64) -> Result<Node<'static>, Fault> {
        let name_width = self.next_words(unread)?[0].max(1);
        let padded_names = self.next_contents(unread)?;

        // Structs without fields are dropped. They take no bytes, so a tiny file could claim billions of them.
        let count = if padded_names.is_empty() { 0 } else { count };
        let mut structs = Vec::new();
        for _ in 0..count {
            let mut fields = Vec::new();
            for padded_name in padded_names.chunks(name_width) {
                fields.push((field_name(padded_name), self.next_nested(unread, depth)?));
            }
            structs.push(fields);
        }
        Ok(matlab_values::structs(structs))
    }
}
