//! The number types of a matrix's entries.

use repsim_core::{Dtype, Element};

/// A number type that a matrix can be returned in: `f32` or `f64`.
pub trait Float: Element {
    #[doc(hidden)]
    fn from_f64(value: f64) -> Self;
}

impl Float for f32 {
    #[inline]
    fn from_f64(value: f64) -> Self {
        value as f32
    }
}

impl Float for f64 {
    #[inline]
    fn from_f64(value: f64) -> Self {
        value
    }
}

/// How many of the values of type `T` in `bytes` are infinite.
pub fn count_infinite<T: Float>(bytes: &[u8]) -> usize {
    if T::DTYPE == Dtype::F32 {
        let (values, _) = bytes.as_chunks();
        values
            .iter()
            .filter(|&&value| f32::from_le_bytes(value).is_infinite())
            .count()
    } else {
        let (values, _) = bytes.as_chunks();
        values
            .iter()
            .filter(|&&value| f64::from_le_bytes(value).is_infinite())
            .count()
    }
}
