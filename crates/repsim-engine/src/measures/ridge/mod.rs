//! Linear predictivity. In each fold, every target takes the penalty with its least error on training rows that are left out
//! in turn, alone or by groups, and its predictions are correlated with the held-out values. [`fits`](crate::prepare::fits) has the
//! notation.

mod folds;

use ndarray::{Array1, Array2, ArrayView1, Axis, Zip};
use rayon::prelude::*;
use repsim_core::{Backend, Error, Layer, Measure, Operand, Precision, Recipe, Result, RowNorm};

use self::folds::{Corrections, Fit, Fitted, LeftOut, RidgeFolds, Scaled, left_out_errors};
use super::Route;
use crate::prepare::columns::{Block, LENGTH};
use crate::prepare::multiply;
use crate::request::{Request, Split};
use crate::routes::layer_pairs::{Detailed, LayerPairMeasure};

struct Ridge {
    per_target: bool,
}

pub fn route(measure: Measure, request: &Request) -> Route {
    Route::layer_pairs(
        measure,
        Ridge {
            per_target: request.per_target,
        },
    )
}

/// One column of Y in one fold.
struct Target {
    /// Its place in its block.
    column: usize,
    /// Its centred values on the training rows, times `scale`.
    train: Array1<f64>,
    /// Its centred values on the held-out rows.
    test: Array1<f64>,
    /// Whether neither of those is constant.
    varies: bool,
    training_mean: f64,
    /// What gives the training values length 1.
    scale: f64,
}

impl Target {
    fn new(column: usize, values: ArrayView1<f64>, split: &Split) -> Self {
        let on = |rows: &[usize]| Array1::from_iter(rows.iter().map(|&row| values[row]));
        let mean = |values: &Array1<f64>| values.sum() / values.len() as f64;
        let train = on(&split.train);
        let test = on(&split.test);
        let varies = [&train, &test]
            .iter()
            .all(|side| side.iter().any(|&y| y != side[0]));
        let training_mean = mean(&train);
        let train = train - training_mean;
        let scale = if varies {
            train.dot(&train).sqrt().recip()
        } else {
            1.0
        };
        Self {
            column,
            train: train * scale,
            test: &test - mean(&test),
            varies,
            training_mean,
            scale,
        }
    }
}

/// One target under one penalty, each by its place.
#[derive(Clone, Copy)]
struct Trial {
    target: usize,
    penalty: usize,
}

/// A target's best trial so far. Of two with equal errors, the lesser penalty is the lesser choice.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
struct Choice {
    error: f64,
    penalty: usize,
}

impl Choice {
    const NONE: Self = Self {
        error: f64::INFINITY,
        penalty: 0,
    };

    fn consider(&mut self, other: Self) {
        if other < *self {
            *self = other;
        }
    }
}

/// A fold's regressions of one block of targets.
struct Regressions<'a> {
    backend: &'a dyn Backend,
    fit: &'a Fit<'a>,
    /// Those that vary.
    targets: Vec<Target>,
    /// The block's columns × c.
    coefficients: Array2<f64>,
}

