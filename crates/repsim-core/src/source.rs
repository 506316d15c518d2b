//! Where activations come from: anything that can be read by rows.

use std::ops::Range;

use half::{bf16, f16};
use ndarray::{ArrayBase, Axis, Data, Dimension};
use serde::{Deserialize, Serialize};

use crate::Result;

/// The number format of stored activations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs)]
pub enum Dtype {
    F16,
    Bf16,
    F32,
    F64,
}

impl Dtype {
    /// The bytes in one value.
    pub fn bytes(self) -> usize {
        match self {
            Self::F16 | Self::Bf16 => 2,
            Self::F32 => 4,
            Self::F64 => 8,
        }
    }

    /// Decodes `bytes`, which need not be aligned, into `out`.
    #[inline(always)]
    pub fn decode(self, bytes: &[u8], out: &mut [f64]) {
        #[inline(always)]
        fn decode_each<const N: usize>(bytes: &[u8], out: &mut [f64], decode: impl Fn([u8; N]) -> f64) {
            for (value, value_bytes) in out.iter_mut().zip(bytes.as_chunks().0) {
                *value = decode(*value_bytes);
            }
        }
        match self {
            Self::F16 => decode_each(bytes, out, |b| widen_f16(u16::from_le_bytes(b)).into()),
            Self::Bf16 => decode_each(bytes, out, |[lo, hi]| f32::from_le_bytes([0, 0, lo, hi]).into()),
            Self::F32 => decode_each(bytes, out, |b| f32::from_le_bytes(b).into()),
            Self::F64 => decode_each(bytes, out, f64::from_le_bytes),
        }
    }
}

/// Converts an f16's bits to f32. It has no branches or calls, so a loop over it vectorises, unlike a loop over
/// the `half` crate's conversion.
#[inline(always)]
pub fn widen_f16(bits: u16) -> f32 {
    // An f16 has a sign bit, 5 bits of exponent and 10 of mantissa. An f32 has a sign bit, 8 and 23.
    let sign = u32::from(bits & 0x8000) << 16;
    let magnitude = u32::from(bits & 0x7fff);
    // The exponent's bias grows from 15 to 127. The exponent of an infinity or a NaN stays all ones: 31 becomes 255.
    let is_finite = magnitude < 0x7c00;
    let exponent_gap = if is_finite { 127 - 15 } else { 255 - 31 };
    let normal = (magnitude << (23 - 10)) + (exponent_gap << 23);
    // A subnormal f16 is its mantissa times 2^−24.
    let is_subnormal = magnitude < 0x400;
    let subnormal = (magnitude as i32 as f32 / 16_777_216.0).to_bits();
    f32::from_bits(sign | if is_subnormal { subnormal } else { normal })
}

mod sealed {
    pub trait Sealed: bytemuck::Pod + Send + Sync {}
}

/// A number type that activations may have: `f16`, `bf16`, `f32` or `f64`.
pub trait Element: sealed::Sealed {
    #[doc(hidden)]
    const DTYPE: Dtype;
}

macro_rules! elements {
    ($($type:ty => $dtype:ident),*) => {$(
        impl sealed::Sealed for $type {}
        impl Element for $type {
            const DTYPE: Dtype = Dtype::$dtype;
        }
    )*};
}
elements!(f16 => F16, bf16 => Bf16, f32 => F32, f64 => F64);

/// A matrix with samples in rows, which can be read by row range from any thread.
pub trait Source: Send + Sync {
    /// The number of rows.
    fn samples(&self) -> usize;

    /// The number of columns.
    fn features(&self) -> usize;

    /// The format of the values that [`Source::read`] gives.
    fn dtype(&self) -> Dtype;

    /// Copies `rows` into `out`, which has exactly their size: row-major, little-endian.
    fn read(&self, rows: Range<usize>, out: &mut [u8]) -> Result<()>;

    /// The bytes that [`Source::read`] would copy, if they lie in memory just so.
    fn in_place(&self, _rows: Range<usize>) -> Result<Option<&[u8]>> {
        Ok(None)
    }

