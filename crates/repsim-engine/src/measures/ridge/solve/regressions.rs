//! The coefficients of a block of targets in one fold, and the residuals and predictions that follow from them.
//!
//! In ridge's [notation](crate::measures::ridge#notation), a target y is one predicted column on the t training rows,
//! and the basis B has r columns. y has the coefficients c = Bᵀy, and the residuals e. Each of the p penalties has r
//! gains, which multiply c elementwise (⊙).
//!
//! The operands of the products are scaled up, so that they suit any precision: y and c by the constant [`LENGTH`], and
//! B by [its own scale](ScaledMatrix::scale). Each product then carries both factors.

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
    /// The coefficients c of every target in the block, as targets × r. This includes the targets that do not vary, so
    /// it is indexed by [`Target::index_in_block`].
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
        self.apply_basis(&self.fold.basis.test, &self.fold.spectrum.gains(), trials)
    }

    /// Trials × t: the residuals e, up to their sign.
    pub fn residuals(&self, trials: &[Trial]) -> Result<Array2<f64>> {
        let space = self.fold.space;
        let basis = &self.fold.basis.train;
        let gains = space.training_gains(&self.fold.spectrum);
        let mut residuals = self.apply_basis(basis, &gains, trials)?;

        // This undoes the scaling of the two operands.
        let scale = 1.0 / (basis.scale() * LENGTH);
        par_rows(&mut residuals).zip(trials).for_each(|(row, trial)| {
            space.finish_residuals(row, scale, &self.targets[trial.target].train);
        });
        Ok(residuals)
    }

    /// For each target and each penalty, a lower bound on the training error Σe²: its computed value, less the most
    /// that rounding could have added. These follow from c alone, so they cost far less than the residuals.
    pub fn training_error_bounds(&self) -> Vec<Array1<f64>> {
        let space = self.fold.space;
        // p × r.
        let weights = space.training_error_weights(&self.fold.spectrum);
        let rounding = relative_rounding(self.backend.precision());

        let errors_of = |target: &Target| {
            let offset = space.training_error_offset(&target.train);
            let errors = weights.dot(&self.coefficients.row(target.index_in_block).pow2()) + offset;
            errors.mapv(|error| error - rounding * (error + offset))
        };
        self.targets.par_iter().map(errors_of).collect()
    }

    /// Trials × rows of `basis`: B(gains ⊙ c), times [`LENGTH`] and the basis's scale. `gains` is p × r.
    fn apply_basis(
        &self,
        basis: &ScaledMatrix,
        gains: &Array2<f64>,
        trials: &[Trial],
    ) -> Result<Array2<f64>> {
        let rank = gains.ncols();

        // Trials × r: gains ⊙ c.
        let mut weighted_coefficients = Array2::zeros((trials.len(), rank));
        par_rows(&mut weighted_coefficients)
            .zip(trials)
            .for_each(|(row, trial)| {
                Zip::from(row)
                    .and(self.coefficients.row(self.targets[trial.target].index_in_block))
                    .and(gains.row(trial.penalty))
                    .for_each(|weighted, c, gain| *weighted = c * gain);
            });

        let no_shift = vec![0.0; rank];
        let operand = Operand {
            layer: &Layer::new(weighted_coefficients),
            recipe: &Recipe::new(RowNorm::None, no_shift, LENGTH),
        };
        // `multiply` transposes its second operand.
        multiply(self.backend, operand, basis.operand())
    }
}

/// Targets × r: c = Bᵀy. `targets` has every column of the block.
fn coefficients(
    backend: &dyn Backend,
    fold: &Fold,
    block: &Block,
    targets: &[Target],
) -> Result<Array2<f64>> {
    // A recipe tells the back end what to subtract from each column, and what to multiply it by. This one turns the
    // block's training rows into each target's y, times `LENGTH`.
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
    // `product` transposes its first operand.
    let products = backend.product(y, basis.operand())?;
    let shape = (targets.len(), fold.spectrum.eigenvalues.len());
    let products = Array2::from_shape_vec(shape, products).map_err(Error::failure)?;
    Ok(products * (basis.scale() * LENGTH).recip())
}

/// The most that rounding can move a training error, relative to the size of the terms that it is summed from.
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
