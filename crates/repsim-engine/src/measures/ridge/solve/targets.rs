//! A block of predicted columns, cut into a fold's training and test values.

use std::borrow::Cow;
use std::slice;

use rayon::prelude::*;
use repsim_core::{Dtype, Layer, Result};
use repsim_devices::host::vectorised;

use super::rows::{centre, par_rows};
use crate::prepare::sums::dot;
use crate::request::Split;

/// This many columns and rows are transposed together, so that the cache lines that they lie in are read once.
const COLUMNS_AT_ONCE: usize = 16;
const ROWS_AT_ONCE: usize = 128;

/// A block's columns in one fold. A target is named by its index in the block.
pub struct Targets {
    /// Targets × samples. Each row has the training values first, and then the test values.
    values: Vec<f64>,
    samples: usize,
    training_rows: usize,
    pub statistics: Vec<TargetStatistics>,
}

#[derive(Clone, Copy, Default)]
pub struct TargetStatistics {
    /// Whether both the training values and the test values vary.
    pub varies: bool,
    pub training_mean: f64,
    /// The factor that gives the centred training values length 1, or 1 if the target does not vary.
    pub scale: f64,
}

impl Targets {
    /// `block` is samples × targets.
    pub fn read(block: &Layer, split: &Split) -> Result<Self> {
        let stored = stored_bytes(block)?;
        let training_rows = split.train.len();
        let order = [&*split.train, &*split.test].concat();
        let samples = order.len();
        let mut values = vec![0.0; block.features() * samples];
        let mut statistics = vec![TargetStatistics::default(); block.features()];

        par_rows(&mut values, COLUMNS_AT_ONCE * samples)
            .zip(statistics.par_chunks_mut(COLUMNS_AT_ONCE))
            .enumerate()
            .for_each(|(index, (values, statistics))| {
                transpose_columns(block, &stored, index * COLUMNS_AT_ONCE, &order, values);
                for (target, statistics) in values.chunks_exact_mut(samples).zip(statistics) {
                    let (train, test) = target.split_at_mut(training_rows);
                    *statistics = standardise(train, test);
                }
            });
        Ok(Self {
            values,
            samples,
            training_rows,
            statistics,
        })
    }

    /// The indices of the targets that vary on both the training and the test rows.
    pub fn varying(&self) -> impl Iterator<Item = usize> {
        (0..self.statistics.len()).filter(|&target| self.statistics[target].varies)
    }

    /// A target's values on the training rows, less their mean, times its scale.
    pub fn train(&self, target: usize) -> &[f64] {
        &self.values[target * self.samples..][..self.training_rows]
    }

    /// A target's values on the test rows, less their mean.
    pub fn test(&self, target: usize) -> &[f64] {
        &self.values[target * self.samples..][self.training_rows..self.samples]
    }
}

/// All of a layer's bytes, which are copied only if they do not lie in memory.
fn stored_bytes<'a>(layer: &'a Layer) -> Result<Cow<'a, [u8]>> {
    let rows = 0..layer.samples();
    if let Some(bytes) = layer.in_place(rows.clone())? {
        return Ok(Cow::Borrowed(bytes));
    }
    let mut bytes = vec![0; rows.len() * layer.row_bytes()];
    layer.read(rows, &mut bytes)?;
    Ok(Cow::Owned(bytes))
}

/// Fills the rows of `out` with the block's columns from `first_column` on, taking the samples in `order`. `stored` has
/// the block's bytes.
fn transpose_columns(block: &Layer, stored: &[u8], first_column: usize, order: &[usize], out: &mut [f64]) {
    let dtype = block.dtype();
    let width = block.features();
    for (chunk, samples) in order.chunks(ROWS_AT_ONCE).enumerate() {
        for (column, target) in (first_column..).zip(out.chunks_exact_mut(order.len())) {
            let indices = samples.iter().map(|sample| sample * width + column);
            let values = &mut target[chunk * ROWS_AT_ONCE..];
            // The loop is quick only if the size of its type is a constant.
            match dtype {
                Dtype::F64 => gather::<8>(dtype, stored, indices, values),
                Dtype::F32 => gather::<4>(dtype, stored, indices, values),
                Dtype::F16 | Dtype::Bf16 => gather::<2>(dtype, stored, indices, values),
            }
        }
    }
}

/// Decodes the values at some `indices`. Each has this many `BYTES`.
#[inline(always)]
fn gather<const BYTES: usize>(
    dtype: Dtype,
    stored: &[u8],
    indices: impl Iterator<Item = usize>,
    out: &mut [f64],
) {
    let (stored_values, _) = stored.as_chunks::<BYTES>();
    for (value, index) in out.iter_mut().zip(indices) {
        dtype.decode(&stored_values[index], slice::from_mut(value));
    }
}

/// Centres each side of a target, and gives the training side length 1.
fn standardise(train: &mut [f64], test: &mut [f64]) -> TargetStatistics {
    let varies = !is_constant(train) && !is_constant(test);
    vectorised(
        #[inline(always)]
        || {
            centre(test);
            let training_mean = centre(train);
            let scale = if varies {
                dot(train, train).sqrt().recip()
            } else {
                1.0
            };
            for value in train {
                *value *= scale;
            }
            TargetStatistics {
                varies,
                training_mean,
                scale,
            }
        },
    )
}

fn is_constant(values: &[f64]) -> bool {
    values.iter().all(|&value| value == values[0])
}

#[cfg(test)]
mod tests {
    use ndarray::{Array2, array};

    use super::*;

    fn first_two_held_out(block: Array2<f64>) -> Targets {
        let split = Split {
            train: [2, 3, 4, 5].into(),
            test: [0, 1].into(),
            group_sizes: Vec::new(),
        };
        Targets::read(&Layer::new(block), &split).unwrap()
    }

    #[test]
    fn each_side_is_centred_and_the_training_side_has_length_one() {
        let column = [10.0, 20.0, 1.0, 3.0, 1.0, 3.0];
        let factor = |target: usize| 2f64.powi(target as i32);
        let block = Array2::from_shape_fn((6, 19), |(row, target)| column[row] * factor(target));
        let targets = first_two_held_out(block);
        for target in 0..19 {
            assert_eq!(targets.train(target), [-0.5, 0.5, -0.5, 0.5]);
            assert_eq!(
                targets.test(target),
                [-5.0 * factor(target), 5.0 * factor(target)]
            );
        }
    }

    #[test]
    fn a_target_must_vary_on_both_sides() {
        let by_target = array![
            [7.0, 7.0, 1.0, 3.0, 1.0, 3.0],
            [7.0, 8.0, 1.0, 3.0, 1.0, 3.0],
            [7.0, 8.0, 1.0, 1.0, 1.0, 1.0]
        ];
        assert!(first_two_held_out(by_target.reversed_axes()).varying().eq([1]));
    }
}