impl Regressions<'_> {
    /// A row for each penalty α, with a function of it and of each eigenvalue.
    fn table(&self, entry: impl Fn(f64, f64) -> f64) -> Array2<f64> {
        Array2::from_shape_fn(
            (self.fit.penalties.len(), self.fit.eigenvalues.len()),
            |(p, k)| entry(self.fit.penalties[p], self.fit.eigenvalues[k]),
        )
    }

    fn gains(&self) -> Array2<f64> {
        self.table(|alpha, lambda| (lambda + self.fit.penalties[0]) / (lambda + alpha))
    }

    /// The gains that give the residuals in sample space, and otherwise the fitted values.
    fn training_gains(&self) -> Array2<f64> {
        if self.fit.in_sample_space {
            self.table(|alpha, lambda| alpha / (lambda + alpha))
        } else {
            self.gains()
        }
    }

    /// B(gains ⊙ c) for each trial, times [`LENGTH`] and the basis's scale.
    fn apply(&self, basis: &Scaled, gains: &Array2<f64>, trials: &[Trial]) -> Result<Array2<f64>> {
        let mut weights = Array2::zeros((trials.len(), gains.ncols()));
        let rows = weights
            .as_slice_mut()
            .unwrap_or_default()
            .par_chunks_exact_mut(gains.ncols());
        rows.zip(trials).for_each(|(row, trial)| {
            Zip::from(row)
                .and(self.coefficients.row(self.targets[trial.target].column))
                .and(gains.row(trial.penalty))
                .for_each(|weight, c, gain| *weight = c * gain);
        });
        let recipe = &Recipe::new(RowNorm::None, vec![0.0; gains.ncols()], LENGTH);
        multiply(
            self.backend,
            Operand {
                layer: &Layer::new(weights),
                recipe,
            },
            basis.operand(),
        )
    }

    /// Trials × training rows: the plain residuals e, up to their sign.
    fn residuals(&self, trials: &[Trial]) -> Result<Array2<f64>> {
        let basis = &self.fit.train_basis;
        let scale = 1.0 / (basis.scale() * LENGTH);
        let in_sample_space = self.fit.in_sample_space;
        let mut values = self.apply(basis, &self.training_gains(), trials)?;
        let rows = values
            .as_slice_mut()
            .unwrap_or_default()
            .par_chunks_exact_mut(basis.layer.samples());
        rows.zip(trials).for_each(|(row, trial)| {
            Zip::from(row)
                .and(&self.targets[trial.target].train)
                .for_each(|value, y| *value = scale * *value - if in_sample_space { 0.0 } else { *y });
        });
        Ok(values)
    }

    /// For each target and penalty, Σe² less what rounding can account for. It follows from c alone.
    fn plain_errors(&self) -> Vec<Array1<f64>> {
        let gains = self.training_gains();
        let of_squares = if self.fit.in_sample_space {
            gains.pow2()
        } else {
            self.table(|alpha, lambda| lambda / (lambda + alpha) - 2.0) * &gains
        };
        let rounding = match self.backend.precision() {
            Precision::F64 => 1e-11,
            Precision::F16 => 5e-3,
            _ => 2e-5,
        };
        let errors = |target: &Target| {
            let whole = if self.fit.in_sample_space {
                0.0
            } else {
                target.train.dot(&target.train)
            };
            let squares = of_squares.dot(&self.coefficients.row(target.column).pow2()) + whole;
            squares.mapv(|sum| sum - rounding * (sum + whole))
        };
        self.targets.par_iter().map(errors).collect()
    }

    /// By the leave-one-out error, Σ(eᵢ / (1 − hᵢ))² for the leverages h. The plain error times the least of those weights
    /// bounds it from below. So the residuals are computed only under the penalties that could still be best, starting with
    /// the likeliest.
    fn choose_by_rows(&self, one_minus_leverage: &Array2<f64>) -> Result<Vec<Choice>> {
        let weights = one_minus_leverage.mapv(|share| share.max(1e-12).powi(-2));
        let least = weights.fold_axis(Axis(1), f64::MAX, |a, b| a.min(*b));
        let typical = weights.sum_axis(Axis(1));
        let plain_errors = self.plain_errors();
        let likeliest_last = |plain: &Array1<f64>| {
            let mut penalties = Vec::from_iter(0..self.fit.penalties.len());
            penalties.sort_by(|&p, &q| (plain[q] * typical[q]).total_cmp(&(plain[p] * typical[p])));
            penalties
        };
        let mut untried = Vec::from_iter(plain_errors.iter().map(likeliest_last));
        let mut choices = vec![Choice::NONE; self.targets.len()];
        loop {
            let next_trial = |(target, penalties): (usize, &mut Vec<usize>)| {
                penalties.retain(|&penalty| {
                    plain_errors[target][penalty] * least[penalty] <= choices[target].error
                });
                penalties.pop().map(|penalty| Trial { target, penalty })
            };
            let trials = Vec::from_iter(untried.iter_mut().enumerate().filter_map(next_trial));
            if trials.is_empty() {
                return Ok(choices);
            }
            let residuals = self.residuals(&trials)?;
            let error =
                |(row, trial): (usize, &Trial)| residuals.row(row).pow2().dot(&weights.row(trial.penalty));
            let errors: Vec<f64> = trials.par_iter().enumerate().map(error).collect();
            for (trial, error) in trials.into_iter().zip(errors) {
                choices[trial.target].consider(Choice {
                    error,
                    penalty: trial.penalty,
                });
            }
        }
    }

    /// By the error on groups that are left out. The plain error bounds that from below, and rises with the penalty.
    fn choose_by_groups(&self, corrections: &[Corrections]) -> Result<Vec<Choice>> {
        let plain_errors = self.plain_errors();
        let mut choices = vec![Choice::NONE; self.targets.len()];
        for penalty in 0..self.fit.penalties.len() {
            let open = plain_errors.iter().zip(&choices).enumerate();
            let open = open.filter(|(_, (plain, best))| plain[penalty] <= best.error);
            let trials = Vec::from_iter(open.map(|(target, _)| Trial { target, penalty }));
            if trials.is_empty() {
                break;
            }
            let errors = left_out_errors(self.backend, corrections, penalty, &self.residuals(&trials)?)?;
            for (trial, error) in trials.into_iter().zip(errors) {
                choices[trial.target].consider(Choice { error, penalty });
            }
        }
        Ok(choices)
    }
}

