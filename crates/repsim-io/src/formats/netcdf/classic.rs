//! Classic NetCDF (CDF-1, 2 and 5), which xarray writes through SciPy: a header, and then big-endian arrays.

use std::collections::HashMap;
use std::path::Path;

use netcdf_reader::classic::data::compute_record_stride;
use netcdf_reader::{NcAttrValue, NcAttribute, NcFile, NcType, NcVariable};
use repsim_core::Dtype;

use super::attributes::{Attribute, Attributes};
use super::encoding::{DefaultFill, RawArray};
use super::variables::{self, DimensionBuilder, Variable};
use crate::array::{Number, NumberFormat, Storage};
use crate::formats::long_ids;
use crate::formats::records::RecordField;
use crate::limits;
use crate::node::{Fault, Node};

struct Reader {
    storage: Storage,
    size: u64,
    /// The size of a record. The variables whose first dimension can grow (the "unlimited" one) are interleaved: record
    /// i holds row i of each of them.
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
        let variable = reader
            .variable(header)
            .map_err(|cause| format!("'{}': {cause}", header.name))?;
        variables.push(variable);
    }
    add_dimensions(&mut variables, headers)?;

    let global_attributes = decode_attributes(file.global_attributes()?);
    let mut entries = variables::entries(variables, &global_attributes)?;
    entries.sort_by(|(name, _), (other_name, _)| name.cmp(other_name));
    Ok(Node::Dict(entries))
}

/// Gives the axes of each array their names, and the labels of their coordinates.
fn add_dimensions(variables: &mut [Variable], headers: &[NcVariable]) -> Result<(), Fault> {
    let mut coordinates = HashMap::new();
    for variable in variables.iter() {
        if variable.is_dimension_coordinate
            && let Some(labels) = variable.labels()?
        {
            coordinates.insert(variable.name.clone(), labels);
        }
    }

    let mut builder = DimensionBuilder::default();
    for (variable, header) in variables.iter_mut().zip(headers) {
        let Node::Numbers(numbers) = &mut variable.node else {
            continue;
        };
        for (axis, declared) in header.dimensions.iter().enumerate() {
            let labels = coordinates.get(&declared.name).map(Vec::as_slice);
            let dimension = builder.dimension(declared.name.clone(), labels, numbers.array.shape(), axis)?;
            numbers.dimensions.push(dimension);
        }
    }
    Ok(())
}

/// The attributes that hold a text or numbers.
fn decode_attributes(raw_attributes: &[NcAttribute]) -> Attributes {
    let mut attributes = Attributes::default();
    for raw in raw_attributes {
        if let Some(attribute) = decode_attribute(&raw.value) {
            attributes.by_name.insert(raw.name.clone(), attribute);
        }
    }
    attributes
}

fn decode_attribute(value: &NcAttrValue) -> Option<Attribute> {
    let stored_as = match value {
        NcAttrValue::Chars(text) => return Some(Attribute::Texts(vec![text.clone()])),
        NcAttrValue::Floats(_) => Number::Float(Dtype::F32),
        // Integers are reported as f64 too. In a classic file, `stored_as` is only asked whether it is f32.
        _ => Number::Float(Dtype::F64),
    };
    Some(Attribute::Numbers {
        values: value.as_f64_vec()?,
        stored_as,
    })
}

/// The number type for a NetCDF type whose values have `bytes` each. `None` for characters.
fn number_type(dtype: &NcType, bytes: usize) -> Option<Number> {
    match dtype {
        NcType::Float => Some(Number::Float(Dtype::F32)),
        NcType::Double => Some(Number::Float(Dtype::F64)),
        NcType::Byte | NcType::Short | NcType::Int | NcType::Int64 => Some(Number::Signed(bytes)),
        NcType::UByte | NcType::UShort | NcType::UInt | NcType::UInt64 => Some(Number::Unsigned(bytes)),
        _ => None,
    }
}

/// The node for a variable of characters, whose `len` bytes are at `start`. Its last axis runs along each text.
fn text_node(storage: &Storage, start: u64, len: u64, shape: &[usize]) -> Result<Node<'static>, Fault> {
    Ok(match *shape {
        // A single text is no list of labels.
        [] | [_] => Node::Nothing,
        [_, _] if len > limits::LABEL_BYTES => long_ids::too_long_node(),
        [_, width] => {
            let mut characters = vec![0; len as usize];
            storage.read_at(start, &mut characters)?;
            Node::Labels(variables::fixed_width_texts(&characters, width))
        }
        _ => Node::not_data("it holds text"),
    })
}

impl Reader {
    fn variable(&self, header: &NcVariable) -> Result<Variable, Fault> {
        let attributes = decode_attributes(&header.attributes);
        let shape = Vec::from_iter(header.shape().into_iter().map(|len| len as usize));
        let value_bytes = header.dtype.size()?;
        let len = header.num_elements()?.saturating_mul(value_bytes as u64);
        let (storage, start) = self.locate(header, len)?;

        let node = match number_type(&header.dtype, value_bytes) {
            Some(number) => {
                let big_endian = true;
                let array = RawArray {
                    storage,
                    bytes: start..start + len,
                    stored: NumberFormat::new(number, big_endian),
                    shape,
                    elsewhere: None,
                };
                array.decode(&attributes, DefaultFill::Netcdf)?
            }
            None => text_node(&storage, start, len, &shape)?,
        };

        // A coordinate is a list that is named after its own dimension. A list of texts has a second, for its
        // characters.
        let is_list = header.ndim() == 1 || matches!(node, Node::Labels(_));
        Ok(Variable {
            name: header.name.clone(),
            node,
            attributes,
            is_dimension_coordinate: is_list && header.dimensions[0].name == header.name,
        })
    }

    /// A storage in which a variable's `len` bytes are contiguous, and their offset in it.
    fn locate(&self, header: &NcVariable, len: u64) -> Result<(Storage, u64), Fault> {
        let rows = header.dimensions.first().map_or(1, |dimension| dimension.size);
        let row_bytes = len / rows.max(1);
        let fills_whole_record = row_bytes == self.record_bytes;
        let is_contiguous = !header.is_record_var || fills_whole_record;
        if is_contiguous {
            limits::check_not_truncated(self.size, header.data_offset.checked_add(len))?;
            return Ok((self.storage.clone(), header.data_offset));
        }

        let field = RecordField {
            start: header.data_offset,
            bytes: row_bytes,
            stride: self.record_bytes,
            count: rows,
        };
        limits::check_not_truncated(self.size, field.end())?;
        Ok((field.gathered(self.storage.clone()), 0))
    }
}
