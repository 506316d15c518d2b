//! Missing and packed values, as the CF (Climate and Forecast) conventions define them and xarray decodes them.
//!
//! A *fill value* marks a missing value. A *packed* value stands for `value * scale_factor + add_offset`.

use std::ops::Range;
use std::path::PathBuf;

use half::{bf16, f16};
use repsim_core::Dtype;

use super::attributes::Attributes;
use crate::array::{Array, Number, NumberFormat, Packing, Storage, Tensor, row_major};
use crate::node::{Fault, Node, Numbers};

/// The count of fill values is limited, since each value of an array is compared with all of them.
const MAX_FILL_VALUES: usize = 64;

/// Which value stands for NaN in an array that has no `_FillValue`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DefaultFill {
    /// No value stands for NaN, as in a plain HDF5 dataset.
    Absent,
    /// NetCDF's default for the array's type.
    Netcdf,
}

/// A row-major array of numbers as they are stored, before its attributes are applied.
pub struct RawArray {
    pub storage: Storage,
    pub bytes: Range<u64>,
    pub stored: NumberFormat,
    pub shape: Vec<usize>,
    /// The file that holds the values, if it is not the one that describes them.
    pub elsewhere: Option<PathBuf>,
}

impl RawArray {
    /// The array with the sign, the fill values, the scale and the offset that its attributes give.
    pub fn decode(self, attributes: &Attributes, default_fill: DefaultFill) -> Result<Node<'static>, Fault> {
        let number = with_declared_sign(self.stored.number, attributes);
        let stored = NumberFormat {
            number,
            ..self.stored
        };
        let strides = row_major(&self.shape);
        let tensor = Tensor::strided(self.storage, self.bytes, stored, self.shape, strides)?;

        // `packing` gets the format before `_Unsigned` is applied, so that it can convert the fill values in the same
        // way.
        let tensor = match packing(self.stored, attributes, default_fill) {
            Ok(Some(packing)) => tensor.with_packing(packing),
            Ok(None) => tensor,
            Err(cause) => return Ok(Node::unreadable(cause)),
        };
        Ok(Node::Numbers(Numbers {
            elsewhere: self.elsewhere,
            ..Array::from(tensor).into()
        }))
    }
}

/// Classic NetCDF has only signed integers, and marks unsigned ones with the attribute `_Unsigned`.
fn with_declared_sign(number: Number, attributes: &Attributes) -> Number {
    match (number, &*attributes.text("_Unsigned").to_lowercase()) {
        (Number::Signed(bytes), "true") => Number::Unsigned(bytes),
        (Number::Unsigned(bytes), "false") => Number::Signed(bytes),
        _ => number,
    }
}

/// The fill values, scale and offset that the attributes give. `None` if every stored value stands for itself.
fn packing(
    stored: NumberFormat,
    attributes: &Attributes,
    default_fill: DefaultFill,
) -> Result<Option<Packing>, String> {
    let scale = scalar_attribute(attributes, "scale_factor")?;
    let offset = scalar_attribute(attributes, "add_offset")?;
    let fill_values = fill_values(stored.number, attributes, default_fill);
    if fill_values.len() > MAX_FILL_VALUES {
        return Err(format!(
            "it has over {MAX_FILL_VALUES} values in _FillValue and missing_value"
        ));
    }
    if fill_values.is_empty() && scale.is_none() && offset.is_none() {
        return Ok(None);
    }

    // As in xarray, f32 is enough if the scale and any offset are f32, or if there is neither. An offset without a
    // scale needs f64. So does an array that is read as f64 anyway.
    let is_f32 = |name| attributes.stored_as(name) == Some(Number::Float(Dtype::F32));
    let has_f32_arithmetic = match offset {
        Some(_) => is_f32("scale_factor") && is_f32("add_offset"),
        None => is_f32("scale_factor") || scale.is_none(),
    };
    Ok(Some(Packing {
        fill_values,
        scale: scale.unwrap_or(1.0),
        offset: offset.unwrap_or(0.0),
        is_f32: has_f32_arithmetic && stored.dtype() != Dtype::F64,
    }))
}

/// The one finite number in an attribute. `None` if there is no such attribute.
fn scalar_attribute(attributes: &Attributes, name: &str) -> Result<Option<f64>, String> {
    if !attributes.has(name) {
        return Ok(None);
    }
    match attributes.numbers(name)[..] {
        [value] if value.is_finite() => Ok(Some(value)),
        _ => Err(format!(
            "its attribute {name} is not one finite number; apply it, and save the result"
        )),
    }
}

/// The values that stand for NaN, other than NaN itself.
fn fill_values(number: Number, attributes: &Attributes, default_fill: DefaultFill) -> Vec<f64> {
    let mut values = attributes.numbers("_FillValue");
    values.extend(attributes.numbers("missing_value"));
    if default_fill == DefaultFill::Netcdf && !attributes.has("_FillValue") {
        values.extend(default_fill_value(number));
    }
    values
        .into_iter()
        .filter(|value| !value.is_nan())
        .map(|value| as_read_from_array(value, number, attributes))
        .collect()
}

/// The value that NetCDF leaves where nothing was written. The defaults for 8 and 16 bits are left out, since they also
/// occur as ordinary values.
fn default_fill_value(number: Number) -> Option<f64> {
    // These are the constants `NC_FILL_FLOAT`, `NC_FILL_INT` and so on, of `netcdf.h`.
    match number {
        Number::Float(Dtype::F32 | Dtype::F64) => Some(9.969_209_968_386_869e36),
        Number::Signed(4) => Some(f64::from(-i32::MAX)),
        Number::Signed(8) => Some((1 - i64::MAX) as f64),
        Number::Unsigned(4) => Some(f64::from(u32::MAX)),
        Number::Unsigned(8) => Some((u64::MAX - 1) as f64),
        _ => None,
    }
}

/// What the fill value `value` becomes if it is stored as a `number` and read back with the declared sign. It must be
/// compared in that form: an f64 attribute is rounded in an f32 array, and the byte −1 reads as 255 under `_Unsigned`.
fn as_read_from_array(value: f64, number: Number, attributes: &Attributes) -> f64 {
    let modulus = |bytes: usize| 256f64.powi(bytes as i32);
    match (number, with_declared_sign(number, attributes)) {
        (Number::Float(Dtype::F32), _) => f64::from(value as f32),
        (Number::Float(Dtype::F16), _) => f16::from_f64(value).into(),
        (Number::Float(Dtype::Bf16), _) => bf16::from_f64(value).into(),
        (Number::Signed(_), Number::Unsigned(bytes)) if value < 0.0 => value + modulus(bytes),
        (Number::Unsigned(_), Number::Signed(bytes)) if value >= modulus(bytes) / 2.0 => {
            value - modulus(bytes)
        }
        _ => value,
    }
}
