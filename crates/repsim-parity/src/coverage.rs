//! The coverage of intervals on independent samples, by simulation: how often an interval holds the
//! measure's expected value.

use repsim_core::{Design, Measure, Precision, Result};
use repsim_engine::{Bootstrap, Request, Score};

use crate::run::score_trial;
use crate::synthetic::related;

/// A simulation of the intervals of two related layers.
#[derive(Clone, Copy, Debug)]
pub struct Simulation {
    /// The number of samples in each trial.
    pub samples: usize,
    /// The number of features of each layer.
    pub widths: [usize; 2],
    /// The number of intervals to compute, each on new samples.
    pub trials: u64,
    /// How the intervals are computed. Each trial sets a seed of its own.
    pub bootstrap: Bootstrap,
}

impl Simulation {
    fn trial(&self, measure: Measure, seed: u64, bootstrap: Option<Bootstrap>) -> Result<Score> {
        let layers = related(seed, self.samples, &self.widths);
        let request = Request {
            bootstrap,
            ..Request::new(&[measure], Precision::F32)
        };
        Ok(score_trial(&Design::default(), layers, request)?.remove(0))
    }

    /// The mean score of twice as many trials as [`Self::coverage`] takes, with other seeds.
    fn expected_score(&self, measure: Measure) -> Result<f64> {
        let mut sum = 0.0;
        for seed in self.trials..3 * self.trials {
            let bootstrap = None;
            sum += self.trial(measure, seed, bootstrap)?.value;
        }
        Ok(sum / (2 * self.trials) as f64)
    }

    /// The share of trials whose interval holds the mean score of twice as many other trials.
    pub fn coverage(&self, measure: Measure) -> Result<f64> {
        let expected = self.expected_score(measure)?;
        let mut covered = 0.0;
        for seed in 0..self.trials {
            let score = self.trial(measure, seed, Some(self.bootstrap.seed(seed)))?;
            if covers(&score, expected) {
                covered += 1.0;
            }
        }
        Ok(covered / self.trials as f64)
    }
}

/// Whether a score has an interval that holds the `expected` score.
pub(crate) fn covers(score: &Score, expected: f64) -> bool {
    score
        .interval
        .is_some_and(|interval| (interval.low..=interval.high).contains(&expected))
}
