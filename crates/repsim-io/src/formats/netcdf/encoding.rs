//! Missing and packed values, as the CF conventions define them and xarray decodes them.

use std::ops::Range;
use std::path::PathBuf;

use half::{bf16, f16};
use repsim_core::Dtype;

use super::attributes::Attributes;
use crate::array::{Array, Number, Packing, Storage, Stored, Tensor, row_major};
use crate::node::{Fault, Node, Numbers};

/// Each value of an array is compared with every one of them.
const MOST_FILL_VALUES: usize = 64;

/// Numbers in row-major order, as they are stored.
pub struct Block {
    pub storage: Storage,
    pub bytes: Range<u64>,
    pub stored: Stored,
    pub shape: Vec<usize>,
    /// The file that holds them, if it is not the one that describes them.
    pub elsewhere: Option<PathBuf>,
}

impl Block {
    /// The array that it stands for. Only a NetCDF variable has a default fill value.
    pub fn decoded(self, attributes: &Attributes, is_netcdf: bool) -> Result<Node<'static>, Fault> {
        let number = with_declared_sign(self.stored.number, attributes);
        let stored = Stored {
            number,
            ..self.stored
        };
        let strides = row_major(&self.shape);
        let tensor = Tensor::strided(self.storage, self.bytes, stored, self.shape, strides)?;
        let tensor = match packing(self.stored, attributes, is_netcdf) {
            Ok(Some(packing)) => tensor.decoded(packing),
            Ok(None) => tensor,
            Err(cause) => return Ok(Node::unread(cause)),
        };
        Ok(Node::Numbers(Numbers {
            elsewhere: self.elsewhere,
            ..Array::from(tensor).into()
        }))
    }
}

/// Classic NetCDF has only signed integers, and marks the others with `_Unsigned`.
fn with_declared_sign(number: Number, attributes: &Attributes) -> Number {
    match (number, &*attributes.text("_Unsigned").to_lowercase()) {
        (Number::Signed(bytes), "true") => Number::Unsigned(bytes),
        (Number::Unsigned(bytes), "false") => Number::Signed(bytes),
        _ => number,
    }
}

/// `None` if every stored value stands for itself.
fn packing(stored: Stored, attributes: &Attributes, is_netcdf: bool) -> Result<Option<Packing>, String> {
    let scale = one_number(attributes, "scale_factor")?;
    let offset = one_number(attributes, "add_offset")?;
    let fill_values = fill_values(stored.number, attributes, is_netcdf);
    if fill_values.len() > MOST_FILL_VALUES {
        return Err(format!(
            "it has over {MOST_FILL_VALUES} values in _FillValue and missing_value"
        ));
    } else if fill_values.is_empty() && scale.is_none() && offset.is_none() {
        return Ok(None);
    }
    let is_f32 = |name| attributes.stored_as(name) == Some(Number::Float(Dtype::F32));
    let has_f32_arithmetic = match offset {
        Some(_) => is_f32("scale_factor") && is_f32("add_offset"),
        None => is_f32("scale_factor") || scale.is_none(),
    };
    Ok(Some(Packing {
        fill_values,
        scale: scale.unwrap_or(1.0),
        offset: offset.unwrap_or(0.0),
        is_single: has_f32_arithmetic && stored.dtype() != Dtype::F64,
    }))
}

fn one_number(attributes: &Attributes, name: &str) -> Result<Option<f64>, String> {
    match attributes.numbers(name)[..] {
        _ if !attributes.has(name) => Ok(None),
        [value] if value.is_finite() => Ok(Some(value)),
        _ => Err(format!(
            "its attribute {name} is not one finite number; apply it, and save the result"
        )),
    }
}

/// The values that stand for NaN, other than NaN itself.
fn fill_values(number: Number, attributes: &Attributes, is_netcdf: bool) -> Vec<f64> {
    let mut values = [
        attributes.numbers("_FillValue"),
        attributes.numbers("missing_value"),
    ]
    .concat();
    if is_netcdf && !attributes.has("_FillValue") {
        values.extend(default_fill_value(number));
    }
    values
        .into_iter()
        .filter(|value| !value.is_nan())
        .map(|value| as_read(value, number, attributes))
        .collect()
}

/// What NetCDF leaves where nothing was written. Those of 8 and 16 bits are also ordinary values, and stay so.
fn default_fill_value(number: Number) -> Option<f64> {
    match number {
        Number::Float(Dtype::F32 | Dtype::F64) => Some(9.969_209_968_386_869e36),
        Number::Signed(4) => Some(f64::from(-i32::MAX)),
        Number::Signed(8) => Some((1 - i64::MAX) as f64),
        Number::Unsigned(4) => Some(f64::from(u32::MAX)),
        Number::Unsigned(8) => Some((u64::MAX - 1) as f64),
        _ => None,
    }
}

/// What is read where `value` was stored as a `number`. An attribute may have a wider type than its array.
fn as_read(value: f64, number: Number, attributes: &Attributes) -> f64 {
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
