//! Each measure's method of resampling, and intervals from the scores of its resamples.

use std::ops::Range;

use ndarray::Array2;
use rayon::prelude::*;
use repsim_core::{Measure, Resampling, Result};

use super::Interval;
use super::student::Student;
use super::weights::{JACKKNIFE_PARTS, Resampler};
use crate::plan::Plan;
use crate::request::{Bootstrap, IntervalMethod, Request};
use crate::routes::{Partial, Resamples, Scorer, Values};

/// The numbers that an interval is stored as.
pub const PARTS: [&str; 5] = ["mean", "ci_low", "ci_high", "std", "n_bootstraps"];

/// A result folder keeps at most so many resamples. They give a standard error to within about 4%.
const MOST_KEPT: usize = 250;

/// The largest share of resamples that may lack a score. Beyond it, the score rests on a few samples. The resamples that
/// hold those samples hardly differ, and so understate its error.
pub const MOST_UNSCORED_PERCENT: usize = 1;

/// Whether so many resamples with a score, out of `all`, can give that score's error.
pub fn are_enough_scored(scored: usize, all: usize) -> bool {
    100 * (all - scored) <= MOST_UNSCORED_PERCENT * all
}

/// The method that a measure gets, if intervals were asked for.
///
/// Dependent rows take the jackknife. A bootstrap of groups counts the pairs within a group w² times, which is twice as
/// often on average as any other pair, and those pairs are alike in every layer.
pub fn method(plan: &Plan, measure: Measure) -> Option<IntervalMethod> {
    let asked = plan.request.bootstrap?.method;
    Some(
        match Request::computed(measure, plan.shape.samples).about().intervals? {
            _ if asked != IntervalMethod::Auto => asked,
            Resampling::DistinctPairs if plan.dependence().is_independent() => IntervalMethod::DistinctPairs,
            _ => IntervalMethod::Jackknife,
        },
    )
}

/// The number of resamples that a measure gets.
pub fn count(plan: &Plan, measure: Measure) -> usize {
    match method(plan, measure) {
        Some(IntervalMethod::Jackknife) => Resampler::new(&plan.dependence()).deletions(),
        _ => plan.request.bootstrap.map_or(0, |bootstrap| bootstrap.resamples),
    }
}

/// The number of those whose scores are kept, for tests over stimuli. Repeated rows distort the plain bootstrap's.
pub fn kept(plan: &Plan, measure: Measure) -> usize {
    match method(plan, measure) {
        Some(IntervalMethod::Percentile) => 0,
        _ => count(plan, measure).min(MOST_KEPT),
    }
}

/// One unit, for the measure at `place` in its group.
pub fn unit(
    plan: &Plan,
    scorer: &mut dyn Scorer,
    (place, measure): (usize, Measure),
    batch: Range<usize>,
) -> Result<Partial> {
    let Some((method, seed)) = method(plan, measure).zip(plan.request.seed()) else {
        return Ok(Partial::default());
    };
    let first = batch.start;
    let weights = Resampler::new(&plan.dependence()).weights(method, seed, batch);
    let resamples = Resamples {
        name: format!("{measure}-resamples-{first}"),
        weights,
        method,
    };
    Ok(Partial::piece(
        Values::Resamples { measure: place },
        first,
        scorer.resampled(measure, &resamples)?,
    ))
}

/// One measure's scores in every resample.
pub struct Resampled<'a> {
    summariser: Summariser,
    /// Each has a score for each slot.
    resamples: Vec<&'a [f64]>,
}

impl<'a> Resampled<'a> {
    /// For the measure at `place` in its group, if intervals were asked for.
    pub fn of(plan: &Plan, all: &'a Partial, (place, measure): (usize, Measure)) -> Option<Self> {
        let range = Request::computed(measure, plan.shape.samples).about().range;
        let summariser = Summariser::new(plan.request.bootstrap?, method(plan, measure)?, range);
        let pieces = all.pieces(Values::Resamples { measure: place });
        Some(Self {
            summariser,
            resamples: pieces
                .flat_map(|piece| piece.chunks_exact(plan.slots(measure).count()))
                .collect(),
        })
    }

    /// The [`PARTS`] of each slot's interval, given its score.
    pub fn outcomes(&self, scores: &[f64]) -> Vec<[f64; 5]> {
        let outcome = |(slot, &score): (usize, &f64)| {
            let interval = self
                .summariser
                .interval(score, self.resamples.iter().map(|resample| resample[slot]));
            [
                interval.mean,
                interval.low,
                interval.high,
                interval.std,
                interval.resamples as f64,
            ]
        };
        scores.par_iter().enumerate().map(outcome).collect()
    }

