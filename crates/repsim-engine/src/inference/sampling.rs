//! How far the layers' mean scores would move with other subjects, other stimuli, or both.

use std::fmt;
use std::str::FromStr;
use std::sync::OnceLock;

use ndarray::{Array1, Array2, Array3, ArrayView1, ArrayView2, ArrayView3, Axis, s};
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::SeedableRng;
use rand_distr::{Distribution, StandardNormal};
use repsim_core::{Error, Measure, Result};
use serde::Serialize;

use super::resample;
use super::subjects::mean;
use super::weights::Resampler;
use crate::plan::Plan;
use crate::request::IntervalMethod;

/// The number of random directions that errors are drawn along.
pub const DIRECTIONS: usize = 4096;

/// On fewer stimuli, resamples are too alike for a standard error.
pub const FEWEST_STIMULI: usize = 10;

/// What a ranking's tests and intervals generalise to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Over {
    /// Other subjects who see the same stimuli.
    Subjects,
    /// Other stimuli, for the same subjects if there are any. It needs a run with intervals.
    Stimuli,
    /// Other subjects who see other stimuli. It needs a run with intervals.
    Both,
}

impl FromStr for Over {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "subjects" => Ok(Self::Subjects),
            "stimuli" => Ok(Self::Stimuli),
            "both" => Ok(Self::Both),
            _ => Err(Error::input(format!(
                "cannot test over '{name}': use subjects, stimuli or both"
            ))),
        }
    }
}

impl fmt::Display for Over {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// The resamples of the stimuli that a standard error comes from.
#[derive(Clone, Copy, Debug)]
pub struct StimulusResamples {
    pub count: usize,
    /// The rows, groups or blocks that they draw or delete.
    pub units: usize,
    pub is_jackknife: bool,
}

impl StimulusResamples {
    /// The first `count` of a measure's resamples.
    pub fn of(plan: &Plan, measure: Measure, count: usize) -> Self {
        let units = Resampler::new(&plan.dependence()).count();
        Self {
            count,
            units,
            is_jackknife: resample::method(plan, measure) == Some(IntervalMethod::Jackknife),
        }
    }

    /// The number of independent values that a variance over stimuli rests on.
    pub fn independent_values(&self) -> usize {
        self.units.min(self.count)
    }

    /// The deviations of some resampled scores from their mean, scaled so that their squares add up to the score's variance.
    /// A resample without a score is left out.
    fn deviations(&self, scores: ArrayView1<f64>) -> Array1<f64> {
        let centre = mean(scores.iter().copied());
        let count = scores.iter().filter(|score| !score.is_nan()).count() as f64;
        let weight = if self.is_jackknife {
            (count - 1.0) / count
        } else {
            bessel(self.units) / (count - 1.0)
        };
        let scale = weight.sqrt();
        scores.mapv(|score| {
            if score.is_nan() {
                0.0
            } else {
                scale * (score - centre)
            }
        })
    }
}

/// What makes the variance of so many values unbiased.
fn bessel(count: usize) -> f64 {
    count as f64 / (count - 1) as f64
}

/// The sources of error that one ranking allows for. It has at least one.
pub struct Sampling {
    /// The number of subjects, which is at least two.
    subjects: Option<usize>,
    stimuli: Option<StimulusResamples>,
    /// Unit vectors, as [dimensions](Self::dimensions) × [`DIRECTIONS`].
    directions: OnceLock<Array2<f32>>,
}

/// One layer's deviations from its mean. The squares of each part add up to a variance of that mean. A part is empty if the
/// tests are not over its source.
#[derive(Default)]
pub struct Deviations {
    /// One for each subject.
    subjects: Vec<f64>,
    /// One for each resample.
    stimuli: Vec<f64>,
    /// One for each subject in each resample.
    interaction: Vec<f64>,
}

/// The size of one estimate's error.
pub struct Spread {
    pub standard_error: f64,
    /// The length of the deviations that errors are drawn from. Over one source it is the standard error.
    pub length: f64,
}

impl Sampling {
    /// `None` if the subjects or the resamples are not there.
    pub fn new(over: Over, subjects: usize, resamples: Option<StimulusResamples>) -> Option<Self> {
        let subjects = Some(subjects).filter(|&count| count >= 2);
        let directions = OnceLock::new();
        Some(match over {
            Over::Subjects => Self {
                subjects: Some(subjects?),
                stimuli: None,
                directions,
            },
            Over::Stimuli => Self {
                subjects: None,
                stimuli: Some(resamples?),
                directions,
            },
            Over::Both => Self {
                subjects: Some(subjects?),
                stimuli: Some(resamples?),
                directions,
            },
        })
    }

    pub fn degrees_of_freedom(&self) -> usize {
        let counts = self
            .subjects
            .into_iter()
            .chain(self.stimuli.map(|stimuli| stimuli.independent_values()));
        counts.min().unwrap_or(2) - 1
    }

    /// One for each subject, and then one for each resample.
    pub fn dimensions(&self) -> usize {
        self.subjects.unwrap_or(0) + self.stimuli.map_or(0, |stimuli| stimuli.count)
    }

