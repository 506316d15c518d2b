//! Reads a layer row by row, through buffers small enough to stay in cache, and normalises each value as it is used.

use std::ops::Range;

use repsim_core::{Dtype, Layer, Result, RowNorm, scale_for};

use crate::real::{Real, fold_lanes, greater};

/// The most bytes that are read at once, unless one row is larger.
pub const READ_BYTES: usize = 128 << 10;

/// What is done with each row. It is a trait because a closure cannot be generic.
pub trait RowVisitor {
    /// Takes a sample's number, its stored values, and the function that normalises one of those values.
    fn visit<S: Real>(&mut self, sample: usize, row: &[S], normalise: impl Fn(S) -> f64);
}

/// The buffers that a layer's rows are read through.
#[derive(Default)]
pub struct RowReader {
    /// The bytes of some rows, as they are stored. It is a vector of f64 so that it is aligned for any type of value.
    block: Vec<f64>,
    /// One row in f64, unless the layer holds f32.
    decoded: Vec<f64>,
    /// The first row met that could not be normalised, because it is zero or, for centred rows, constant.
    pub first_degenerate_row: Option<usize>,
}

impl RowReader {
    /// Reads `samples`, and hands each row to the visitor, in order.
    #[inline(always)]
    pub fn visit_rows(
        &mut self,
        layer: &Layer,
        samples: Range<usize>,
        norm: RowNorm,
        visitor: &mut impl RowVisitor,
    ) -> Result<()> {
        let dtype = layer.dtype();
        let row_bytes = layer.row_bytes();
        let rows_per_read = (READ_BYTES / row_bytes).clamp(1, samples.len().max(1));
        let block_len = (rows_per_read * row_bytes).div_ceil(size_of::<f64>());
        if self.block.len() < block_len {
            self.block.resize(block_len, 0.0);
        }

        for start in samples.clone().step_by(rows_per_read) {
            let rows = start..samples.end.min(start + rows_per_read);
            let bytes = &mut bytemuck::cast_slice_mut(&mut self.block)[..rows.len() * row_bytes];
            layer.read(rows.clone(), bytes)?;

            for (sample, row) in rows.zip(bytes.chunks_exact(row_bytes)) {
                let has_direction = if dtype == Dtype::F32 {
                    visit_normalised::<f32>(sample, bytemuck::cast_slice(row), norm, visitor)
                } else {
                    self.decoded.resize(layer.features(), 0.0);
                    dtype.decode(row, &mut self.decoded);
                    visit_normalised::<f64>(sample, &self.decoded, norm, visitor)
                };
                if !has_direction {
                    self.first_degenerate_row.get_or_insert(sample);
                }
            }
        }
        Ok(())
    }
}

/// Finds how to normalise a row, and visits it. Returns false if `norm` asks for length 1, but the length is 0. Such a
/// row is visited as zeros. Under any `norm`, a row with a NaN or an infinity still has a value that is not finite.
#[inline(always)]
fn visit_normalised<S: Real>(sample: usize, row: &[S], norm: RowNorm, visitor: &mut impl RowVisitor) -> bool {
    if norm == RowNorm::None {
        visitor.visit(
            sample,
            row,
            #[inline(always)]
            |x| x.to_f64(),
        );
        return true;
    }

    // An f64 row is scaled so that its squares cannot overflow. No sum of f32 values can overflow in f64.
    let is_f32 = size_of::<S>() == size_of::<f32>();
    let scale = if is_f32 {
        1.0
    } else {
        // `fold_lanes` reduces two slices. Here and below, it gets the row twice and the second copy is ignored.
        let largest_magnitude = fold_lanes(row, row, |x, _| x.to_f64().abs(), greater);
        scale_for(largest_magnitude)
    };

    // The mean is subtracted in two steps, the row's first value and then the rest, so that a constant row becomes
    // exactly 0. Both steps stay 0 if `norm` does not centre.
    let mut first = 0.0;
    let mut mean_less_first = 0.0;
    if norm == RowNorm::CentredUnit {
        first = row[0].to_f64() * scale;
        let sum = fold_lanes(row, row, |x, _| x.to_f64() * scale - first, |a, b| a + b);
        mean_less_first = sum / row.len() as f64;
    }
    let centred = move |x: S| x.to_f64() * scale - first - mean_less_first;

    let length = fold_lanes(row, row, |x, _| centred(x) * centred(x), |a, b| a + b).sqrt();
    let inverse_length = if length == 0.0 { 1.0 } else { 1.0 / length };
    visitor.visit(
        sample,
        row,
        #[inline(always)]
        move |x| centred(x) * inverse_length,
    );
    length != 0.0
}
