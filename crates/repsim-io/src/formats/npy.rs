//! NumPy's `.npy` format: a preamble, a header that is a Python dict, and then the values.

use std::io::{self, Read};
use std::ops::Range;

use py_literal::Value;

use super::numpy_dtype::NumpyDtype;
use super::{long_ids, pickle, pickle_tree};
use crate::array::{NumberFormat, Storage, Tensor, column_major, row_major};
use crate::budget::{ReadBudget, label_bytes};
use crate::limits;
use crate::node::{Fault, Node};

/// The preamble of version 1: six magic bytes, two for the version, and the dict's length as a u16.
const V1_PREAMBLE_BYTES: usize = 10;
/// Later versions have the dict's length as a u32.
const V2_PREAMBLE_BYTES: usize = 12;
/// NumPy pads the dict so that the values start at a multiple of this.
const ALIGNMENT: usize = 64;
/// A plain header opens only two brackets, for the dict and the shape. One with more than this many describes records,
/// which NumPy calls a structured dtype.
const MAX_PLAIN_BRACKETS: usize = 3;

/// A header before it is parsed.
struct RawHeader {
    dict: String,
    /// Where the values start, from the start of the preamble.
    values_offset: u64,
}

struct Header {
    dtype: NumpyDtype,
    is_column_major: bool,
    shape: Vec<usize>,
}

impl Header {
    fn value_count(&self) -> usize {
        self.shape.iter().fold(1, |count, &len| count.saturating_mul(len))
    }
}

/// Opens the array that lies in `bytes` of `storage`. `reader` must give those same bytes, from their start.
///
/// The header, texts and pickles are read at once through `reader`. Numbers stay in `storage`.
pub(crate) fn open(
    mut reader: impl Read,
    storage: Storage,
    bytes: Range<u64>,
    budget: ReadBudget,
) -> Result<Node<'static>, Fault> {
    let raw_header = read_header(&mut reader)?;
    // Records are ruled out before parsing, since the parser takes exponential time in the depth of their brackets.
    if raw_header.dict.matches(['(', '[', '{']).count() > MAX_PLAIN_BRACKETS {
        return Ok(Node::not_data("it holds records, not plain numbers"));
    }
    let header = parse_header(&raw_header.dict).ok_or("its header is damaged")?;

    let value_range = bytes.start + raw_header.values_offset..bytes.end;
    let available_bytes = value_range.end.saturating_sub(value_range.start);
    match header.dtype {
        NumpyDtype::Number(stored) => open_numbers(header, stored, storage, value_range),
        NumpyDtype::Object => {
            pickle::check_size(available_bytes, budget)?;
            let pickled = read_up_to(reader, available_bytes)?;
            // Unlike PyTorch's pickles, NumPy's refer to no data outside the pickle.
            pickle_tree::open(&pickled, budget, &mut |_pickle, _object| None)
        }
        NumpyDtype::Text(_) if available_bytes > limits::LABEL_BYTES => Ok(long_ids::too_long_node()),
        NumpyDtype::Text(text_dtype) => {
            let count = header.value_count();
            let needed_bytes = count.checked_mul(text_dtype.item_bytes);
            limits::check_not_truncated(available_bytes, needed_bytes.map(|bytes| bytes as u64))?;

            let characters = available_bytes / text_dtype.character_bytes as u64;
            // The raw bytes are held while the labels are decoded from them.
            let memory_bytes = available_bytes + label_bytes(count as u64, characters);
            budget.check_opening("its texts", memory_bytes)?;

            let texts = read_up_to(reader, (count * text_dtype.item_bytes) as u64)?;
            Ok(header.dtype.non_numeric_node(&header.shape, &texts))
        }
        NumpyDtype::Other(_) => {
            // The node only says why the array is skipped, so no values are read.
            let no_values = &[];
            Ok(header.dtype.non_numeric_node(&header.shape, no_values))
        }
    }
}

fn open_numbers(
    header: Header,
    stored: NumberFormat,
    storage: Storage,
    value_range: Range<u64>,
) -> Result<Node<'static>, Fault> {
    let count = header.value_count();
    let available_bytes = value_range.end.saturating_sub(value_range.start);
    let strides = if header.is_column_major {
        column_major(&header.shape)
    } else {
        row_major(&header.shape)
    };
    let tensor = Tensor::strided(storage, value_range, stored, header.shape, strides)?;

    let used_bytes = (count * stored.bytes()) as u64;
    if used_bytes < available_bytes {
        return Err("more data follows its array, as when numpy.save is called again on an open file".into());
    }
    Ok(tensor.into())
}

