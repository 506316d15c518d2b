//! NumPy's `.npy` format.

use std::io::{self, Read};
use std::ops::Range;

use py_literal::Value;

use super::numpy::Type;
use super::{long_ids, pickle, pickled};
use crate::array::{Storage, Tensor, column_major, row_major};
use crate::budget::{ReadBudget, label_bytes};
use crate::limits;
use crate::node::{Fault, Node};

/// The array in `bytes` of `storage`, which `reader` is at the start of.
pub(crate) fn open(
    mut reader: impl Read,
    storage: Storage,
    bytes: Range<u64>,
    budget: ReadBudget,
) -> Result<Node<'static>, Fault> {
    let truncated = |cause: io::Error| match cause.kind() {
        io::ErrorKind::UnexpectedEof => "the file is truncated within its header".to_owned(),
        _ => format!("its header is damaged: {cause}"),
    };
    let mut text = vec![0; 12];
    reader.read_exact(&mut text).map_err(truncated)?;
    let length = match text[6..] {
        [1, _, a, b, ..] => 10 + u64::from(u16::from_le_bytes([a, b])),
        _ => 12 + u64::from(u32::from_le_bytes([text[8], text[9], text[10], text[11]])),
    };
    limits::check("bytes of header", length, limits::NPY_HEADER_BYTES)?;
    reader
        .by_ref()
        .take(length.saturating_sub(12))
        .read_to_end(&mut text)
        .map_err(truncated)?;
    if (text.len() as u64) < length {
        return Err(truncated(io::ErrorKind::UnexpectedEof.into()).into());
    }
    let header = String::from_utf8_lossy(&text[if text[6] == 1 { 10 } else { 12 }..]);
    // Only a record's type nests brackets, and the parser takes exponential time in their depth.
    if header.matches(['(', '[', '{']).count() > 3 {
        return Ok(Node::other("it holds records, not plain numbers"));
    }
    let (kind, is_fortran, shape) = parse_header(&header).ok_or("its header is damaged")?;
    let values = bytes.start + length..bytes.end;
    let count = shape.iter().fold(1usize, |n, &len| n.saturating_mul(len));
    let mut rest = |limit: u64| -> Result<Vec<u8>, Fault> {
        let mut all = Vec::new();
        reader.by_ref().take(limit).read_to_end(&mut all)?;
        Ok(all)
    };
    let len = values.end.saturating_sub(values.start);
    match kind {
        Type::Number(stored) => {
            let strides = if is_fortran {
                column_major(&shape)
            } else {
                row_major(&shape)
            };
            let tensor = Tensor::strided(storage, values, stored, shape, strides)?;
            if ((count * stored.bytes()) as u64) < len {
                return Err(
                    "more data follows its array, as when numpy.save is called again on an open file".into(),
                );
            }
            Ok(tensor.into())
        }
        Type::Object => {
            pickle::check_size(len, budget)?;
            pickled::open(&rest(len)?, budget, &mut |_, _| None)
        }
        Type::Text { bytes, character, .. } if len <= limits::LABEL_BYTES => {
            limits::check_size(len, count.checked_mul(bytes).map(|needed| needed as u64))?;
            budget.check_opening(
                "its texts",
                len + label_bytes(count as u64, len / character as u64),
            )?;
            Ok(kind.others(&shape, &rest((count * bytes) as u64)?))
        }
        Type::Text { .. } => Ok(long_ids::node()),
        Type::Other(_) => Ok(kind.others(&shape, &[])),
    }
}

/// The type, whether the array is column-major, and its shape.
fn parse_header(text: &str) -> Option<(Type, bool, Vec<usize>)> {
    // Python 2 wrote long integers as `40L`.
    let header: Value = text.replace("L,", ",").replace("L)", ")").trim().parse().ok()?;
    let field = |name: &str| {
        let mut fields = header.as_dict()?.iter();
        fields
            .find(|(key, _)| key.as_string().is_some_and(|key| key == name))
            .map(|(_, value)| value)
    };
    let shape = field("shape")?
        .as_tuple()?
        .iter()
        .map(|len| len.as_integer()?.try_into().ok());
    Some((
        Type::parse(field("descr")?.as_string()?),
        field("fortran_order")?.as_boolean()?,
        shape.collect::<Option<_>>()?,
    ))
}

/// The bytes that come before the values of a row-major array of floats of `value_bytes` each.
pub fn header(value_bytes: usize, shape: &[usize]) -> Vec<u8> {
    let axes: String = shape.iter().map(|axis| format!("{axis}, ")).collect();
    let fields = format!("{{'descr': '<f{value_bytes}', 'fortran_order': False, 'shape': ({axes}), }}");
    let width = (fields.len() + 11).next_multiple_of(64) - 11;
    [
        b"\x93NUMPY\x01\x00",
        &(width as u16 + 1).to_le_bytes()[..],
        format!("{fields:width$}\n").as_bytes(),
    ]
    .concat()
}
