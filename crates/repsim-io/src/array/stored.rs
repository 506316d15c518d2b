//! The number formats that files hold, and how each value is converted to a float that repsim computes with.

use repsim_core::Dtype;

/// The number format of values in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NumberFormat {
    pub number: Number,
    pub big_endian: bool,
    /// Whether each value stands for its negative, as under PyTorch's negative bit.
    pub negated: bool,
}

/// The type of a stored value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Number {
    Float(Dtype),
    /// An 8-bit float with 4 or 5 bits of exponent. With `unsigned_zero` there is no −0: the byte 0x80, which would be
    /// −0, is the format's only NaN.
    Float8 {
        exponent_bits: u8,
        unsigned_zero: bool,
    },
    /// A signed integer of this many bytes.
    Signed(usize),
    /// An unsigned integer of this many bytes. A bool is `Unsigned(1)`.
    Unsigned(usize),
}

impl From<Number> for NumberFormat {
    fn from(number: Number) -> Self {
        Self {
            number,
            big_endian: false,
            negated: false,
        }
    }
}

/// The sign's bit in the most significant byte of a float.
const SIGN_BIT: u8 = 0x80;

fn decode_float8(byte: u8, exponent_bits: u8, unsigned_zero: bool) -> f64 {
    let magnitude_bits = byte & !SIGN_BIT;
    let magnitude = match (unsigned_zero, exponent_bits, magnitude_bits) {
        (true, ..) if byte == SIGN_BIT => f64::NAN,
        // E5M2 (5 bits of exponent, 2 of mantissa) follows IEEE 754. E4M3 (4 and 3 bits) has no infinity, and a NaN
        // only where all bits are set.
        (false, 5, 0x7c) => f64::INFINITY,
        (false, 5, 0x7d..) | (false, 4, 0x7f) => f64::NAN,
        _ => finite_float8(magnitude_bits, exponent_bits, unsigned_zero),
    };
    if byte & SIGN_BIT == 0 {
        magnitude
    } else {
        -magnitude
    }
}

fn finite_float8(magnitude_bits: u8, exponent_bits: u8, unsigned_zero: bool) -> f64 {
    let fraction_bits = 7 - exponent_bits;
    let ieee_bias = (1 << (exponent_bits - 1)) - 1;
    let bias = if unsigned_zero { ieee_bias + 1 } else { ieee_bias };

    let exponent = magnitude_bits >> fraction_bits;
    let fraction = magnitude_bits & ((1 << fraction_bits) - 1);
    // A subnormal number has no leading 1, and the scale of the smallest normal one.
    let leading_one = if exponent > 0 { 1 << fraction_bits } else { 0 };
    let power = i32::from(exponent.max(1)) - bias - i32::from(fraction_bits);
    f64::from(fraction + leading_one) * 2f64.powi(power)
}

/// The signed integer in the first `size` of these little-endian bytes.
fn sign_extended(bytes: [u8; 8], size: usize) -> i64 {
    let unused_bits = 64 - 8 * size;
    (i64::from_le_bytes(bytes) << unused_bits) >> unused_bits
}

impl NumberFormat {
    pub fn new(number: Number, big_endian: bool) -> Self {
        Self {
            big_endian,
            ..number.into()
        }
    }

    /// The size of one stored value.
    pub fn bytes(self) -> usize {
        match self.number {
            Number::Float(dtype) => dtype.bytes(),
            Number::Float8 { .. } => 1,
            Number::Signed(bytes) | Number::Unsigned(bytes) => bytes,
        }
    }

    /// The float type that the values are read as. f32 holds any value of one or two bytes exactly, and f64 holds
    /// integers exactly up to 2^53.
    pub fn dtype(self) -> Dtype {
        match self.number {
            Number::Float(dtype) => dtype,
            _ if self.bytes() <= 2 => Dtype::F32,
            _ => Dtype::F64,
        }
    }

    /// Whether a stored value already is a little-endian float of its [`NumberFormat::dtype`].
    pub fn needs_no_conversion(self) -> bool {
        matches!(self.number, Number::Float(_)) && !self.big_endian && !self.negated
    }

    /// Converts one value to its [`NumberFormat::dtype`].
    pub fn convert(self, stored: &[u8], out: &mut [u8]) {
        // The value's bytes in little-endian order, padded with zeros.
        let mut bytes = [0; 8];
        bytes[..stored.len()].copy_from_slice(stored);
        if self.big_endian {
            bytes[..stored.len()].reverse();
        }
        let value = match self.number {
            Number::Float(_) => {
                if self.negated {
                    bytes[stored.len() - 1] ^= SIGN_BIT;
                }
                out.copy_from_slice(&bytes[..stored.len()]);
                return;
            }
            Number::Float8 {
                exponent_bits,
                unsigned_zero,
            } => decode_float8(bytes[0], exponent_bits, unsigned_zero),
            Number::Signed(size) => sign_extended(bytes, size) as f64,
            Number::Unsigned(_) => u64::from_le_bytes(bytes) as f64,
        };
        let value = if self.negated { -value } else { value };
        if out.len() == size_of::<f32>() {
            out.copy_from_slice(&(value as f32).to_le_bytes())
        } else {
            out.copy_from_slice(&value.to_le_bytes())
        }
    }
}
