//! Samples that depend on each other, and simulations of the statistics that must allow for that.

use std::iter::repeat_n;

use ndarray::{Array2, Axis};
use repsim_core::{Design, Measure, Precision, Result, RowOrder};
use repsim_engine::{Bootstrap, Permutations, Request};

use crate::coverage::covers;
use crate::run::score_trial;
use crate::synthetic::{noise, related_with};

/// The widths of the two layers of a trial.
const WIDTHS: [usize; 2] = [20, 12];

/// A test finds two layers related if its p-value is at most this.
const SIGNIFICANCE_LEVEL: f64 = 0.05;

/// The fewest shuffles with which p can reach the [`SIGNIFICANCE_LEVEL`]: the least p is 1 / (1 + shuffles).
const SHUFFLES: usize = 19;

/// A way in which samples depend on each other.
#[derive(Clone, Debug)]
pub struct Sampling {
    /// The kind of data that this stands for, such as "tokens".
    pub name: &'static str,
    /// Each sample's group.
    pub groups: Vec<usize>,
    /// The share of each value's variance that its group has in common.
    pub shared_variance: f64,
    /// The lag-1 autocorrelation, within a group, of the part of each value that the group does not share.
    pub autocorrelation: f64,
    /// What is declared to the engine, which may leave the dependence out.
    pub design: Design,
}

/// Each sample's group, for consecutive groups of these sizes.
pub fn consecutive_groups(sizes: impl IntoIterator<Item = usize>) -> Vec<usize> {
    sizes
        .into_iter()
        .enumerate()
        .flat_map(|(group, size)| repeat_n(group, size))
        .collect()
}

impl Sampling {
    /// Samples in groups, with a design that declares those groups to the engine.
    pub fn grouped(
        name: &'static str,
        groups: Vec<usize>,
        shared_variance: f64,
        autocorrelation: f64,
    ) -> Self {
        let design = Design {
            groups: Some(groups.clone()),
            ..Design::default()
        };
        Self {
            name,
            groups,
            shared_variance,
            autocorrelation,
            design,
        }
    }

    /// One time series, with this autocorrelation at lag 1.
    pub fn series(name: &'static str, samples: usize, autocorrelation: f64) -> Self {
        let design = Design {
            order: RowOrder::TimeSeries,
            ..Design::default()
        };
        Self {
            name,
            groups: vec![0; samples],
            shared_variance: 0.0,
            autocorrelation,
            design,
        }
    }

    /// Several consecutive time series, such as the runs of an fMRI scan. Each is a group, and so has an offset of its
    /// own.
    pub fn runs(name: &'static str, sizes: &[usize], shared_variance: f64, autocorrelation: f64) -> Self {
        let groups = consecutive_groups(sizes.iter().copied());
        let mut runs = Self::grouped(name, groups, shared_variance, autocorrelation);
        runs.design.order = RowOrder::TimeSeries;
        runs
    }

    /// The four designs of `docs/chance.md`.
    pub fn all() -> Vec<Self> {
        // The two fractions of a design are its `shared_variance` and its `autocorrelation`. A series has only the
        // second.
        let text_lengths = (0..30).map(|text| 2 + text % 6);
        vec![
            Self::grouped("repeats", (0..120).map(|row| row % 40).collect(), 0.7, 0.0),
            Self::grouped("tokens", consecutive_groups(text_lengths), 0.4, 0.5),
            Self::series("series", 160, 0.6),
            Self::runs("runs", &[14, 26, 18, 22, 16, 24, 21, 19], 0.2, 0.6),
        ]
    }

    /// The same samples, declared independent.
    pub fn treated_as_independent(self) -> Self {
        Self {
            design: Design {
                order: RowOrder::Independent,
                ..Design::default()
            },
            ..self
        }
    }

    /// Standard normal values that depend on each other along the samples. Each is its group's offset, plus a
    /// first-order autoregressive process that starts anew wherever the group changes.
    pub fn noise(&self, seed: u64, features: usize) -> Array2<f64> {
        let samples = self.groups.len();
        // Each sample takes the row of noise that has its group's number. The bitwise complement of the seed keeps
        // these offsets independent of the process.
        let offsets = noise(!seed, samples, features).select(Axis(0), &self.groups);

        let innovation_scale = (1.0 - self.autocorrelation.powi(2)).sqrt();
        let mut process = noise(seed, samples, features);
        for row in 1..samples {
            if self.groups[row] != self.groups[row - 1] {
                continue;
            }
            let previous_row = process.row(row - 1).to_owned();
            for (value, previous) in process.row_mut(row).iter_mut().zip(previous_row) {
                *value = self.autocorrelation * previous + innovation_scale * *value;
            }
        }

        process * (1.0 - self.shared_variance).sqrt() + offsets * self.shared_variance.sqrt()
    }

