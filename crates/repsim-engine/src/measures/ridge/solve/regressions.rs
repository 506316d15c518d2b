//! The coefficients of a block of targets in one fold, and the residuals and predictions that follow from them.
//!
//! In ridge's [notation](crate::measures::ridge#notation), a target y is one predicted column on the t training rows,
//! and the basis B has r columns. y has the coefficients c = Bᵀy, and the residuals e. Each of the p penalties has r
//! gains, which multiply c elementwise (⊙).
//!
//! The operands of the products are scaled up, so that they suit any precision: y and c by the constant [`LENGTH`], and
//! B by [its own scale](ScaledMatrix::scale). Each product then carries both factors.

use std::ops::Range;

use ndarray::Array2;
use rayon::prelude::*;
use repsim_core::backend::{Epilogue, Job};
use repsim_core::{Backend, Error, Layer, Operand, Precision, Recipe, Result, RowNorm, Tile};
use repsim_devices::host::vectorised;

use super::rows::par_rows;
use super::targets::Targets;
use crate::measures::ridge::fold::Fold;
use crate::measures::ridge::scaled::{ScaledMatrix, fill_on_host, row_major};
use crate::prepare::columns::{Block, LENGTH};
use crate::prepare::sums::sum_of;

/// The most rows of B in one tile of a product.
pub const TILE_COLUMNS: usize = 1024;

/// The most trials in one product, for a block of this many `targets`. Each product packs B anew, so a narrow block
/// tries several penalties at once.
pub fn trials_at_once(targets: usize) -> usize {
    const FEWEST: usize = 256;

    targets.max(FEWEST)
}

/// One target under one penalty.
#[derive(Clone, Copy)]
pub struct Trial {
    /// The target's index in its block.
    pub target: usize,
    /// An index into the fold's penalties.
    pub penalty: usize,
}

/// A fold's regressions of one block of targets.
pub struct Regressions<'a> {
    pub backend: &'a dyn Backend,
    pub fold: &'a Fold<'a>,
    pub targets: Targets,
    /// Targets × r: the coefficients c.
    coefficients: Array2<f64>,
}

impl<'a> Regressions<'a> {
    /// The result is `None` if the fold can score none of the targets.
    pub fn new(backend: &'a dyn Backend, fold: &'a Fold<'a>, block: &Block) -> Result<Option<Self>> {
        let targets = Targets::read(&block.values, &fold.split)?;
        if fold.predicts_a_constant || targets.varying().next().is_none() {
            return Ok(None);
        }
        Ok(Some(Self {
            backend,
            fold,
            coefficients: coefficients(backend, fold, block, &targets)?,
            targets,
        }))
    }

    /// Trials × test rows: the predictions, times a positive factor that does not change their correlations.
    pub fn predictions(&self, trials: &[Trial]) -> Result<Array2<f64>> {
        let gains = self.fold.spectrum.gains();
        collect_rows(trials.len(), self.fold.split.test.len(), |rows| {
            self.apply_basis(
                &self.fold.basis.test,
                &gains,
                trials,
                rows,
                |_, row, columns, values| row[columns].copy_from_slice(values),
            )
        })
    }

    /// Trials × t: the residuals e, up to their sign.
    pub fn residuals(&self, trials: &[Trial]) -> Result<Array2<f64>> {
        collect_rows(trials.len(), self.fold.split.train.len(), |rows| {
            self.visit_residuals(trials, rows, |_, row, columns, residuals| {
                row[columns].copy_from_slice(residuals)
            })
        })
    }

    /// Each trial's Σwᵢeᵢ². `weights` is p × t. The residuals are summed tile by tile, and never held whole.
    pub fn weighted_errors(&self, trials: &[Trial], weights: &Array2<f64>) -> Result<Vec<f64>> {
        let training_rows = weights.ncols();
        let weights = row_major(weights)?;
        let mut errors = vec![0.0; trials.len()];
        self.visit_residuals(trials, &mut errors, |trial, error, columns, residuals| {
            let weights = &weights[trial.penalty * training_rows..][columns];
            *error += vectorised(
                #[inline(always)]
                || {
                    sum_of(residuals, weights, |residual, weight| {
                        residual * residual * weight
                    })
                },
            );
        })?;
        Ok(errors)
    }

    /// Targets × p: a lower bound on the training error Σe², which is its computed value less the most that rounding
    /// could have added. These follow from c alone, so they cost far less than the residuals.
    pub fn training_error_bounds(&self) -> Array2<f64> {
        let space = self.fold.space;
        // p × r.
        let weights = space.training_error_weights(&self.fold.spectrum);
        let offset = space.training_error_offset();
        let rounding = relative_rounding(self.backend.precision());

        let errors = self.coefficients.pow2().dot(&weights.t()) + offset;
        errors.mapv_into(|error| error - rounding * (error + offset))
    }

