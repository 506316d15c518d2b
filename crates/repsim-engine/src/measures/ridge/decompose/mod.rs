//! Finds the eigenvalues λ and the basis B of each fold of a predictor, and writes them to its spill files.
//!
//! λ and B are defined in ridge's [notation](crate::measures::ridge#notation). They come from the eigendecomposition of
//! the predictor's training rows, and serve every penalty and every target.

mod feature_space;
mod massive;
mod predictor;
mod sample_space;

use repsim_core::{Error, Measure, Result};
use repsim_io::LayerName;

use self::massive::ColumnScales;
use self::predictor::Predictor;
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
    /// Decomposes one fold, and appends it to `files`.
    fn write_fold(&self, predictor: &mut Predictor, split: &Split, files: &mut OpenFiles)
    -> Result<Spectrum>;

    /// The most rows of the square matrix that is decomposed.
    fn matrix_order(&self, samples: usize, features: usize) -> usize;

    /// The f64 values that [`Self::write_fold`] holds at once, apart from those for
    /// [leaving groups out](super::leave_group_out).
    fn held_values(&self, samples: usize, features: usize) -> usize;
}

/// Decomposes every fold of a layer. Its products may take `product_scratch` bytes.
pub fn write_folds(
    context: &Context,
    layer: usize,
    space: &dyn Decompose,
    files: &FoldFiles,
    product_scratch: u64,
) -> Result<()> {
    let source = &context.layers[layer];
    let name = &context.names[layer];
    let survey = context
        .surveyed(layer)
        .varying_survey_in_any_range()
        .map_err(Error::failure)?;
    let splits = context.plan.dependence().splits()?;
    check_varies(name, &survey.first_equal_rows(), &splits)?;

    let has_massive_values = massive::is_present(survey);
    let mut predictor = Predictor::new(source, survey, product_scratch);
    let mut open_files = files.create(context.plan.request.precision)?;
    for split in &splits {
        context.control.check()?;
        if has_massive_values {
            let column_scales = ColumnScales::of(source, survey, &split.train)?;
            predictor.rescale(&column_scales.scales);
            let spectrum = space.write_fold(&mut predictor, split, &mut open_files)?;
            column_scales.check_spectrum(name, &spectrum.eigenvalues)?;
        } else {
            space.write_fold(&mut predictor, split, &mut open_files)?;
        }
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