    /// Whether it holds the square matrix of the distances between its samples, in place of activations.
    fn is_rdm(&self) -> bool {
        false
    }

    /// The bytes in one row.
    fn row_bytes(&self) -> usize {
        self.features() * self.dtype().bytes()
    }

    /// Reads `rows` as f64.
    fn read_f64(&self, rows: Range<usize>) -> Result<Vec<f64>> {
        let mut values = vec![0.0; rows.len() * self.features()];
        if let Some(bytes) = self.in_place(rows.clone())? {
            self.dtype().decode(bytes, &mut values);
        } else {
            let mut bytes = vec![0; rows.len() * self.row_bytes()];
            self.read(rows, &mut bytes)?;
            self.dtype().decode(&bytes, &mut values);
        }
        Ok(values)
    }
}

/// An array is a layer whose axes after the first are flattened.
impl<S, D> Source for ArrayBase<S, D>
where
    S: Data<Elem: Element> + Send + Sync,
    D: Dimension,
{
    fn samples(&self) -> usize {
        self.shape().first().copied().unwrap_or(0)
    }

    fn features(&self) -> usize {
        self.shape().iter().skip(1).product()
    }

    fn dtype(&self) -> Dtype {
        S::Elem::DTYPE
    }

    fn in_place(&self, rows: Range<usize>) -> Result<Option<&[u8]>> {
        let features = self.features();
        let bytes_of_rows = |values| {
            let values: &[S::Elem] = values;
            bytemuck::cast_slice(&values[rows.start * features..rows.end * features])
        };
        Ok(self.as_slice().map(bytes_of_rows))
    }

    fn read(&self, rows: Range<usize>, out: &mut [u8]) -> Result<()> {
        let block = self.slice_axis(Axis(0), rows.into());
        if let Some(values) = block.as_slice() {
            out.copy_from_slice(bytemuck::cast_slice(values));
            return Ok(());
        }
        // A strided view, such as one token of each sample, is often still contiguous along its last axis.
        // ndarray calls a line along one axis a *lane*.
        let last_axis = Axis(block.ndim() - 1);
        let value_bytes = size_of::<S::Elem>();
        let lane_bytes = block.len_of(last_axis) * value_bytes;
        for (out_lane, lane) in out.chunks_exact_mut(lane_bytes).zip(block.lanes(last_axis)) {
            if let Some(values) = lane.as_slice() {
                out_lane.copy_from_slice(bytemuck::cast_slice(values));
            } else {
                for (out_value, value) in out_lane.chunks_exact_mut(value_bytes).zip(lane) {
                    out_value.copy_from_slice(bytemuck::bytes_of(value));
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_view_is_read_in_its_own_order_whatever_its_strides() {
        let whole = ndarray::Array3::from_shape_fn((5, 3, 4), |(i, j, k)| (100 * i + 10 * j + k) as f32);
        let views = [
            whole.index_axis(Axis(1), 1).into_dyn(),
            whole.index_axis(Axis(2), 1).into_dyn(),
            whole.slice(ndarray::s![..;-1, 1.., ..;-2]).into_dyn(),
            whole.slice(ndarray::s![.., 1, 2]).into_dyn(),
            whole.slice(ndarray::s![.., 1.., ..0]).into_dyn(),
            whole.t().into_dyn(),
        ];
        for view in views {
            let rows = view.slice_axis(Axis(0), (1..4).into());
            let expected = Vec::from_iter(rows.iter().flat_map(|value| value.to_le_bytes()));
            let mut bytes = vec![0; expected.len()];
            view.read(1..4, &mut bytes).unwrap();
            assert_eq!(bytes, expected, "{:?}", view.strides());
        }
    }

    #[test]
    fn every_f16_widens_exactly() {
        for bits in 0..=u16::MAX {
            let widened = widen_f16(bits);
            let expected = f16::from_bits(bits).to_f32();
            assert!(
                widened.to_bits() == expected.to_bits() || widened.is_nan() && expected.is_nan(),
                "{bits:#x}"
            );
        }
    }
}