    /// Like [`Self::apply_basis`], but `visit` gets the residuals e, up to their sign.
    fn visit_residuals<S: Send>(
        &self,
        trials: &[Trial],
        outputs: &mut [S],
        visit: impl Fn(Trial, &mut S, Range<usize>, &[f64]) + Sync,
    ) -> Result<()> {
        let space = self.fold.space;
        let basis = &self.fold.basis.train;
        let gains = space.training_gains(&self.fold.spectrum);
        // This undoes the scaling of the two operands.
        let scale = 1.0 / (basis.scale() * LENGTH);
        self.apply_basis(
            basis,
            &gains,
            trials,
            outputs,
            |trial, output, columns, values| {
                space.finish_residuals(values, scale, &self.targets.train(trial.target)[columns.clone()]);
                visit(trial, output, columns, values);
            },
        )
    }

    /// Computes B(gains ⊙ c) for each trial, times [`LENGTH`] and the basis's scale. `gains` is p × r.
    ///
    /// `visit` gets a trial, its entry of `outputs`, a range of B's rows, and the values on those. Each trial's ranges
    /// come in order.
    fn apply_basis<S: Send>(
        &self,
        basis: &ScaledMatrix,
        gains: &Array2<f64>,
        trials: &[Trial],
        outputs: &mut [S],
        visit: impl Fn(Trial, &mut S, Range<usize>, &mut [f64]) + Sync,
    ) -> Result<()> {
        let dtype = self.backend.precision().wide();
        let basis_rows = basis.layer.samples();
        let no_shift = vec![0.0; gains.ncols()];
        let batch_len = trials_at_once(self.coefficients.nrows());
        let tile_width = basis_rows.min(TILE_COLUMNS);
        let tile_bytes = batch_len.min(trials.len()) * tile_width * dtype.bytes();
        // A vector of f64 is aligned for either wide type.
        let mut buffer = vec![0f64; tile_bytes.div_ceil(size_of::<f64>())];

        for (trials, outputs) in trials.chunks(batch_len).zip(outputs.chunks_mut(batch_len)) {
            let weighted_coefficients = Operand {
                layer: &Layer::new(self.weighted_coefficients(gains, trials)?),
                recipe: &Recipe::new(RowNorm::None, no_shift.clone(), LENGTH),
            };
            let job = Job::new(
                weighted_coefficients,
                basis.operand(),
                Epilogue::Product { gain: 1.0 },
            );
            for start in (0..basis_rows).step_by(tile_width) {
                let columns = start..basis_rows.min(start + tile_width);
                let tile = Tile::full(0..trials.len(), columns.clone());
                let entries = &mut bytemuck::cast_slice_mut(&mut buffer)[..tile.len() * dtype.bytes()];
                fill_on_host(self.backend, job, &tile, entries)?;

                let rows = par_rows(entries, columns.len() * dtype.bytes())
                    .zip(trials)
                    .zip(&mut *outputs);
                let new_values = || vec![0.0; columns.len()];
                rows.for_each_init(new_values, |values, ((bytes, &trial), output)| {
                    vectorised(
                        #[inline(always)]
                        || dtype.decode(bytes, values),
                    );
                    visit(trial, output, columns.clone(), values);
                });
            }
        }
        Ok(())
    }

    /// Trials × r: gains ⊙ c.
    fn weighted_coefficients(&self, gains: &Array2<f64>, trials: &[Trial]) -> Result<Array2<f64>> {
        let rank = gains.ncols();
        let gains = row_major(gains)?;
        let coefficients = row_major(&self.coefficients)?;
        let mut weighted = Vec::with_capacity(trials.len() * rank);
        vectorised(
            #[inline(always)]
            || {
                for trial in trials {
                    let coefficients = &coefficients[trial.target * rank..][..rank];
                    let gains = &gains[trial.penalty * rank..][..rank];
                    weighted.extend(coefficients.iter().zip(gains).map(|(c, gain)| c * gain));
                }
            },
        );
        Array2::from_shape_vec((trials.len(), rank), weighted).map_err(Error::failure)
    }
}

/// A matrix whose rows `fill` writes.
fn collect_rows(
    rows: usize,
    columns: usize,
    fill: impl FnOnce(&mut [&mut [f64]]) -> Result<()>,
) -> Result<Array2<f64>> {
    let mut values = vec![0.0; rows * columns];
    fill(&mut Vec::from_iter(values.chunks_exact_mut(columns)))?;
    Array2::from_shape_vec((rows, columns), values).map_err(Error::failure)
}

/// Targets × r: c = Bᵀy.
fn coefficients(backend: &dyn Backend, fold: &Fold, block: &Block, targets: &Targets) -> Result<Array2<f64>> {
    let statistics = &targets.statistics;
    // A recipe tells the back end what to subtract from each column, and what to multiply it by. This one turns the
    // block's training rows into each target's y, times `LENGTH`.
    let means = statistics.iter().map(|target| target.training_mean).collect();
    let recipe = Recipe {
        scale: statistics.iter().map(|target| LENGTH * target.scale).collect(),
        ..Recipe::new(RowNorm::None, means, LENGTH)
    };
    let y = Operand {
        layer: &block.values.select(fold.split.train.clone()),
        recipe: &recipe,
    };

    let basis = &fold.basis.train;
    // `product` transposes its first operand.
    let products = backend.product(y, basis.operand())?;
    let shape = (statistics.len(), fold.spectrum.eigenvalues.len());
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