    /// Layers of the given widths that mix the same causes, with noise of their own.
    pub fn related(&self, seed: u64, widths: &[usize]) -> Vec<Array2<f64>> {
        related_with(seed, widths, |seed, features| self.noise(seed, features))
    }

    /// For each measure, the share of trials in which the permutation test finds the layers related.
    fn rejection_rates(
        &self,
        measures: &[Measure],
        trials: u64,
        layers_from_seed: impl Fn(u64) -> Vec<Array2<f64>>,
    ) -> Result<Vec<f64>> {
        let mut rejections = vec![0; measures.len()];
        for seed in 0..trials {
            let request = Request {
                permutations: Some(Permutations::new(SHUFFLES).seed(seed)),
                ..Request::new(measures, Precision::F32)
            };
            let scores = score_trial(&self.design, layers_from_seed(seed), request)?;
            for (count, score) in rejections.iter_mut().zip(scores) {
                if score
                    .chance
                    .is_some_and(|chance| chance.p_value <= SIGNIFICANCE_LEVEL)
                {
                    *count += 1;
                }
            }
        }
        Ok(shares(&rejections, trials))
    }

    /// Each measure's false positive rate: the share of trials in which unrelated layers are found related.
    pub fn false_findings(&self, measures: &[Measure], trials: u64) -> Result<Vec<f64>> {
        let [x_width, y_width] = WIDTHS;
        self.rejection_rates(measures, trials, |seed| {
            // Different seeds give the layers different causes.
            let x = self.related(2 * seed, &[x_width]).remove(0);
            let y = self.related(2 * seed + 1, &[y_width]).remove(0);
            vec![x, y]
        })
    }

    /// As [`Self::false_findings`], for wide layers of pure noise, whose scores hardly vary from trial to trial.
    pub fn false_findings_of_wide_layers(&self, measures: &[Measure], trials: u64) -> Result<Vec<f64>> {
        self.rejection_rates(measures, trials, |seed| {
            vec![self.noise(2 * seed, 300), self.noise(2 * seed + 1, 200)]
        })
    }

    /// For each measure, the share of trials in which related layers are found related.
    pub fn power(&self, measures: &[Measure], trials: u64) -> Result<Vec<f64>> {
        self.rejection_rates(measures, trials, |seed| self.related(seed, &WIDTHS))
    }

    /// For each measure, the share of trials whose interval holds the mean score of twice as many other trials.
    pub fn coverage(&self, measures: &[Measure], bootstrap: Bootstrap, trials: u64) -> Result<Vec<f64>> {
        let expected_scores = self.expected_scores(measures, trials)?;

        let mut covered = vec![0; measures.len()];
        for seed in 0..trials {
            let request = Request {
                bootstrap: Some(bootstrap.seed(seed)),
                ..Request::new(measures, Precision::F32)
            };
            let scores = score_trial(&self.design, self.related(seed, &WIDTHS), request)?;
            for ((count, score), &expected) in covered.iter_mut().zip(scores).zip(&expected_scores) {
                if covers(&score, expected) {
                    *count += 1;
                }
            }
        }
        Ok(shares(&covered, trials))
    }

    /// Each measure's mean score over 2 × `trials` further trials, with seeds that [`Self::coverage`] does not use.
    fn expected_scores(&self, measures: &[Measure], trials: u64) -> Result<Vec<f64>> {
        let mut means = vec![0.0; measures.len()];
        for seed in trials..3 * trials {
            let request = Request::new(measures, Precision::F32);
            let scores = score_trial(&self.design, self.related(seed, &WIDTHS), request)?;
            for (mean, score) in means.iter_mut().zip(scores) {
                *mean += score.value / (2 * trials) as f64;
            }
        }
        Ok(means)
    }
}

fn shares(counts: &[u64], trials: u64) -> Vec<f64> {
    counts.iter().map(|&count| count as f64 / trials as f64).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn noise_has_unit_variance_and_the_stated_correlations() {
        const FEATURES: usize = 20_000;
        let shared_variance = 0.4;
        let autocorrelation = 0.5;
        let values = Sampling::runs("", &[2, 1], shared_variance, autocorrelation).noise(1, FEATURES);
        let covariances = values.dot(&values.t()) / FEATURES as f64;

        let within_run = shared_variance + (1.0 - shared_variance) * autocorrelation;
        for (rows, expected) in [((1, 1), 1.0), ((0, 1), within_run), ((1, 2), 0.0)] {
            assert!((covariances[rows] - expected).abs() < 0.05, "{covariances}");
        }
    }
}