/// One target's result in one fold.
struct Outcome {
    column: usize,
    correlation: f64,
    penalty: usize,
}

/// Those of a block's targets that a fold can score. `values` is targets × samples.
fn score_fold(backend: &dyn Backend, fit: &Fit, block: &Block, values: &Array2<f64>) -> Result<Vec<Outcome>> {
    let target = |column| Target::new(column, values.row(column), &fit.split);
    let mut targets: Vec<_> = (0..values.nrows()).into_par_iter().map(target).collect();
    let recipe = Recipe {
        scale: targets.iter().map(|target| LENGTH * target.scale).collect(),
        ..Recipe::new(
            RowNorm::None,
            targets.iter().map(|target| target.training_mean).collect(),
            LENGTH,
        )
    };
    targets.retain(|target| target.varies);
    if fit.is_flat || targets.is_empty() {
        return Ok(Vec::new());
    }
    let train = block.values.select(fit.split.train.clone());
    let products = backend.product(
        Operand {
            layer: &train,
            recipe: &recipe,
        },
        fit.train_basis.operand(),
    )?;
    let coefficients = Array2::from_shape_vec((values.nrows(), fit.eigenvalues.len()), products)
        .map_err(Error::failure)?
        * (fit.train_basis.scale() * LENGTH).recip();
    let regressions = Regressions {
        backend,
        fit,
        targets,
        coefficients,
    };
    let choices = match &fit.left_out {
        LeftOut::Rows { one_minus_leverage } => regressions.choose_by_rows(one_minus_leverage)?,
        LeftOut::Groups(corrections) => regressions.choose_by_groups(corrections)?,
    };
    let chosen = Vec::from_iter(choices.iter().enumerate().map(|(target, choice)| Trial {
        target,
        penalty: choice.penalty,
    }));
    let predictions = regressions.apply(&fit.test_basis, &regressions.gains(), &chosen)?;
    let outcome = |Trial { target, penalty }| {
        let Target { column, test, .. } = &regressions.targets[target];
        Outcome {
            column: *column,
            correlation: correlation(predictions.row(target), test),
            penalty,
        }
    };
    Ok(chosen.into_par_iter().map(outcome).collect())
}

/// It is 0 if the predictions are constant.
fn correlation(predicted: ArrayView1<f64>, centred: &Array1<f64>) -> f64 {
    let predicted = &predicted - predicted.sum() / predicted.len() as f64;
    let norms = (predicted.dot(&predicted) * centred.dot(centred)).sqrt();
    if norms > 0.0 {
        (predicted.dot(centred) / norms).clamp(-1.0, 1.0)
    } else {
        0.0
    }
}

impl Ridge {
    fn score_pair(&self, backend: &dyn Backend, x: &Fitted, y: &Fitted) -> Result<Detailed> {
        let backend = x.host.as_deref().unwrap_or(backend);
        let mut scores = vec![f64::NAN; y.features];
        let mut choices = 0;
        let mut at_ends = 0;
        for block in &y.targets {
            let values = block.values.to_array()?.t().as_standard_layout().into_owned();
            block.places.iter().for_each(|&place| scores[place] = 0.0);
            for fit in x.folds.iter() {
                for Outcome {
                    column,
                    correlation,
                    penalty,
                } in score_fold(backend, fit, block, &values)?
                {
                    scores[block.places[column]] += correlation / x.folds.len() as f64;
                    choices += 1;
                    at_ends += usize::from(penalty == 0 || penalty == fit.penalties.len() - 1);
                }
            }
        }
        let varying = scores.iter().filter(|score| !score.is_nan());
        Ok(Detailed {
            score: varying.clone().sum::<f64>() / varying.count() as f64,
            is_doubted: 2 * at_ends > choices,
            by_column: if self.per_target { scores } else { Vec::new() },
        })
    }
}

impl LayerPairMeasure for Ridge {
    type Prepared = RidgeFolds;
    const WITH_ITSELF: Option<f64> = None;
    const DOUBT: &'static str = "most targets chose a penalty at an end of the grid, so one beyond it might predict better. \
        The largest is chosen where there is little to predict, and the least where there is little noise. The predictors are";

    fn prepare(&self) -> RidgeFolds {
        RidgeFolds::default()
    }

    fn score(&self, backend: &dyn Backend, pairs: &[[&Fitted; 2]]) -> Result<Vec<f64>> {
        Ok(self
            .in_detail(backend, pairs)?
            .into_iter()
            .map(|detailed| detailed.score)
            .collect())
    }

    fn in_detail(&self, backend: &dyn Backend, pairs: &[[&Fitted; 2]]) -> Result<Vec<Detailed>> {
        pairs
            .iter()
            .map(|[x, y]| self.score_pair(backend, x, y))
            .collect()
    }
}
