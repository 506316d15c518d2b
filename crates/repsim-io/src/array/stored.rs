use repsim_core::Dtype;

/// The number format of values in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stored {
    pub number: Number,
    pub big_endian: bool,
    /// Whether each value stands for its negative, as under PyTorch's negative bit.
    pub negated: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Number {
    Float(Dtype),
    /// With 4 or 5 bits of exponent. The kinds with `unsigned_zero` have their one NaN in place of −0.
    Float8 {
        exponent_bits: u8,
        unsigned_zero: bool,
    },
    /// Of this many bytes.
    Signed(usize),
    /// Of this many bytes. A bool is one.
    Unsigned(usize),
}

impl From<Number> for Stored {
    fn from(number: Number) -> Self {
        Self {
            number,
            big_endian: false,
            negated: false,
        }
    }
}

fn float8(byte: u8, exponent_bits: u8, unsigned_zero: bool) -> f64 {
    let fraction_bits = 7 - exponent_bits;
    let bias = (1 << (exponent_bits - 1)) - i32::from(!unsigned_zero);
    let exponent = (byte & 0x7f) >> fraction_bits;
    let fraction = byte & ((1 << fraction_bits) - 1);
    let magnitude = match (unsigned_zero, exponent_bits, byte & 0x7f) {
        (true, ..) if byte == 0x80 => f64::NAN,
        (false, 5, 0x7c) => f64::INFINITY,
        (false, 5, 0x7d..) | (false, 4, 0x7f) => f64::NAN,
        _ => {
            let whole = f64::from(fraction + (u8::from(exponent > 0) << fraction_bits));
            whole * 2f64.powi(i32::from(exponent.max(1)) - bias - i32::from(fraction_bits))
        }
    };
    if byte < 0x80 { magnitude } else { -magnitude }
}

impl Stored {
    pub fn new(number: Number, big_endian: bool) -> Self {
        Self {
            big_endian,
            ..number.into()
        }
    }

    pub fn bytes(self) -> usize {
        match self.number {
            Number::Float(dtype) => dtype.bytes(),
            Number::Float8 { .. } => 1,
            Number::Signed(bytes) | Number::Unsigned(bytes) => bytes,
        }
    }

    /// What it is read as. Integers are exact up to 2^53.
    pub fn dtype(self) -> Dtype {
        match self.number {
            Number::Float(dtype) => dtype,
            _ if self.bytes() <= 2 => Dtype::F32,
            _ => Dtype::F64,
        }
    }

    /// Whether its bytes are already those of its [`Stored::dtype`].
    pub fn is_plain(self) -> bool {
        matches!(self.number, Number::Float(_)) && !self.big_endian && !self.negated
    }

    /// Converts one value to its [`Stored::dtype`].
    pub fn convert(self, stored: &[u8], out: &mut [u8]) {
        let mut bytes = [0; 8];
        bytes[..stored.len()].copy_from_slice(stored);
        if self.big_endian {
            bytes[..stored.len()].reverse();
        }
        let value = match self.number {
            Number::Float(_) => {
                bytes[stored.len() - 1] ^= u8::from(self.negated) << 7;
                return out.copy_from_slice(&bytes[..stored.len()]);
            }
            Number::Float8 {
                exponent_bits,
                unsigned_zero,
            } => float8(bytes[0], exponent_bits, unsigned_zero),
            Number::Signed(size) => (i64::from_le_bytes(bytes) << (64 - 8 * size) >> (64 - 8 * size)) as f64,
            Number::Unsigned(_) => u64::from_le_bytes(bytes) as f64,
        };
        let value = if self.negated { -value } else { value };
        if out.len() == 4 {
            out.copy_from_slice(&(value as f32).to_le_bytes())
        } else {
            out.copy_from_slice(&value.to_le_bytes())
        }
    }
}
