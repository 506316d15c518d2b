//! Finds the eigenvalues λ and the basis B of each fold of a predictor, and writes them to its spill files.
//!
//! λ and B are defined in ridge's [notation](crate::measures::ridge#notation). They come from the eigendecomposition of
//! the predictor's training rows, and serve every penalty and every target.

mod feature_space;
mod massive;
mod moments;
mod predictor;
mod sample_space;

use std::slice;

use repsim_core::{Error, Measure, Result};
use repsim_io::LayerName;

use self::massive::ColumnScales;
use self::predictor::Predictor;
use super::pipeline::Pipeline;
use super::space::Space;
use super::spectrum::Spectrum;
use super::spill::{FoldFiles, OpenFiles};
use crate::prepare::{Context, Rows};
use crate::request::Split;

/// An allowance, in f64 values, for each column's sums, shifts and scales, and for its values in the rows being read.
pub const VALUES_PER_COLUMN: usize = 80;

/// An allowance for the eigenvectors, their copies and the eigen-solver's workspace, in matrices of the solver's input
/// size.
const EIGEN_SOLVER_MATRICES: usize = 5;

/// How a fold is decomposed in one [`Space`].
pub trait Decompose: Space {
    /// Decomposes one fold or all of them, appends them to `files` in order, and returns their spectra.
    fn write_folds(
        &self,
        predictor: &mut Predictor,
        splits: &[Split],
        files: &mut OpenFiles,
    ) -> Result<Vec<Spectrum>>;

    /// The most rows of the square matrix that is decomposed.
    fn matrix_order(&self, samples: usize, features: usize) -> usize;

    /// The f64 values that [`Self::write_folds`] holds for each fold in flight, apart from those for
    /// [leaving groups out](super::leave_group_out).
    fn held_values(&self, samples: usize, features: usize) -> usize;
}

/// How the folds of one predictor share its memory.
#[derive(Clone, Copy)]
pub struct FoldBudget {
    folds: Pipeline,
    /// For the products of all folds together.
    product_scratch: u64,
    /// What neither the folds nor the products take.
    unused_bytes: u64,
}

impl FoldBudget {
    /// The products get a quarter of `scratch`. The rest holds as many folds as it can, at `fold_bytes` each.
    pub fn new(scratch: u64, fold_bytes: u64, fold_count: usize) -> Self {
        let product_scratch = scratch / 4;
        let fold_scratch = scratch - product_scratch;
        let affordable_folds = (fold_scratch / fold_bytes) as usize;
        let folds = Pipeline::holding(fold_count.min(affordable_folds));
        Self {
            folds,
            product_scratch,
            unused_bytes: fold_scratch.saturating_sub(folds.window as u64 * fold_bytes),
        }
    }

    fn product_scratch_per_fold(self) -> u64 {
        self.product_scratch / self.folds.threads as u64
    }
}

/// Decomposes every fold of a layer.
pub fn write_folds(
    context: &Context,
    layer: usize,
    space: &dyn Decompose,
    files: &FoldFiles,
    budget: FoldBudget,
) -> Result<()> {
    let source = &context.layers[layer];
    let name = &context.names[layer];
    let survey = context
        .surveyed(layer)
        .varying_survey_in_any_range()
        .map_err(Error::failure)?;
    let splits = context.plan.dependence().splits()?;
    check_varies(name, &survey.first_equal_rows(), &splits)?;

    let mut predictor = Predictor::new(source, survey, budget);
    let mut open_files = files.create(context.plan.request.precision)?;
    if massive::is_present(survey) {
        // Each fold has scales of its own.
        for split in &splits {
            let column_scales = ColumnScales::of(source, survey, &split.train)?;
            predictor.rescale(&column_scales.scales);
            for spectrum in space.write_folds(&mut predictor, slice::from_ref(split), &mut open_files)? {
                column_scales.check_spectrum(name, &spectrum.eigenvalues)?;
            }
        }
    } else {
        space.write_folds(&mut predictor, &splits, &mut open_files)?;
    }
    open_files.finish(|| context.check_layer_input(layer))
}

/// Fails if a predictor is the same on all of a fold's training rows, or on all of its test rows. `first_equal[i]` is
/// the index of the first row that equals row i.
fn check_varies(name: &LayerName, first_equal: &[usize], splits: &[Split]) -> Result<()> {
    let is_constant = |rows: &Rows| {
        rows.array_windows()
            .all(|&[a, b]| first_equal[a] == first_equal[b])
    };

    for (fold, split) in splits.iter().enumerate() {
        for (side, rows) in [("held-out", &split.test), ("training", &split.train)] {
            if !is_constant(rows) {
                continue;
            }
            let of_fold = if splits.len() > 1 {
                format!(" of fold {}", fold + 1)
            } else {
                String::new()
            };
            return Err(Error::input(format!(
                "{}: {name} is the same on all {} {side} samples{of_fold}, so it predicts a constant, which has no correlation. \
                 Hold out several stimuli at a time, as ⟦groups⟧ with a small number of ⟦folds⟧ does, or leave the layer \
                 out with ⟦layers⟧",
                Measure::Ridge,
                rows.len()
            )));
        }
    }
    Ok(())
}
