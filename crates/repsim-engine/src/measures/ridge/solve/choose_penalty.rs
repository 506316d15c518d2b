//! Chooses each target's penalty, by its error on training rows that are left out.
//!
//! That error needs the residuals, which cost a product with B. The training error Σe² is cheap, and gives a lower
//! bound on it. So a penalty is tried only if its bound does not exceed the target's least error so far.
//!
//! In ridge's [notation](crate::measures::ridge#notation), e is a target's residuals on the t training rows, B is the
//! fold's basis, and Hᵢᵢ is row i's leverage. Here `penalty` is an index into the fold's p ascending penalties, and
//! a *trial* is one target under one penalty.

use ndarray::{Array1, Array2, Axis};
use rayon::prelude::*;
use repsim_core::Result;

use super::regressions::{Regressions, Trial};
use crate::measures::ridge::fold::LeftOut;
use crate::measures::ridge::leave_group_out::{Corrections, left_out_errors};

/// Rounding can bring 1 − leverage to 0 or below, so smaller values count as this.
const LEAST_ONE_MINUS_LEVERAGE: f64 = 1e-12;

/// Each target's best trial, in the order of the targets.
pub fn choose_penalties(regressions: &Regressions) -> Result<Vec<Trial>> {
    let choices = match &regressions.fold.left_out {
        LeftOut::Rows { one_minus_leverage } => choose_by_rows(regressions, one_minus_leverage)?,
        LeftOut::Groups(corrections) => choose_by_groups(regressions, corrections)?,
    };
    let trials = choices.iter().enumerate().map(|(target, choice)| Trial {
        target,
        penalty: choice.penalty,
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

/// Chooses by the leave-one-out error Σwᵢeᵢ², for the weights wᵢ = 1/(1 − Hᵢᵢ)². `one_minus_leverage` is p × t.
///
/// The lower bound is Σe² times the least weight. In each round, every target tries the remaining penalty that has its
/// least estimated error.
fn choose_by_rows(regressions: &Regressions, one_minus_leverage: &Array2<f64>) -> Result<Vec<Choice>> {
    // `weights` is penalties × training rows. `least_weights` and `weight_sums` have one value for each penalty.
    let weights = one_minus_leverage.mapv(|value| value.max(LEAST_ONE_MINUS_LEVERAGE).powi(-2));
    let least_weights = weights.fold_axis(Axis(1), f64::MAX, |least, weight| least.min(*weight));
    let weight_sums = weights.sum_axis(Axis(1));

    let training_errors = regressions.training_error_bounds();
    let mut untried_by_target: Vec<Vec<usize>> = training_errors
        .iter()
        .map(|errors| penalties_with_most_promising_last(errors, &weight_sums))
        .collect();
    let mut choices = vec![Choice::NONE; regressions.targets.len()];
    loop {
        let mut trials = Vec::new();
        for (target, untried) in untried_by_target.iter_mut().enumerate() {
            let lower_bound = |penalty: usize| training_errors[target][penalty] * least_weights[penalty];
            untried.retain(|&penalty| lower_bound(penalty) <= choices[target].error);
            if let Some(penalty) = untried.pop() {
                trials.push(Trial { target, penalty });
            }
        }
        if trials.is_empty() {
            return Ok(choices);
        }

        // Trials × t.
        let residuals = regressions.residuals(&trials)?;
        let errors: Vec<f64> = trials
            .par_iter()
            .enumerate()
            .map(|(row, trial)| residuals.row(row).pow2().dot(&weights.row(trial.penalty)))
            .collect();
        for (Trial { target, penalty }, error) in trials.into_iter().zip(errors) {
            choices[target].keep_better(Choice { error, penalty });
        }
    }
}

/// The penalties' indices, in descending order of an estimate of the leave-one-out error, Σe² · Σw. The estimate
/// assumes that all of a target's residuals are equally large.
fn penalties_with_most_promising_last(
    training_errors: &Array1<f64>,
    weight_sums: &Array1<f64>,
) -> Vec<usize> {
    let estimate = |penalty: usize| training_errors[penalty] * weight_sums[penalty];
    let mut penalties = Vec::from_iter(0..training_errors.len());
    penalties.sort_by(|&a, &b| estimate(b).total_cmp(&estimate(a)));
    penalties
}

/// Chooses by the error on groups that are left out.
///
/// The lower bound is Σe² itself, which rises with the penalty. So once a penalty is ruled out for every target, all
/// larger penalties are too.
fn choose_by_groups(regressions: &Regressions, corrections: &[Corrections]) -> Result<Vec<Choice>> {
    let training_errors = regressions.training_error_bounds();
    let mut choices = vec![Choice::NONE; regressions.targets.len()];
    for penalty in 0..regressions.fold.spectrum.penalties.len() {
        let mut trials = Vec::new();
        for (target, lower_bounds) in training_errors.iter().enumerate() {
            if lower_bounds[penalty] <= choices[target].error {
                trials.push(Trial { target, penalty });
            }
        }
        if trials.is_empty() {
            break;
        }

        // Trials × t.
        let residuals = regressions.residuals(&trials)?;
        let errors = left_out_errors(regressions.backend, corrections, penalty, &residuals)?;
        for (trial, error) in trials.into_iter().zip(errors) {
            choices[trial.target].keep_better(Choice { error, penalty });
        }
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
    fn the_penalty_with_the_least_guessed_error_comes_last() {
        let training_errors = array![1.0, 2.0, 5.0];
        let weight_sums = array![9.0, 2.0, 1.0];
        assert_eq!(
            penalties_with_most_promising_last(&training_errors, &weight_sums),
            [0, 2, 1]
        );
    }
}
