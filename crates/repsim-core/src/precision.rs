//! The number formats that a run computes in.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Dtype, Error};

/// The number format that matrix products take their operands in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Precision {
    /// Half-precision operands and f32 sums, on tensor cores where there are any.
    F16,
    /// Single precision, with long sums finished in f64.
    #[default]
    F32,
    /// Double precision throughout, for checking.
    F64,
}

#[doc(hidden)]
impl Precision {
    pub const ALL: [Self; 3] = [Self::F64, Self::F32, Self::F16];

    /// The size of the *wide* type, in which products are summed: f32, or f64 at `F64`.
    pub fn wide_bytes(self) -> usize {
        if self == Self::F64 { 8 } else { 4 }
    }

    /// The wide type.
    pub fn wide(self) -> Dtype {
        if self == Self::F64 { Dtype::F64 } else { Dtype::F32 }
    }

    /// Rounds a value to the wide type, and writes its bytes.
    #[inline]
    pub fn encode_wide(self, value: f64, out: &mut [u8]) {
        if self == Self::F64 {
            out.copy_from_slice(&value.to_le_bytes())
        } else {
            out.copy_from_slice(&(value as f32).to_le_bytes())
        }
    }

    /// The size of the *narrow* type, which operands are rounded to.
    pub fn narrow_bytes(self) -> usize {
        if self == Self::F16 { 2 } else { self.wide_bytes() }
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::F16 => "f16",
            Self::F32 => "f32",
            Self::F64 => "f64",
        })
    }
}

impl FromStr for Precision {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::ALL
            .into_iter()
            .find(|precision| precision.to_string() == name)
            .ok_or_else(|| Error::input(format!("unknown precision '{name}': use f32, f16 or f64")))
    }
}
