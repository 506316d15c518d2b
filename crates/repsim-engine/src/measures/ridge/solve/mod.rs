//! Fits one block of targets in one fold, and scores the predictions.
//!
//! In ridge's [notation](crate::measures::ridge#notation), a target y is one predicted column, and B is the fold's
//! basis, with `rank` columns. y has the coefficients c = Bᵀy. Under the penalty α its predictions are B(g ⊙ c), for
//! that penalty's gains g.

mod choose_penalty;
mod regressions;
mod target;

use ndarray::{Array1, Array2, ArrayView1};
use rayon::prelude::*;
use repsim_core::{Backend, Result};

use self::choose_penalty::choose_penalties;
use self::regressions::Regressions;
use super::fold::Fold;
use super::leave_group_out;
use crate::plan::Plan;
use crate::prepare::columns::{Block, block_width};

/// One target's result in one fold.
pub struct TargetScore {
    pub index_in_block: usize,
    pub correlation: f64,
    /// Which of the fold's ascending penalties it chose.
    pub penalty_index: usize,
}

/// Scores each target of a block that varies on both the training and the test rows. `values` is the block as
/// targets × samples.
pub fn score_fold(
    backend: &dyn Backend,
    fold: &Fold,
    block: &Block,
    values: &Array2<f64>,
) -> Result<Vec<TargetScore>> {
    // c = Bᵀy.
    let Some(regressions) = Regressions::new(backend, fold, block, values)? else {
        return Ok(Vec::new());
    };

    // Each target's α, by its error on training rows that are left out.
    let best_trials = choose_penalties(&regressions)?;

    // Targets × test rows: B(g ⊙ c). There is one trial for each target, in order, so `trial.target` is also its row.
    let predictions = regressions.predictions(&best_trials)?;

    let scores = best_trials.into_par_iter().map(|trial| {
        let target = &regressions.targets[trial.target];
        TargetScore {
            index_in_block: target.index_in_block,
            correlation: correlation(predictions.row(trial.target), &target.test),
            penalty_index: trial.penalty,
        }
    });
    Ok(scores.collect())
}

/// Pearson's correlation with values that are centred already, or 0 if the predictions are constant.
fn correlation(predicted: ArrayView1<f64>, centred: &Array1<f64>) -> f64 {
    let predicted = &predicted - predicted.sum() / predicted.len() as f64;
    let norms = (predicted.dot(&predicted) * centred.dot(centred)).sqrt();
    if norms > 0.0 {
        (predicted.dot(centred) / norms).clamp(-1.0, 1.0)
    } else {
        0.0
    }
}

/// The memory that scoring one pair of layers takes, block by block.
pub fn unit_bytes(plan: &Plan, rank: usize, largest_group: usize) -> usize {
    /// An allowance for the scores of all targets, and their copies on the way to the result.
    const SCORE_BYTES_PER_TARGET: usize = 64;

    // These count f64 values for each target of a block. A product or an operand counts twice, since it is copied.
    let block_values = plan.shape.samples;
    let train_and_test = plan.shape.samples;
    let residuals = 2 * plan.shape.samples;
    let coefficients = 2 * rank;
    let weighted_coefficients = 2 * rank;
    let corrections = leave_group_out::values_per_trial(largest_group);
    let values_per_target =
        block_values + train_and_test + residuals + coefficients + weighted_coefficients + corrections;

    let block = size_of::<f64>() * block_width(plan) * values_per_target;
    let scores = SCORE_BYTES_PER_TARGET * plan.shape.widest();
    block + scores
}

/// The device memory for the product that gives residuals or predictions, which is computed one tile at a time.
pub fn stack_bytes(plan: &Plan) -> usize {
    /// The most columns in a tile of [`multiply`](crate::prepare::multiply).
    const TILE_COLUMNS: usize = 1024;

    block_width(plan) * plan.shape.samples.min(TILE_COLUMNS) * plan.wide_bytes()
}

#[cfg(test)]
mod tests {
    use ndarray::array;

    use super::*;

    #[test]
    fn a_correlation_ignores_the_mean_and_scale_of_the_predictions() {
        let centred = array![-1.0, 0.0, 1.0];
        assert_eq!(correlation(array![12.0, 10.0, 8.0].view(), &centred), -1.0);
        assert_eq!(correlation(array![1.0, 3.0, 2.0].view(), &centred), 0.5);
        assert_eq!(correlation(array![4.0, 4.0, 4.0].view(), &centred), 0.0);
    }
}
