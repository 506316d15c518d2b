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
//! Folds are decomposed and solved in parallel, through a [`pipeline`].

mod cost;
mod decompose;
mod fold;
mod leave_group_out;
mod penalties;
mod pipeline;
mod preparation;
mod scaled;
mod sizes;
mod solve;
mod space;
mod spectrum;
mod spill;

use repsim_core::{Backend, Measure, Result};

use self::fold::Fold;
use self::pipeline::Pipeline;
use self::preparation::{RidgeFolds, RidgeLayer};
use self::solve::{TargetScore, score_fold};
use super::Route;
use crate::prepare::columns::Block;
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

/// One block of a pair's targets, in one fold.
struct Task<'a> {
    x: &'a RidgeLayer<'a>,
    y: &'a RidgeLayer<'a>,
    block: &'a Block<'a>,
    fold: &'a Fold<'a>,
    /// Whether it is its pair's last task.
    is_last: bool,
}

/// A pair's tasks, block by block.
fn tasks_of<'a>(x: &'a RidgeLayer<'a>, y: &'a RidgeLayer<'a>) -> impl Iterator<Item = Task<'a>> {
    let count = y.target_blocks.len() * x.folds.len();
    (0..count).map(move |index| Task {
        x,
        y,
        block: &y.target_blocks[index / x.folds.len()],
        fold: &x.folds[index % x.folds.len()],
        is_last: index + 1 == count,
    })
}

/// What a pair's tasks have found so far.
struct PairTotals {
    /// Each column's correlations, averaged over the folds. A fold that cannot score a target adds 0 to its mean.
    scores: Vec<f64>,
    /// Each target chooses one penalty in each fold.
    choices: usize,
    choices_at_grid_ends: usize,
}

impl PairTotals {
    fn new(y: &RidgeLayer) -> Self {
        // A constant column is in no block, so its score stays NaN.
        let mut scores = vec![f64::NAN; y.features];
        for &column in y.target_blocks.iter().flat_map(|block| block.columns.iter()) {
            scores[column] = 0.0;
        }
        Self {
            scores,
            choices: 0,
            choices_at_grid_ends: 0,
        }
    }

    fn add(&mut self, task: &Task, targets: &[TargetScore]) {
        let last_penalty_index = task.fold.spectrum.penalties.len() - 1;
        for target in targets {
            let column = task.block.columns[target.index_in_block];
            self.scores[column] += target.correlation / task.x.folds.len() as f64;
            self.choices += 1;
            if target.penalty_index == 0 || target.penalty_index == last_penalty_index {
                self.choices_at_grid_ends += 1;
            }
        }
    }

    /// Averages the scores over the targets.
    fn finish(self, per_target: bool) -> Detailed {
        let defined_scores = self.scores.iter().filter(|score| !score.is_nan());
        let are_most_at_grid_ends = 2 * self.choices_at_grid_ends > self.choices;
        Detailed {
            score: defined_scores.clone().sum::<f64>() / defined_scores.count() as f64,
            is_doubted: are_most_at_grid_ends,
            by_column: if per_target { self.scores } else { Vec::new() },
        }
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
        let Some([first_predictor, _]) = pairs.first() else {
            return Ok(Vec::new());
        };
        let threads = first_predictor.tasks_at_once;
        let pipeline = Pipeline {
            threads,
            window: solve::WAITING_TASKS_PER_THREAD * threads,
        };
        let solve = |task: &Task| {
            let backend = task.x.host_backend.as_deref().unwrap_or(backend);
            score_fold(backend, task.fold, task.block)
        };

        let mut details = Vec::with_capacity(pairs.len());
        let mut current_pair = None;
        let add_scores = |task: &Task, targets: Vec<TargetScore>| {
            let mut totals = current_pair.take().unwrap_or_else(|| PairTotals::new(task.y));
            totals.add(task, &targets);
            if task.is_last {
                details.push(totals.finish(self.per_target));
            } else {
                current_pair = Some(totals);
            }
            Ok(())
        };
        // A predictor has a fold and a predicted layer has a block, so every pair has a last task.
        let tasks = pairs.iter().flat_map(|&[x, y]| tasks_of(x, y));
        pipeline.run(tasks, solve, add_scores)?;
        Ok(details)
    }
}