    /// `scores` has one layer's score for each subject, and `resampled` is subjects × resamples.
    fn deviations(&self, scores: ArrayView1<f64>, resampled: ArrayView2<f64>) -> Deviations {
        let count = scores.len() as f64;
        let subject_scale = (count * (count - 1.0)).sqrt().recip();
        let mut deviations = Deviations::default();
        if self.subjects.is_some() {
            let centre = scores.sum() / count;
            deviations.subjects = scores
                .iter()
                .map(|score| subject_scale * (score - centre))
                .collect();
        }
        if let Some(stimuli) = &self.stimuli {
            let by_subject = Vec::from_iter(resampled.outer_iter().map(|scores| stimuli.deviations(scores)));
            let shared = by_subject
                .iter()
                .fold(Array1::zeros(stimuli.count), |sum, subject| sum + subject)
                / count;
            deviations.stimuli = shared.to_vec();
            if self.subjects.is_some() {
                deviations.interaction = by_subject
                    .iter()
                    .flat_map(|subject| subject_scale * (subject - &shared))
                    .collect();
            }
        }
        deviations
    }

    /// The spread of the difference between two estimates.
    pub fn spread(&self, first: &Deviations, second: &Deviations) -> Spread {
        let of_subjects = squared_distance(&first.subjects, &second.subjects);
        let of_stimuli = squared_distance(&first.stimuli, &second.stimuli);
        let sum = of_subjects + of_stimuli;
        let variance = match self.subjects.zip(self.stimuli) {
            None => sum,
            // Both variances hold the interaction, so it is taken out once (Schütt et al. 2023).
            Some((subjects, stimuli)) => {
                let of_interaction = squared_distance(&first.interaction, &second.interaction);
                let subject_bessel = bessel(subjects);
                let stimulus_bessel = bessel(if stimuli.is_jackknife {
                    stimuli.count
                } else {
                    stimuli.units
                });
                let plain_bootstrap = of_subjects / subject_bessel
                    + of_stimuli / stimulus_bessel
                    + of_interaction / (subject_bessel * stimulus_bessel);
                // The lower limits come last, so that two sources never give a smaller error than one.
                (sum - of_interaction)
                    .min(plain_bootstrap)
                    .max(of_subjects)
                    .max(of_stimuli)
            }
        };
        Spread {
            standard_error: variance.sqrt(),
            length: sum.sqrt(),
        }
    }

    /// They are the same in every run, so a folder always gives the same p-values.
    fn directions(&self) -> &Array2<f32> {
        self.directions.get_or_init(|| {
            let mut random = ChaCha8Rng::seed_from_u64(0);
            let normal = |_| -> f32 { StandardNormal.sample(&mut random) };
            let normals = Array2::from_shape_fn((self.dimensions(), DIRECTIONS), normal);
            let lengths = normals.pow2().sum_axis(Axis(0)).sqrt();
            normals / lengths
        })
    }
}

/// Four sums side by side let the compiler use vector instructions.
fn squared_distance(first: &[f64], second: &[f64]) -> f64 {
    let mut sums = [0.0; 4];
    for (first, second) in first.chunks(4).zip(second.chunks(4)) {
        for ((sum, a), b) in sums.iter_mut().zip(first).zip(second) {
            *sum += (a - b) * (a - b);
        }
    }
    sums.iter().sum()
}

/// The mean scores of one model's layers, with their errors. Higher is closer.
pub struct Estimates<'a> {
    pub sampling: &'a Sampling,
    pub means: Vec<f64>,
    /// For each layer.
    pub deviations: Vec<Deviations>,
    draws: OnceLock<Array2<f32>>,
}

impl<'a> Estimates<'a> {
    /// `scores` are layers × subjects, and have no NaN. `resampled` are layers × subjects × resamples.
    pub fn new(sampling: &'a Sampling, scores: ArrayView2<f64>, resampled: ArrayView3<f64>) -> Self {
        let layers = scores.outer_iter().zip(resampled.outer_iter());
        Self {
            sampling,
            means: scores
                .outer_iter()
                .map(|scores| mean(scores.iter().copied()))
                .collect(),
            deviations: layers
                .map(|(scores, resampled)| sampling.deviations(scores, resampled))
                .collect(),
            draws: OnceLock::new(),
        }
    }

    /// A model of one layer, which scores 0 without error.
    pub fn zero(sampling: &'a Sampling) -> Self {
        let subjects = sampling.subjects.unwrap_or(1);
        let resamples = sampling.stimuli.map_or(0, |stimuli| stimuli.count);
        Self::new(
            sampling,
            Array2::zeros((1, subjects)).view(),
            Array3::zeros((1, subjects, resamples)).view(),
        )
    }

    /// A layer's deviations, projected on each random direction. Two layers' draws are correlated as their errors are.
    pub fn draws(&self, layer: usize) -> &[f32] {
        let draws = self.draws.get_or_init(|| {
            let mut deviations = Array2::zeros((self.means.len(), self.sampling.dimensions()));
            for (row, layer) in deviations.outer_iter_mut().zip(&self.deviations) {
                let values = layer.subjects.iter().chain(&layer.stimuli);
                row.into_iter()
                    .zip(values)
                    .for_each(|(entry, &value)| *entry = value as f32);
            }
            deviations
                .dot(self.sampling.directions())
                .as_standard_layout()
                .into_owned()
        });
        draws.slice(s![layer, ..]).to_slice().unwrap_or_default()
    }
}
