//! One fold of a layer, as it is read back from its spill files.

use std::path::Path;

use ndarray::{Array1, Array2};
use repsim_core::{Dtype, Layer, Result, Source};
use repsim_io::Tensor;
use repsim_io::store::Spill;

use super::left_out::{Corrections, Segment};
use super::penalties;
use super::scaled::Scaled;
use crate::prepare::Context;
use crate::request::Split;

/// One fold of a layer.
pub struct Fit<'a> {
    pub split: Split,
    /// B on the training rows.
    pub train_basis: Scaled<'a>,
    /// B on the held-out rows. It is centred on those too, which a correlation does not mind.
    pub test_basis: Scaled<'a>,
    pub in_sample_space: bool,
    /// Whether the held-out rows differ only in ways that the training rows do not, so that all get one prediction.
    pub is_flat: bool,
    pub eigenvalues: Array1<f64>,
    /// Rising.
    pub penalties: Vec<f64>,
    pub left_out: LeftOut<'a>,
}

/// What turns plain residuals into those of rows that were left out of the fit.
pub enum LeftOut<'a> {
    /// Penalties × training rows. The intercept's leverage is included.
    Rows {
        one_minus_leverage: Array2<f64>,
    },
    Groups(Vec<Corrections<'a>>),
}

/// What the sizes of a layer's stored folds depend on, beside their rows.
#[derive(Clone, Copy)]
pub struct Layout {
    pub in_sample_space: bool,
    pub features: usize,
}

/// The matrices of a spill file, one after another.
pub struct Matrices<'p> {
    path: &'p Path,
    end: u64,
}

impl<'p> Matrices<'p> {
    pub fn of(file: &'p Spill) -> Self {
        Self {
            path: &file.path,
            end: 0,
        }
    }

    fn next(&mut self, dtype: Dtype, [rows, columns]: [usize; 2]) -> Tensor {
        let start = self.end;
        self.end += (rows * columns * dtype.bytes()) as u64;
        Tensor::new(self.path, start, dtype, vec![rows, columns])
    }

    fn numbers(&mut self, count: usize) -> Result<Vec<f64>> {
        self.next(Dtype::F64, [1, count]).read_f64(0..1)
    }

    fn layer<'a>(&mut self, context: &Context, shape: [usize; 2]) -> Layer<'a> {
        context.control.stoppable(&Layer::new(
            self.next(context.plan.request.precision.wide(), shape),
        ))
    }
}

impl Fit<'_> {
    /// The next fold of a layer's files.
    pub fn read(
        context: &Context,
        Layout {
            in_sample_space,
            features,
        }: Layout,
        split: Split,
        fits: &mut Matrices,
        corrections: Option<&mut Matrices>,
    ) -> Result<Self> {
        let training_rows = split.train.len();
        let rank = if in_sample_space {
            training_rows - 1
        } else {
            features
        };
        let train_basis = fits.layer(context, [training_rows, rank]);
        let test_basis = fits.layer(context, [split.test.len(), rank]);
        let test_peak = fits.numbers(1)?[0];
        let eigenvalues = fits.numbers(rank)?;
        let grid = penalties::grid(&eigenvalues);
        let penalties = grid.len();
        let left_out = match corrections.filter(|_| !split.group_sizes.is_empty()) {
            Some(file) => {
                let segments = Segment::all(&split.group_sizes, rank, in_sample_space);
                let peaks = fits.numbers(segments.len() * penalties)?;
                let read = |(segment, peaks)| {
                    Corrections::read(segment, peaks, &train_basis, |shape| file.layer(context, shape))
                };
                LeftOut::Groups(
                    segments
                        .into_iter()
                        .zip(peaks.chunks(penalties))
                        .map(read)
                        .collect(),
                )
            }
            None => {
                let by_row = fits.numbers(training_rows * penalties)?;
                let entry = |(penalty, row)| by_row[row * penalties + penalty];
                LeftOut::Rows {
                    one_minus_leverage: Array2::from_shape_fn((penalties, training_rows), entry),
                }
            }
        };
        Ok(Self {
            split,
            train_basis: Scaled::new(train_basis, 1.0),
            test_basis: Scaled::new(test_basis, test_peak),
            in_sample_space,
            is_flat: test_peak < 1e-10,
            eigenvalues: eigenvalues.into(),
            penalties: grid,
            left_out,
        })
    }
}
