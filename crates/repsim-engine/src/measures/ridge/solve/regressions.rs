//! The coefficients of a block of targets in one fold, and the residuals and predictions that follow from them.
//!
//! In ridge's [notation](crate::measures::ridge#notation), a target y is one predicted column on the t training rows,
//! and the basis B has r columns. y has the coefficients c = Bᵀy, and the residuals e. Each of the p penalties has r
//! gains, which multiply c elementwise (⊙).

use ndarray::{Array1, Array2, Zip};
use rayon::prelude::*;
use repsim_core::{Backend, Error, Layer, Operand, Precision, Recipe, Result, RowNorm};

use super::target::Target;
use crate::measures::ridge::fold::Fold;
use crate::measures::ridge::scaled::ScaledMatrix;
use crate::prepare::columns::{Block, LENGTH};
use crate::prepare::multiply;

/// One target under one penalty.
#[derive(Clone, Copy)]
pub struct Trial {
    /// An index into [`Regressions::targets`].
    pub target: usize,
    /// An index into the fold's penalties.
    pub penalty: usize,
}

/// A fold's regressions of one block of targets.
pub struct Regressions<'a> {
    pub backend: &'a dyn Backend,
    pub fold: &'a Fold<'a>,
    /// The targets that vary on both the training and the test rows.
    pub targets: Vec<Target>,
    /// The coefficients c of every column of the block, as columns × r. Constant columns have a row too.
    coefficients: Array2<f64>,
}

impl<'a> Regressions<'a> {
    /// `values` is the block as targets × samples. The result is `None` if the fold can score none of the targets.
    pub fn new(
        backend: &'a dyn Backend,
        fold: &'a Fold<'a>,
        block: &Block,
        values: &Array2<f64>,
    ) -> Result<Option<Self>> {
        let mut targets: Vec<Target> = (0..values.nrows())
            .into_par_iter()
            .map(|column| Target::new(column, values.row(column), &fold.split))
            .collect();
        if fold.predicts_a_constant || !targets.iter().any(|target| target.varies) {
            return Ok(None);
        }

        let coefficients = coefficients(backend, fold, block, &targets)?;
        // The product takes the whole block, so constant targets are dropped only now.
        targets.retain(|target| target.varies);
        Ok(Some(Self {
            backend,
            fold,
            targets,
            coefficients,
        }))
    }

    /// Trials × test rows: the predictions, times a positive factor that does not change their correlations.
    pub fn predictions(&self, trials: &[Trial]) -> Result<Array2<f64>> {
        self.combine_columns(&self.fold.basis.test, &self.fold.spectrum.gains(), trials)
    }

    /// Trials × t: the residuals e, up to their sign.
    pub fn residuals(&self, trials: &[Trial]) -> Result<Array2<f64>> {
        let space = self.fold.space;
        let basis = &self.fold.basis.train;
        let gains = space.training_gains(&self.fold.spectrum);
        let mut residuals = self.combine_columns(basis, &gains, trials)?;

        let scale = 1.0 / (basis.scale() * LENGTH);
        par_rows(&mut residuals).zip(trials).for_each(|(row, trial)| {
            space.finish_residuals(row, scale, &self.targets[trial.target].train);
        });
        Ok(residuals)
    }

    /// For each target, p values: the training error Σe² under each penalty, less what rounding can account for. These
    /// follow from c alone, so they cost far less than the residuals.
    pub fn training_errors(&self) -> Vec<Array1<f64>> {
        let space = self.fold.space;
        // p × r.
        let weights = space.training_error_weights(&self.fold.spectrum);
        let rounding = relative_rounding(self.backend.precision());

        let errors_of = |target: &Target| {
            let offset = space.training_error_offset(&target.train);
            let errors = weights.dot(&self.coefficients.row(target.column).pow2()) + offset;
            errors.mapv(|error| error - rounding * (error + offset))
        };
        self.targets.par_iter().map(errors_of).collect()
    }

    /// Trials × rows of `basis`: B(gains ⊙ c), times [`LENGTH`] and the basis's scale. `gains` is p × r.
    fn combine_columns(
        &self,
        basis: &ScaledMatrix,
        gains: &Array2<f64>,
        trials: &[Trial],
    ) -> Result<Array2<f64>> {
        let rank = gains.ncols();

        // Trials × r: gains ⊙ c.
        let mut weights = Array2::zeros((trials.len(), rank));
        par_rows(&mut weights).zip(trials).for_each(|(row, trial)| {
            Zip::from(row)
                .and(self.coefficients.row(self.targets[trial.target].column))
                .and(gains.row(trial.penalty))
                .for_each(|weight, c, gain| *weight = c * gain);
        });

        let weights = Operand {
            layer: &Layer::new(weights),
            recipe: &Recipe::new(RowNorm::None, vec![0.0; rank], LENGTH),
        };
        multiply(self.backend, weights, basis.operand())
    }
}

/// Targets × r: c = Bᵀy. `targets` has every column of the block.
fn coefficients(
    backend: &dyn Backend,
    fold: &Fold,
    block: &Block,
    targets: &[Target],
) -> Result<Array2<f64>> {
    // The back end reads the block's training rows, which this recipe turns into each y times `LENGTH`.
    let means = targets.iter().map(|target| target.training_mean).collect();
    let recipe = Recipe {
        scale: targets.iter().map(|target| LENGTH * target.scale).collect(),
        ..Recipe::new(RowNorm::None, means, LENGTH)
    };
    let y = Operand {
        layer: &block.values.select(fold.split.train.clone()),
        recipe: &recipe,
    };

    let basis = &fold.basis.train;
    let products = backend.product(y, basis.operand())?;
    let shape = (targets.len(), fold.spectrum.eigenvalues.len());
    let products = Array2::from_shape_vec(shape, products).map_err(Error::failure)?;
    Ok(products * (basis.scale() * LENGTH).recip())
}

/// The share of a training error's terms by which rounding can move it.
fn relative_rounding(precision: Precision) -> f64 {
    match precision {
        Precision::F64 => 1e-11,
        Precision::F16 => 5e-3,
        _ => 2e-5,
    }
}

/// The rows of a row-major matrix, in parallel.
fn par_rows(matrix: &mut Array2<f64>) -> impl IndexedParallelIterator<Item = &mut [f64]> {
    let columns = matrix.ncols();
    matrix
        .as_slice_mut()
        .unwrap_or_default()
        .par_chunks_exact_mut(columns)
}
