//! Linear predictivity: cross-validated ridge regression from a layer X, the *predictor*, to a layer Y.
//!
//! In this folder a *target* is one predicted column of Y, such as a voxel, and not a whole region. In each fold, every
//! target takes the penalty with its least error on training rows that are left out in turn, alone or by groups. Its
//! predictions are then correlated with its values on the test rows.
//!
//! # Notation
//!
//! | Symbol | Shape | Meaning |
//! |---|---|---|
//! | n, t, d | | The numbers of samples, of a fold's training rows, and of X's columns |
//! | p | | The number of penalties in the fold's grid |
//! | K | t × t | XXᵀ, on the centred training rows |
//! | λ | r | K's eigenvalues, in units of tr(K)/t. The *rank* r is t − 1 or d, by the [`space`]. |
//! | α, α₀ | | A penalty in the same units, and the least of the fold's p penalties |
//! | B | n × r | The fold's *basis*. No column is longer than 1 on the training rows. |
//! | y | t | A centred target, on the training rows |
//! | c | r | Its *coefficients* Bᵀy |
//! | g | r | The *gains* (λ + α₀)/(λ + α). The predictions under α are B(g ⊙ c), where ⊙ is elementwise. |
//! | e | t | The residuals of the fit to all training rows |
//! | H | t × t | The hat matrix, intercept included, so e = (I − H)y. Its diagonal holds the leverages. |
//!
//! # Steps
//!
//! 1. [`decompose`] finds λ and B once for each fold of a predictor. They serve every penalty and every target.
//! 2. [`spill`] keeps them on disk until pairs of layers are scored.
//! 3. [`solve`] chooses each target's penalty from the grid of [`penalties`], and scores its predictions. Where samples
//!    come in groups, that choice takes its errors from [`leave_group_out`].
//!
//! [`preparation`] offers the first two steps to the engine, and [`cost`] tells the planner what all three need.

mod cost;
mod decompose;
mod fold;
mod leave_group_out;
mod penalties;
mod preparation;
mod scaled;
mod sizes;
mod solve;
mod space;
mod spectrum;
mod spill;

use repsim_core::{Backend, Measure, Result};

use self::preparation::{RidgeFolds, RidgeLayer};
use self::solve::score_fold;
use super::Route;
use crate::request::Request;
use crate::routes::layer_pairs::{Detailed, LayerPairMeasure};

struct Ridge {
    /// Whether each target's score is kept, beside their mean.
    per_target: bool,
}

pub fn route(measure: Measure, request: &Request) -> Route {
    let ridge = Ridge {
        per_target: request.per_target,
    };
    Route::layer_pairs(measure, ridge)
}

impl Ridge {
    /// Averages each target's correlations over the folds, and then those scores over the targets.
    fn score_pair(&self, backend: &dyn Backend, x: &RidgeLayer, y: &RidgeLayer) -> Result<Detailed> {
        // A predictor that needs f64 is scored on the CPU that it carries, whatever the run's device.
        let backend = x.f64_backend.as_deref().unwrap_or(backend);

        // A constant column is in no block, so its score stays NaN.
        let mut scores = vec![f64::NAN; y.features];
        // Each target chooses one penalty in each fold.
        let mut choices = 0;
        let mut choices_at_grid_ends = 0;
        for block in &y.target_blocks {
            // Targets × samples.
            let values = block.values.to_array()?.t().as_standard_layout().into_owned();
            // A fold that cannot score a target adds 0 to its mean.
            for &column in block.columns.iter() {
                scores[column] = 0.0;
            }

            for fold in x.folds.iter() {
                let last_penalty_index = fold.spectrum.penalties.len() - 1;
                for target in score_fold(backend, fold, block, &values)? {
                    let column = block.columns[target.index_in_block];
                    scores[column] += target.correlation / x.folds.len() as f64;
                    choices += 1;
                    if target.penalty_index == 0 || target.penalty_index == last_penalty_index {
                        choices_at_grid_ends += 1;
                    }
                }
            }
        }

        let defined_scores = scores.iter().filter(|score| !score.is_nan());
        let are_most_at_grid_ends = 2 * choices_at_grid_ends > choices;
        Ok(Detailed {
            score: defined_scores.clone().sum::<f64>() / defined_scores.count() as f64,
            is_doubted: are_most_at_grid_ends,
            by_column: if self.per_target { scores } else { Vec::new() },
        })
    }
}

impl LayerPairMeasure for Ridge {
    type Prepared = RidgeFolds;
    const WITH_ITSELF: Option<f64> = None;
    /// The names of the predictors that it applies to are appended.
    const DOUBT: &'static str = "most targets chose a penalty at an end of the grid, so one beyond it might predict better. \
        The largest is chosen where there is little to predict, and the least where there is little noise. The predictors are";

    fn prepare(&self) -> RidgeFolds {
        RidgeFolds::default()
    }

    fn score(&self, backend: &dyn Backend, pairs: &[[&RidgeLayer; 2]]) -> Result<Vec<f64>> {
        let details = self.in_detail(backend, pairs)?;
        Ok(details.into_iter().map(|detailed| detailed.score).collect())
    }

    fn in_detail(&self, backend: &dyn Backend, pairs: &[[&RidgeLayer; 2]]) -> Result<Vec<Detailed>> {
        pairs
            .iter()
            .map(|[x, y]| self.score_pair(backend, x, y))
            .collect()
    }
}