    /// Whether enough of a slot's resamples have a score for an interval.
    fn has_interval(&self, slot: usize) -> bool {
        let scored = self
            .resamples
            .iter()
            .filter(|resample| !resample[slot].is_nan())
            .count();
        self.summariser.accepts(scored, self.resamples.len())
    }

    /// Whether some slot has a score, but no interval.
    pub fn lacks_an_interval(&self, scores: &[f64]) -> bool {
        (0..scores.len())
            .into_par_iter()
            .any(|slot| !scores[slot].is_nan() && !self.has_interval(slot))
    }

    /// The scores of the [`kept`] resamples, if there are any. Each row has those of one column after another.
    pub fn kept(&self, plan: &Plan, measure: Measure) -> Option<Array2<f64>> {
        let count = kept(plan, measure);
        let slots = plan.slots(measure);
        let (rows, columns) = plan.shape.result();
        let first_column = plan.shape.column_layer(0);
        let score = |(row, place): (usize, usize)| {
            let slot = slots.slot(row, first_column + place / count);
            self.resamples
                .get(place % count)
                .map_or(f64::NAN, |resample| resample[slot])
        };
        (count > 0).then(|| Array2::from_shape_fn((rows, columns * count), score))
    }

    /// The ends of the interval of a mean over some slots. They are NaN if one of the slots has no interval.
    pub fn of_mean(&self, scores: &[f64], slots: &[usize]) -> [f64; 2] {
        let mean = |values: &[f64]| slots.iter().map(|&slot| values[slot]).sum::<f64>() / slots.len() as f64;
        let means = Vec::from_iter(
            self.resamples
                .iter()
                .map(|resample| mean(resample))
                .filter(|mean| !mean.is_nan()),
        );
        let are_all_scored = means.len() == self.resamples.len();
        if !are_all_scored && !slots.iter().all(|&slot| self.has_interval(slot)) {
            return [f64::NAN; 2];
        }
        let interval = self.summariser.interval(mean(scores), means.into_iter());
        [interval.low, interval.high]
    }
}

/// Turns the scores of a pair's resamples into its interval.
pub struct Summariser {
    bootstrap: Bootstrap,
    method: IntervalMethod,
    range: [f64; 2],
    /// Student's t for each number of groups.
    t: Vec<f64>,
}

impl Summariser {
    /// For intervals by `method`, which is not `Auto`, of scores within `range`.
    pub fn new(bootstrap: Bootstrap, method: IntervalMethod, range: [f64; 2]) -> Self {
        let quantile =
            |groups: usize| Student::new(groups.saturating_sub(1)).quantile(0.5 + bootstrap.level / 2.0);
        let groups = if method == IntervalMethod::Jackknife {
            JACKKNIFE_PARTS
        } else {
            0
        };
        Self {
            bootstrap,
            method,
            range,
            t: (0..=groups).map(quantile).collect(),
        }
    }

    /// Whether so many resamples with a score, out of `all`, give an interval. The plain bootstrap promises no coverage, and
    /// so takes any share.
    fn accepts(&self, scored: usize, all: usize) -> bool {
        self.method == IntervalMethod::Percentile || are_enough_scored(scored, all)
    }

    /// Resamples without a score are left out. With too few left, the interval is NaN.
    pub fn interval(&self, score: f64, replicates: impl ExactSizeIterator<Item = f64>) -> Interval {
        let all = replicates.len();
        let mut values: Vec<f64> = replicates
            .filter(|value| !value.is_nan() && !score.is_nan())
            .collect();
        values.sort_by(f64::total_cmp);
        let count = values.len() as f64;
        let Bootstrap { level, seed, .. } = self.bootstrap;
        let mean = values.iter().sum::<f64>() / count;
        let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
        let (low, high, std) = if values.len() < 2 || !self.accepts(values.len(), all) {
            (f64::NAN, f64::NAN, f64::NAN)
        } else if self.method == IntervalMethod::Jackknife {
            let std = (squares * (count - 1.0) / count).sqrt();
            let reach = self.t[values.len()] * std;
            (
                (score - reach).max(self.range[0]),
                (score + reach).min(self.range[1]),
                std,
            )
        } else {
            let quantile = |share: f64| {
                let place = share * (count - 1.0);
                let below = values[place as usize];
                let above = values[place.ceil() as usize];
                below + place.fract() * (above - below)
            };
            (
                quantile(0.5 - level / 2.0),
                quantile(0.5 + level / 2.0),
                (squares / (count - 1.0)).sqrt(),
            )
        };
        Interval {
            mean,
            low,
            high,
            std,
            resamples: values.len(),
            level,
            method: self.method,
            seed,
        }
    }
}
