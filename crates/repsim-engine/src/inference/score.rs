//! A score, with its confidence interval and its permutation test.

use repsim_core::Undefined;

use crate::request::IntervalMethod;

/// A confidence interval for one score.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Interval {
    /// The mean score of the resamples.
    pub mean: f64,
    /// The lower end.
    pub low: f64,
    /// The upper end.
    pub high: f64,
    /// The standard error of the score.
    pub std: f64,
    /// How many resamples, or jackknife groups, had a score.
    pub resamples: usize,
    /// The confidence level.
    pub level: f64,
    /// The method that was used.
    pub method: IntervalMethod,
    /// The seed that gives these resamples again.
    pub seed: u64,
}

/// One score's permutation test against chance. Its numbers are NaN if the score is undefined.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Chance {
    /// (1 + the shuffles that reach the score) / (1 + all shuffles).
    pub p_value: f64,
    /// The p-value, corrected for all pairs of layers of the same two models. Folders of the first release have none.
    pub p_adjusted: Option<f64>,
    /// The mean score of the shuffles.
    pub mean: f64,
    /// The number of shuffles.
    pub permutations: usize,
    /// The seed that gives these shuffles again.
    pub seed: u64,
}

/// The score of one pair of layers.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Score {
    /// The score itself, or NaN if it is undefined.
    pub value: f64,
    /// Why the score is undefined, if it is.
    pub undefined: Option<Undefined>,
    /// Its interval, if one was asked for.
    pub interval: Option<Interval>,
    /// Its test against chance, if one was asked for.
    pub chance: Option<Chance>,
}

impl Score {
    /// A score that was computed outside the engine. It has no test against chance.
    #[doc(hidden)]
    pub fn without_chance(value: f64, undefined: Option<Undefined>, interval: Option<Interval>) -> Self {
        Self {
            value,
            undefined,
            interval,
            chance: None,
        }
    }
}