fn read_up_to(reader: impl Read, max_bytes: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(max_bytes).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Reads the preamble and the dict, and leaves `reader` at the values.
fn read_header(reader: &mut impl Read) -> Result<RawHeader, Fault> {
    const TRUNCATED: &str = "the file is truncated within its header";
    let read_fault = |cause: io::Error| match cause.kind() {
        io::ErrorKind::UnexpectedEof => TRUNCATED.to_owned(),
        _ => format!("its header is damaged: {cause}"),
    };

    // In version 1, the preamble is shorter, and the last two bytes read here belong to the dict.
    let mut preamble = [0; V2_PREAMBLE_BYTES];
    reader.read_exact(&mut preamble).map_err(read_fault)?;
    let [.., major_version, _minor_version, len_0, len_1, len_2, len_3] = preamble;
    let dict_start;
    let dict_bytes;
    if major_version == 1 {
        dict_start = V1_PREAMBLE_BYTES;
        dict_bytes = u64::from(u16::from_le_bytes([len_0, len_1]));
    } else {
        dict_start = V2_PREAMBLE_BYTES;
        dict_bytes = u64::from(u32::from_le_bytes([len_0, len_1, len_2, len_3]));
    }
    let values_offset = dict_start as u64 + dict_bytes;
    limits::check("bytes of header", values_offset, limits::NPY_HEADER_BYTES)?;

    let mut bytes = preamble.to_vec();
    let unread_bytes = values_offset.saturating_sub(bytes.len() as u64);
    reader
        .take(unread_bytes)
        .read_to_end(&mut bytes)
        .map_err(read_fault)?;
    if (bytes.len() as u64) < values_offset {
        return Err(TRUNCATED.into());
    }
    Ok(RawHeader {
        dict: String::from_utf8_lossy(&bytes[dict_start..]).into_owned(),
        values_offset,
    })
}

/// Parses a dict such as `{'descr': '<f4', 'fortran_order': False, 'shape': (10, 6), }`.
fn parse_header(dict: &str) -> Option<Header> {
    parse_usual_header(dict).or_else(|| parse_python_literal(dict))
}

/// Parses a dict that is laid out as `numpy.save` does it. That is far cheaper than parsing Python, which matters when
/// each stimulus has its own file.
fn parse_usual_header(dict: &str) -> Option<Header> {
    let values = dict
        .trim_end()
        .strip_prefix("{'descr': '")?
        .strip_suffix("), }")?;
    let (descr, rest) = values.split_once("', 'fortran_order': ")?;
    let (fortran_order, lengths) = rest.split_once(", 'shape': (")?;

    let is_plain_text = descr
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "<>|".contains(c));
    let is_tuple = lengths.contains(',');
    if !is_plain_text || !is_tuple {
        return None;
    }
    let is_column_major = match fortran_order {
        "True" => true,
        "False" => false,
        _ => return None,
    };
    let mut shape = Vec::new();
    for len in lengths.split_terminator(',') {
        let len = len.trim_start_matches(' ');
        if !len.starts_with(|c| matches!(c, '1'..='9')) {
            return None;
        }
        shape.push(len.parse().ok()?);
    }
    Some(Header {
        dtype: NumpyDtype::parse(descr),
        is_column_major,
        shape,
    })
}

/// Parses a dict in any layout that Python allows.
fn parse_python_literal(dict: &str) -> Option<Header> {
    // Python 2 wrote long integers as `40L`.
    let dict: Value = dict.replace("L,", ",").replace("L)", ")").trim().parse().ok()?;
    let entries = dict.as_dict()?;
    let entry = |name: &str| {
        let (_, value) = entries
            .iter()
            .find(|(key, _)| key.as_string().is_some_and(|key| key == name))?;
        Some(value)
    };

    let mut shape = Vec::new();
    for len in entry("shape")?.as_tuple()? {
        shape.push(len.as_integer()?.try_into().ok()?);
    }
    Some(Header {
        dtype: NumpyDtype::parse(entry("descr")?.as_string()?),
        is_column_major: entry("fortran_order")?.as_boolean()?,
        shape,
    })
}

/// The bytes that come before the values of a row-major array of floats of `value_bytes` each.
pub fn header(value_bytes: usize, shape: &[usize]) -> Vec<u8> {
    let axes: String = shape.iter().map(|len| format!("{len}, ")).collect();
    let dict = format!("{{'descr': '<f{value_bytes}', 'fortran_order': False, 'shape': ({axes}), }}");

    // Spaces pad the dict so that the preamble, the dict and a newline together end at a multiple of `ALIGNMENT`.
    let surrounding_bytes = V1_PREAMBLE_BYTES + "\n".len();
    let padded_len = (dict.len() + surrounding_bytes).next_multiple_of(ALIGNMENT) - surrounding_bytes;
    let padded_dict = format!("{dict:padded_len$}\n");

    // The magic bytes, and version 1.0.
    let mut bytes = b"\x93NUMPY\x01\x00".to_vec();
    bytes.extend((padded_dict.len() as u16).to_le_bytes());
    bytes.extend(padded_dict.as_bytes());
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    fn dict(fortran_order: &str, shape: &str) -> String {
        format!("{{'descr': '<f4', 'fortran_order': {fortran_order}, 'shape': {shape}, }}  \n")
    }

    #[test]
    fn a_usual_header_reads_as_its_python_literal() {
        for dict in [
            dict("False", "(7,)"),
            dict("True", "(10, 6)"),
            dict("False", "(1, 2, 30)"),
        ] {
            let usual = parse_usual_header(&dict).unwrap();
            let literal = parse_python_literal(&dict).unwrap();
            assert_eq!(usual.shape, literal.shape);
            assert_eq!(usual.is_column_major, literal.is_column_major);
        }
    }

    #[test]
    fn any_other_header_is_left_to_the_python_parser() {
        for shape in [
            "()",
            "(7)",
            "(,)",
            "(7,,)",
            "(40L, 6L)",
            "(07, 6)",
            "(-7, 6)",
            "[7, 6]",
        ] {
            assert!(parse_usual_header(&dict("False", shape)).is_none(), "{shape}");
        }
        assert!(parse_usual_header(&dict("0", "(7, 6)")).is_none());
    }
}
