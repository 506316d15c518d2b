//! Reads a layer row by row, through buffers small enough to stay in cache, and normalises each value as it is used.

use std::ops::Range;

use repsim_core::{Dtype, Layer, Result, RowNorm, scale_for};

use crate::real::{Real, fold_lanes, greater};

const READ_BYTES: usize = 128 << 10;

/// What is done with each row. It is a trait because a closure cannot be generic.
pub trait Visitor {
    /// Takes a row's number, its stored values, and the function that normalises one of those.
    fn visit<S: Real>(&mut self, index: usize, row: &[S], normalised: impl Fn(S) -> f64);
}

#[derive(Default)]
pub struct RowReader {
    /// Its type aligns it for any values.
    block: Vec<f64>,
    /// A row of a type that is neither f32 nor f64.
    decoded: Vec<f64>,
    /// The first row met that could not be normalised.
    pub degenerate: Option<usize>,
}

impl RowReader {
    #[inline(always)]
    pub fn each(
        &mut self,
        layer: &Layer,
        rows: Range<usize>,
        norm: RowNorm,
        visitor: &mut impl Visitor,
    ) -> Result<()> {
        let dtype = layer.dtype();
        let row_bytes = layer.row_bytes();
        let step = (READ_BYTES / row_bytes).clamp(1, rows.len().max(1));
        self.block
            .resize(self.block.len().max((step * row_bytes).div_ceil(8)), 0.0);
        for start in rows.clone().step_by(step) {
            let block = start..rows.end.min(start + step);
            let bytes = &mut bytemuck::cast_slice_mut(&mut self.block)[..block.len() * row_bytes];
            layer.read(block.clone(), bytes)?;
            for (index, bytes) in block.zip(bytes.chunks_exact(row_bytes)) {
                let has_direction = if dtype == Dtype::F32 {
                    visit::<f32>(index, bytemuck::cast_slice(bytes), norm, visitor)
                } else {
                    self.decoded.resize(layer.features(), 0.0);
                    dtype.decode(bytes, &mut self.decoded);
                    visit::<f64>(index, &self.decoded, norm, visitor)
                };
                if !has_direction {
                    self.degenerate.get_or_insert(index);
                }
            }
        }
        Ok(())
    }
}

/// False if the row has no direction. A row with a NaN or an infinity is visited with a NaN in it.
#[inline(always)]
fn visit<S: Real>(index: usize, row: &[S], norm: RowNorm, visitor: &mut impl Visitor) -> bool {
    if norm == RowNorm::None {
        visitor.visit(
            index,
            row,
            #[inline(always)]
            |x| x.get(),
        );
        return true;
    }
    // No sum of f32 values can overflow in f64.
    let narrow = size_of::<S>() == 4;
    let scale = if narrow {
        1.0
    } else {
        scale_for(fold_lanes((row, row), |x, _| x.get().abs(), greater))
    };
    let mut first = 0.0;
    let mut mean = 0.0;
    if norm == RowNorm::CentredUnit {
        // Taking off the first value before the mean makes a constant row exactly 0.
        first = row[0].get() * scale;
        mean = fold_lanes((row, row), |x, _| x.get() * scale - first, |a, b| a + b) / row.len() as f64;
    }
    let centred = move |x: S| x.get() * scale - first - mean;
    let length = fold_lanes((row, row), |x, _| centred(x) * centred(x), |a, b| a + b).sqrt();
    let inverse = if length == 0.0 { 1.0 } else { 1.0 / length };
    visitor.visit(
        index,
        row,
        #[inline(always)]
        move |x| centred(x) * inverse,
    );
    length != 0.0
}
