//! Chooses each target's penalty, by its error on training rows that are left out.
//!
//! That error needs the residuals, which cost a product with B. The training error Σe² is cheap, and gives a lower
//! bound on it. So a penalty is tried only if its bound does not exceed the target's least error so far.
//!
//! In ridge's [notation](crate::measures::ridge#notation), e is a target's residuals on the t training rows, B is the
//! fold's basis, and Hᵢᵢ is row i's leverage. Here `penalty` is an index into the fold's p ascending penalties, and
//! a *trial* is one target under one penalty.

use ndarray::ArrayView1;
use repsim_core::Result;

use super::regressions::{Regressions, Trial};
use crate::measures::ridge::fold::{LeftOut, RowWeights};
use crate::measures::ridge::leave_group_out::{Corrections, left_out_errors};

/// The best trial of each target that varies, in the order of the targets.
pub fn choose_penalties(regressions: &Regressions) -> Result<Vec<Trial>> {
    let choices = match &regressions.fold.left_out {
        LeftOut::Rows(weights) => choose_by_rows(regressions, weights)?,
        LeftOut::Groups(corrections) => choose_by_groups(regressions, corrections)?,
    };
    let trials = regressions.targets.varying().map(|target| Trial {
        target,
        penalty: choices[target].penalty,
    });
    Ok(trials.collect())
}

/// A penalty's index, and a target's left-out error under it. Choices are ordered by error, and then by penalty.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
struct Choice {
    error: f64,
    penalty: usize,
}

impl Choice {
    /// What a target has before its first trial.
    const NONE: Self = Self {
        error: f64::INFINITY,
        penalty: 0,
    };

    fn keep_better(&mut self, other: Self) {
        if other < *self {
            *self = other;
        }
    }
}

/// Chooses by the leave-one-out error Σwᵢeᵢ².
///
/// The lower bound is Σe² times the least weight. Each round of trials costs a pass over B, so the first has all
/// penalties that an estimate of the least error does not rule out. The second has any that the true error does not.
fn choose_by_rows(regressions: &Regressions, weights: &RowWeights) -> Result<Vec<Choice>> {
    let training_errors = regressions.training_error_bounds();
    let lower_bound =
        |trial: &Trial| training_errors[(trial.target, trial.penalty)] * weights.least[trial.penalty];
    let mut choices = vec![Choice::NONE; training_errors.nrows()];
    let try_all = |trials: &[Trial], choices: &mut [Choice]| -> Result<()> {
        let errors = regressions.weighted_errors(trials, &weights.by_row)?;
        keep_better_choices(choices, trials, errors);
        Ok(())
    };

    let mut promising = Vec::new();
    let mut others = Vec::new();
    for target in regressions.targets.varying() {
        let estimate = best_estimate(training_errors.row(target), &weights.means);
        for penalty in 0..weights.means.len() {
            let trial = Trial { target, penalty };
            if penalty == estimate.penalty || lower_bound(&trial) <= estimate.error {
                promising.push(trial);
            } else {
                others.push(trial);
            }
        }
    }
    try_all(&promising, &mut choices)?;

    others.retain(|trial| lower_bound(trial) <= choices[trial.target].error);
    try_all(&others, &mut choices)?;
    Ok(choices)
}

/// The choice by an estimate of the leave-one-out error: Σe² times the mean weight. The estimate assumes that all of a
/// target's residuals are equally large.
fn best_estimate(training_errors: ArrayView1<f64>, mean_weights: &[f64]) -> Choice {
    let mut best = Choice::NONE;
    for (penalty, mean_weight) in mean_weights.iter().enumerate() {
        let error = training_errors[penalty] * mean_weight;
        best.keep_better(Choice { error, penalty });
    }
    best
}

/// Updates each target's choice with the errors of some trials.
fn keep_better_choices(choices: &mut [Choice], trials: &[Trial], errors: impl IntoIterator<Item = f64>) {
    for (&Trial { target, penalty }, error) in trials.iter().zip(errors) {
        choices[target].keep_better(Choice { error, penalty });
    }
}

/// Chooses by the error on groups that are left out.
///
/// The lower bound is Σe² itself, which rises with the penalty. So once a penalty is ruled out for every target, all
/// larger penalties are too.
fn choose_by_groups(regressions: &Regressions, corrections: &[Corrections]) -> Result<Vec<Choice>> {
    let training_errors = regressions.training_error_bounds();
    let mut choices = vec![Choice::NONE; training_errors.nrows()];
    for penalty in 0..regressions.fold.spectrum.penalties.len() {
        let mut trials = Vec::new();
        for target in regressions.targets.varying() {
            if training_errors[(target, penalty)] <= choices[target].error {
                trials.push(Trial { target, penalty });
            }
        }
        if trials.is_empty() {
            break;
        }

        // Trials × t.
        let residuals = regressions.residuals(&trials)?;
        let errors = left_out_errors(regressions.backend, corrections, penalty, &residuals)?;
        keep_better_choices(&mut choices, &trials, errors);
    }
    Ok(choices)
}

#[cfg(test)]
mod tests {
    use ndarray::array;

    use super::*;

    #[test]
    fn of_equal_errors_the_lesser_penalty_wins_in_any_order() {
        let mut best = Choice::NONE;
        for (error, penalty) in [(2.0, 0), (1.0, 5), (1.0, 3), (1.0, 4), (f64::NAN, 1)] {
            best.keep_better(Choice { error, penalty });
        }
        assert_eq!(best.penalty, 3);
    }

    #[test]
    fn an_estimate_weighs_the_training_error_by_the_mean_weight() {
        let training_errors = array![1.0, 2.0, 5.0];
        let mean_weights = [9.0, 2.0, 1.0];
        let best = best_estimate(training_errors.view(), &mean_weights);
        assert_eq!(best.penalty, 1);
        assert_eq!(best.error, 4.0);
    }
}
