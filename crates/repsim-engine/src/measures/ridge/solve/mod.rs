//! Fits one block of targets in one fold, and scores the predictions.
//!
//! In ridge's [notation](crate::measures::ridge#notation), a target y is one predicted column, and B is the fold's
//! basis, with `rank` columns. y has the coefficients c = Bᵀy. Under the penalty α its predictions are B(g ⊙ c), for
//! that penalty's gains g.

mod choose_penalty;
mod regressions;
mod rows;
mod targets;

use rayon::prelude::*;
use repsim_core::{Backend, Result};
use repsim_devices::host::vectorised;

use self::choose_penalty::choose_penalties;
use self::regressions::{Regressions, TILE_COLUMNS, trials_at_once};
use self::rows::{centre, par_rows};
use super::fold::Fold;
use super::{leave_group_out, penalties};
use crate::plan::Plan;
use crate::prepare::columns::{Block, block_width};
use crate::prepare::sums::dot;

/// If folds are solved in parallel, the scores of this many blocks for each thread may wait for an earlier one.
pub const WAITING_TASKS_PER_THREAD: usize = 32;

/// One target's result in one fold.
pub struct TargetScore {
    pub index_in_block: usize,
    pub correlation: f64,
    /// Which of the fold's ascending penalties it chose.
    pub penalty_index: usize,
}

/// Scores each target of a block that varies on both the training and the test rows.
pub fn score_fold(backend: &dyn Backend, fold: &Fold, block: &Block) -> Result<Vec<TargetScore>> {
    // c = Bᵀy.
    let Some(regressions) = Regressions::new(backend, fold, block)? else {
        return Ok(Vec::new());
    };

    // Each target's α, by its error on training rows that are left out.
    let best_trials = choose_penalties(&regressions)?;

    // Trials × test rows: B(g ⊙ c).
    let (mut predictions, _) = regressions.predictions(&best_trials)?.into_raw_vec_and_offset();

    let predictions_by_trial = par_rows(&mut predictions, fold.split.test.len()).zip(best_trials);
    let scores = predictions_by_trial.map(|(predicted, trial)| TargetScore {
        index_in_block: trial.target,
        correlation: correlation(predicted, regressions.targets.test(trial.target)),
        penalty_index: trial.penalty,
    });
    Ok(scores.collect())
}

/// Pearson's correlation with values that are centred already, or 0 if the predictions are constant. It centres the
/// predictions in place.
fn correlation(predicted: &mut [f64], centred: &[f64]) -> f64 {
    vectorised(
        #[inline(always)]
        || {
            centre(predicted);
            let norms = (dot(predicted, predicted) * dot(centred, centred)).sqrt();
            if norms > 0.0 {
                (dot(predicted, centred) / norms).clamp(-1.0, 1.0)
            } else {
                0.0
            }
        },
    )
}

/// The memory that scoring one block in one fold takes, with the scores of its pair of layers.
pub fn unit_bytes(plan: &Plan, rank: usize, largest_group: usize) -> usize {
    /// An allowance for the scores of all targets, and their copies on the way to the result.
    const SCORE_BYTES_PER_TARGET: usize = 64;
    /// For each penalty, a target has a bound, a [`regressions::Trial`] in a list that grows by doubling, and an error.
    const VALUES_PER_PENALTY: usize = 6;

    // These count f64 values for each target of a block. A product or an operand counts twice, since it is copied.
    let block_values = plan.shape.samples;
    let train_and_test = plan.shape.samples;
    let residuals_or_predictions = plan.shape.samples;
    let coefficients = 2 * rank;
    let trials = VALUES_PER_PENALTY * penalties::USUAL_COUNT;
    let corrections = leave_group_out::values_per_trial(largest_group);
    let values_per_target =
        block_values + train_and_test + residuals_or_predictions + coefficients + trials + corrections;

    let width = block_width(plan);
    let weighted_coefficients = 2 * rank * trials_at_once(width);
    let block = size_of::<f64>() * (width * values_per_target + weighted_coefficients);
    let scores = SCORE_BYTES_PER_TARGET * plan.shape.widest();
    let row_order = size_of::<usize>() * plan.shape.samples;
    block + tile_bytes(plan) + row_order + scores
}

/// The memory of the scores that wait, for each thread.
pub fn waiting_bytes(plan: &Plan) -> usize {
    WAITING_TASKS_PER_THREAD * block_width(plan) * size_of::<TargetScore>()
}

/// The memory of one tile of the product that gives residuals or predictions.
pub fn tile_bytes(plan: &Plan) -> usize {
    trials_at_once(block_width(plan)) * plan.shape.samples.min(TILE_COLUMNS) * plan.wide_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_correlation_ignores_the_mean_and_scale_of_the_predictions() {
        let centred = [-1.0, 0.0, 1.0];
        assert_eq!(correlation(&mut [12.0, 10.0, 8.0], &centred), -1.0);
        assert_eq!(correlation(&mut [1.0, 3.0, 2.0], &centred), 0.5);
        assert_eq!(correlation(&mut [4.0, 4.0, 4.0], &centred), 0.0);
    }
}
