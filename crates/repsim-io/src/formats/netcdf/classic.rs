//! Classic NetCDF (CDF-1, 2 and 5), which xarray writes through SciPy: a header, and then big-endian arrays.

use std::collections::HashMap;
use std::path::Path;

use netcdf_reader::classic::data::compute_record_stride;
use netcdf_reader::{NcAttrValue, NcAttribute, NcFile, NcType, NcVariable};
use repsim_core::Dtype;

use super::attributes::{Attribute, Attributes};
use super::encoding::Block;
use super::variables::{self, AxisLabels, Variable};
use crate::array::{Number, Storage, Stored};
use crate::formats::long_ids;
use crate::formats::records::Field;
use crate::limits;
use crate::node::{Fault, Node};

struct Reader {
    storage: Storage,
    size: u64,
    /// The variables along the unlimited dimension take turns, one row each.
    record_bytes: u64,
}

pub fn open(path: &Path, size: u64) -> Result<Node<'static>, Fault> {
    let file = NcFile::open(path).map_err(|cause| format!("it is truncated or damaged: {cause}"))?;
    let headers = file.variables()?;
    limits::check("variables", headers.len() as u64, limits::TENSORS)?;
    let reader = Reader {
        storage: Storage::file(path),
        size,
        record_bytes: compute_record_stride(headers)?,
    };
    let mut variables = Vec::new();
    for header in headers {
        variables.push(
            reader
                .variable(header)
                .map_err(|cause| format!("'{}': {cause}", header.name))?,
        );
    }
    name_dimensions(&mut variables, headers)?;
    let mut entries = variables::entries(variables, &attributes(file.global_attributes()?))?;
    entries.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(Node::Dict(entries))
}

fn name_dimensions(variables: &mut [Variable], headers: &[NcVariable]) -> Result<(), Fault> {
    let mut coordinates = HashMap::new();
    for index in variables.iter().filter(|variable| variable.is_index) {
        coordinates.extend(index.labels()?.map(|labels| (index.name.clone(), labels)));
    }
    let mut axis_labels = AxisLabels::default();
    for (variable, header) in variables.iter_mut().zip(headers) {
        let Node::Numbers(numbers) = &mut variable.node else {
            continue;
        };
        for (axis, dimension) in header.dimensions.iter().enumerate() {
            let labels = coordinates.get(&dimension.name).map(Vec::as_slice);
            let shape = numbers.array.shape();
            numbers
                .dimensions
                .push(axis_labels.dimension(dimension.name.clone(), labels, shape, axis)?);
        }
    }
    Ok(())
}

fn attributes(all: &[NcAttribute]) -> Attributes {
    let attribute = |value: &NcAttrValue| {
        let stored_as = match value {
            NcAttrValue::Chars(text) => return Some(Attribute::Texts(vec![text.clone()])),
            NcAttrValue::Floats(_) => Number::Float(Dtype::F32),
            _ => Number::Float(Dtype::F64),
        };
        Some(Attribute::Numbers {
            values: value.as_f64_vec()?,
            stored_as,
        })
    };
    Attributes(
        all.iter()
            .filter_map(|each| Some((each.name.clone(), attribute(&each.value)?)))
            .collect(),
    )
}

/// `None` for characters.
fn number(dtype: &NcType, bytes: usize) -> Option<Number> {
    match dtype {
        NcType::Float => Some(Number::Float(Dtype::F32)),
        NcType::Double => Some(Number::Float(Dtype::F64)),
        NcType::Byte | NcType::Short | NcType::Int | NcType::Int64 => Some(Number::Signed(bytes)),
        NcType::UByte | NcType::UShort | NcType::UInt | NcType::UInt64 => Some(Number::Unsigned(bytes)),
        _ => None,
    }
}

impl Reader {
    fn variable(&self, header: &NcVariable) -> Result<Variable, Fault> {
        let attributes = attributes(&header.attributes);
        let shape = Vec::from_iter(header.shape().into_iter().map(|len| len as usize));
        let value_bytes = header.dtype.size()?;
        let len = header.num_elements()?.saturating_mul(value_bytes as u64);
        let (storage, start) = self.place(header, len)?;
        let node = match (number(&header.dtype, value_bytes), &shape[..]) {
            (Some(number), _) => {
                let stored = Stored::new(number, true);
                let block = Block {
                    storage,
                    bytes: start..start + len,
                    stored,
                    shape,
                    elsewhere: None,
                };
                block.decoded(&attributes, true)?
            }
            (None, [] | [_]) => Node::Nothing,
            (None, &[_, width]) if len <= limits::LABEL_BYTES => {
                let mut characters = vec![0; len as usize];
                storage.read_at(start, &mut characters)?;
                Node::Labels(variables::texts(&characters, width))
            }
            (None, [_, _]) => long_ids::node(),
            (None, _) => Node::other("it holds text"),
        };
        let is_list = header.ndim() == 1 || matches!(node, Node::Labels(_));
        let is_index = is_list && header.dimensions[0].name == header.name;
        Ok(Variable {
            name: header.name.clone(),
            node,
            attributes,
            is_index,
        })
    }

    /// Where a variable's `len` bytes can be read in one piece.
    fn place(&self, header: &NcVariable, len: u64) -> Result<(Storage, u64), Fault> {
        let rows = header.dimensions.first().map_or(1, |dimension| dimension.size);
        let row_bytes = len / rows.max(1);
        if !header.is_record_var || row_bytes == self.record_bytes {
            limits::check_size(self.size, header.data_offset.checked_add(len))?;
            return Ok((self.storage.clone(), header.data_offset));
        }
        let field = Field {
            start: header.data_offset,
            bytes: row_bytes,
            stride: self.record_bytes,
            count: rows,
        };
        limits::check_size(self.size, field.end())?;
        Ok((field.gathered(self.storage.clone()), 0))
    }
}
