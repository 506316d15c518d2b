//! Reads a predictor's folds back from its spill files. The large arrays stay on disk, each behind a [`Layer`] that
//! reads it on demand.
//!
//! The [parent module](super) gives the files' layout. B is a fold's basis, as in ridge's
//! [notation](crate::measures::ridge#notation).

use repsim_core::{Dtype, Layer, Result};
use repsim_io::store::Spill;

use super::files::FoldFiles;
use crate::measures::ridge::fold::{Basis, Fold, LeftOut, RowWeights};
use crate::measures::ridge::leave_group_out::{Corrections, Segment};
use crate::measures::ridge::scaled::ScaledMatrix;
use crate::measures::ridge::space::Space;
use crate::measures::ridge::spectrum::Spectrum;
use crate::prepare::Context;
use crate::request::Split;

/// If all of B on the test rows is below this absolute value, those entries are only rounding error.
const LEAST_TEST_PEAK: f64 = 1e-10;

/// The folds of a predictor with this many `features`, which was decomposed in `space`.
pub fn read_folds(
    context: &Context,
    files: &FoldFiles,
    space: &'static dyn Space,
    features: usize,
) -> Result<Vec<Fold<'static>>> {
    files.check()?;
    let mut reader = FoldReader {
        context,
        space,
        features,
        folds: Cursor::new(&files.folds),
        corrections: files.corrections.as_ref().map(Cursor::new),
    };
    let splits = context.plan.dependence().splits()?;
    splits.into_iter().map(|split| reader.next_fold(split)).collect()
}

struct FoldReader<'r, 'c> {
    context: &'r Context<'c>,
    space: &'static dyn Space,
    features: usize,
    folds: Cursor<'r>,
    corrections: Option<Cursor<'r>>,
}

impl FoldReader<'_, '_> {
    fn next_fold(&mut self, split: Split) -> Result<Fold<'static>> {
        let rank = self.space.rank(split.train.len(), self.features);
        let train_basis = self.folds.next_layer(self.context, [split.train.len(), rank]);
        let test_basis = self.folds.next_layer(self.context, [split.test.len(), rank]);
        let test_peak = self.folds.next_f64s(1)?[0];
        let spectrum = Spectrum::new(self.folds.next_f64s(rank)?);
        let left_out = self.next_left_out(&split, &train_basis, spectrum.penalties.len())?;

        // No column of B is longer than 1 on the training rows, so no entry is larger.
        let train_peak = 1.0;

        Ok(Fold {
            split,
            space: self.space,
            spectrum,
            basis: Basis {
                train: ScaledMatrix::new(train_basis, train_peak),
                test: ScaledMatrix::new(test_basis, test_peak),
            },
            predicts_a_constant: test_peak < LEAST_TEST_PEAK,
            left_out,
        })
    }

    /// Reads the fold's corrections if it has groups, and otherwise its 1 − leverage.
    fn next_left_out(
        &mut self,
        split: &Split,
        train_basis: &Layer<'static>,
        penalty_count: usize,
    ) -> Result<LeftOut<'static>> {
        if let Some(file) = &mut self.corrections
            && !split.group_sizes.is_empty()
        {
            let segments = Segment::of_groups(self.space, &split.group_sizes, train_basis.features());
            let peaks = self.folds.next_f64s(segments.len() * penalty_count)?;
            let mut corrections = Vec::with_capacity(segments.len());
            for (segment, segment_peaks) in segments.into_iter().zip(peaks.chunks(penalty_count)) {
                let next_matrix = |shape| file.next_layer(self.context, shape);
                corrections.push(Corrections::read(
                    segment,
                    segment_peaks,
                    train_basis,
                    next_matrix,
                ));
            }
            return Ok(LeftOut::Groups(corrections));
        }

        let one_minus_leverage = self.folds.next_f64s(split.train.len() * penalty_count)?;
        Ok(LeftOut::Rows(RowWeights::new(&one_minus_leverage, penalty_count)))
    }
}

/// A position in a spill file, from which its arrays are taken one after another.
struct Cursor<'f> {
    file: &'f Spill,
    offset: usize,
}

impl<'f> Cursor<'f> {
    fn new(file: &'f Spill) -> Self {
        Self { file, offset: 0 }
    }

    fn next_matrix(&mut self, dtype: Dtype, [rows, columns]: [usize; 2]) -> Layer<'static> {
        let start = self.offset;
        self.offset += rows * columns * dtype.bytes();
        self.file.matrix(start, dtype, [rows, columns])
    }

    fn next_f64s(&mut self, count: usize) -> Result<Vec<f64>> {
        self.next_matrix(Dtype::F64, [1, count]).read_f64(0..1)
    }

    /// The next matrix, in f32 or f64 by the run's precision. Its values are read only when they are used, and such a
    /// read fails if the run has been stopped.
    fn next_layer<'a>(&mut self, context: &Context, shape: [usize; 2]) -> Layer<'a> {
        let matrix = self.next_matrix(context.plan.request.precision.wide(), shape);
        context.control.stoppable(&matrix)
    }
}
