//! Values that stand for others: a fill value for a missing one, and packed integers for real numbers.

use std::ops::Range;

use repsim_core::{Dtype, Result, Source};

/// How many values are decoded at a time, unless one row is more.
const BLOCK_VALUES: usize = 1 << 19;

/// A stored value stands for NaN if it is a fill value, and otherwise for `value * scale + offset`.
#[derive(Clone, Debug)]
pub struct Packing {
    pub fill_values: Vec<f64>,
    pub scale: f64,
    pub offset: f64,
    /// Whether the arithmetic and its result are in f32, and not in f64.
    pub is_single: bool,
}

impl Packing {
    pub(super) fn dtype(&self) -> Dtype {
        if self.is_single { Dtype::F32 } else { Dtype::F64 }
    }

    pub(super) fn is_scaled(&self) -> bool {
        self.scale != 1.0 || self.offset != 0.0
    }

    fn decode(&self, stored: f64) -> f64 {
        if self.fill_values.contains(&stored) {
            f64::NAN
        } else if !self.is_scaled() {
            stored
        } else if self.is_single {
            f64::from(stored as f32 * self.scale as f32 + self.offset as f32)
        } else {
            stored * self.scale + self.offset
        }
    }

    /// Reads what some rows of `stored` stand for.
    pub(super) fn read(&self, stored: &impl Source, rows: Range<usize>, out: &mut [u8]) -> Result<()> {
        let features = stored.features().max(1);
        let step = (BLOCK_VALUES / features).max(1);
        let width = self.dtype().bytes();
        for (start, block) in rows
            .clone()
            .step_by(step)
            .zip(out.chunks_mut(step * features * width))
        {
            let values = stored.read_f64(start..rows.end.min(start + step))?;
            let decoded = values.into_iter().map(|value| self.decode(value));
            if self.is_single {
                let places = block.as_chunks_mut().0.iter_mut();
                places
                    .zip(decoded)
                    .for_each(|(place, value)| *place = (value as f32).to_le_bytes());
            } else {
                let places = block.as_chunks_mut().0.iter_mut();
                places
                    .zip(decoded)
                    .for_each(|(place, value)| *place = value.to_le_bytes());
            }
        }
        Ok(())
    }
}
