//! Resamples as weights on the rows. They delete or draw whole units: single rows, groups, or blocks of a time series.

use std::ops::Range;

use repsim_core::{Design, Error, Result, draws, shuffled};

use crate::request::{Dependence, IntervalMethod, blocks};

/// The jackknife deals its units into at most so many parts, and deletes each part in turn.
pub const JACKKNIFE_PARTS: usize = 20;

/// A time series is cut into so many blocks. More would be shorter, and so depend more on each other.
const SERIES_BLOCKS: usize = 10;

/// Groups of unequal sizes must count as so many equal ones.
const FEWEST_UNEQUAL_GROUPS: f64 = 5.0;

/// Groups of about one size may be as few as this.
const FEWEST_EQUAL_GROUPS: usize = 3;

/// With fewer, a deletion leaves two samples, on which the scores do not depend on the data.
const FEWEST_SAMPLES: usize = 4;

/// What a resample deletes or draws as a whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResampledUnit {
    /// A single sample.
    Row,
    /// A declared group.
    Group,
    /// Consecutive rows of a time series.
    Block,
}

/// Draws the resamples that a design allows.
pub struct Resampler {
    /// What it deletes or draws.
    pub unit: ResampledUnit,
    samples: usize,
    /// Each unit's rows. There are none where each row is a unit.
    groups: Vec<Vec<usize>>,
}

/// The number of equal groups that would give a mean the same variance (Kish's effective size).
fn effective_count(groups: &[Vec<usize>]) -> f64 {
    let sizes = groups.iter().map(|rows| rows.len() as f64);
    sizes.clone().sum::<f64>().powi(2) / sizes.map(|size| size * size).sum::<f64>()
}

/// Whether a jackknife over these groups keeps its coverage.
fn are_enough(groups: &[Vec<usize>]) -> bool {
    let effective = effective_count(groups);
    let are_about_equal = effective >= 0.8 * groups.len() as f64;
    effective >= FEWEST_UNEQUAL_GROUPS || are_about_equal && groups.len() >= FEWEST_EQUAL_GROUPS
}

/// How often each of so many independent samples occurs in each of `resamples`, row by row.
pub fn resample_weights(
    method: IntervalMethod,
    seed: u64,
    samples: usize,
    resamples: Range<usize>,
) -> Vec<f32> {
    Resampler::new(&Dependence::new(samples, &Design::default(), &2.into())).weights(method, seed, resamples)
}

impl Resampler {
    /// That of a design. A time series of too few runs is cut into blocks, as one without runs is.
    pub fn new(dependence: &Dependence) -> Self {
        let samples = dependence.samples;
        let is_series = dependence.is_time_series();
        let (unit, groups) = match dependence.groups() {
            Some(groups) if !is_series || are_enough(&groups) => (ResampledUnit::Group, groups),
            _ if is_series => (
                ResampledUnit::Block,
                blocks(&Vec::from_iter(0..samples), SERIES_BLOCKS),
            ),
            _ => (ResampledUnit::Row, Vec::new()),
        };
        Self {
            unit,
            samples,
            groups,
        }
    }

    /// The number of its units.
    pub(crate) fn count(&self) -> usize {
        if self.unit == ResampledUnit::Row {
            self.samples
        } else {
            self.groups.len()
        }
    }

    /// The number of the jackknife's resamples.
    pub fn deletions(&self) -> usize {
        self.count().min(JACKKNIFE_PARTS)
    }

    /// How often each sample occurs in each of `resamples`, row by row.
    pub fn weights(&self, method: IntervalMethod, seed: u64, resamples: Range<usize>) -> Vec<f32> {
        let count = self.count();
        let mut weights = vec![0.0; resamples.len() * self.samples];
        let places = (method == IntervalMethod::Jackknife).then(|| shuffled(seed, u64::MAX, count));
        for (resample, weights) in resamples.zip(weights.chunks_exact_mut(self.samples)) {
            let add = |unit: usize| match self.groups.get(unit) {
                Some(rows) => rows.iter().for_each(|&row| weights[row] += 1.0),
                None => weights[unit] += 1.0,
            };
            match &places {
                Some(places) => (0..count)
                    .filter(|&unit| places[unit] % JACKKNIFE_PARTS != resample)
                    .for_each(add),
                None => std::iter::repeat_n(count, count)
                    .map(draws(seed, resample as u64))
                    .for_each(add),
            }
        }
        weights
    }

    /// Fails if `method` cannot keep its coverage with these units.
    pub(crate) fn check(&self, method: IntervalMethod) -> Result<()> {
        match self.unit {
            ResampledUnit::Block if method == IntervalMethod::Percentile => Err(Error::input(
                "⟦interval percentile⟧ draws samples that do not depend on each other, and under ⟦time_series true⟧ \
                 blocks of rows must be deleted; give ⟦interval jackknife⟧",
            )),
            ResampledUnit::Group if !are_enough(&self.groups) => Err(Error::input(format!(
                "intervals delete whole groups, and {} that count as {:.1} equal ones are too few to keep their \
                 coverage. Use {FEWEST_EQUAL_GROUPS} or more of about one size, or add ⟦time_series true⟧ if a group's \
                 rows follow each other in time",
                self.groups.len(),
                effective_count(&self.groups)
            ))),
            _ if method != IntervalMethod::Percentile && self.samples < FEWEST_SAMPLES => {
                Err(Error::input(format!(
                    "intervals need {FEWEST_SAMPLES} or more samples, and there are {}",
                    self.samples
                )))
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use repsim_core::RowOrder;

    use super::*;

    fn resampler(labels: impl Iterator<Item = usize>, order: RowOrder) -> Resampler {
        let groups = Vec::from_iter(labels);
        let samples = groups.len();
        Resampler::new(&Dependence::new(
            samples,
            &Design {
                groups: Some(groups),
                order,
                test: None,
            },
            &5.into(),
        ))
    }

    #[test]
    fn the_jackknife_deletes_each_group_once_and_whole() {
        for count in [7, 33] {
            let resampler = resampler((0..99).map(|row| row % count), RowOrder::Undeclared);
            let deletions = resampler.deletions();
            let weights = resampler.weights(IntervalMethod::Jackknife, 1, 0..deletions);
            assert_eq!(deletions, count.min(20));
            for row in 0..99 {
                assert_eq!(
                    weights.chunks(99).filter(|weights| weights[row] == 0.0).count(),
                    1
                );
                assert!(
                    weights
                        .chunks(99)
                        .all(|weights| weights[row] == weights[row % count])
                );
            }
        }
    }

    #[test]
    fn the_bootstrap_draws_as_many_groups_as_there_are() {
        let resampler = resampler((0..20).map(|row| row % 7), RowOrder::Undeclared);
        for weights in resampler.weights(IntervalMethod::Percentile, 1, 0..10).chunks(20) {
            assert_eq!(weights[..7].iter().sum::<f32>(), 7.0);
            assert_eq!(weights[..13], weights[7..]);
        }
    }

    #[test]
    fn a_series_of_few_runs_is_cut_into_blocks() {
        assert_eq!(
            resampler((0..120).map(|row| row / 60), RowOrder::TimeSeries).unit,
            ResampledUnit::Block
        );
        assert_eq!(
            resampler((0..120).map(|row| row / 20), RowOrder::TimeSeries).unit,
            ResampledUnit::Group
        );
    }
}
