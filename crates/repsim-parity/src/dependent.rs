//! Samples that depend on each other, and simulations of the statistics that must allow for that.

use ndarray::Array2;
use repsim_core::{Design, Error, Layer, Measure, Precision, Result, RowOrder};
use repsim_engine::results::Scored;
use repsim_engine::{Bootstrap, Device, Hardware, Permutations, Request, Score};

use crate::synthetic::{mixed, noise};

/// The widths of the two layers of a trial.
const WIDTHS: [usize; 2] = [20, 12];

/// A way in which samples depend on each other.
#[derive(Clone, Debug)]
pub struct Sampling {
    /// What it stands for.
    pub name: &'static str,
    /// Each sample's group.
    pub groups: Vec<usize>,
    /// The share of each value's variance that its group has in common.
    pub shared: f64,
    /// The correlation of the rest with that of the row before it in its group.
    pub persistence: f64,
    /// What a run is told of it.
    pub design: Design,
}

/// Each sample's group, for consecutive groups of these sizes.
pub fn consecutive_groups(sizes: impl IntoIterator<Item = usize>) -> Vec<usize> {
    sizes
        .into_iter()
        .enumerate()
        .flat_map(|(group, size)| std::iter::repeat_n(group, size))
        .collect()
}

impl Sampling {
    /// Groups that are declared as such.
    pub fn grouped(name: &'static str, groups: Vec<usize>, shared: f64, persistence: f64) -> Self {
        let design = Design {
            groups: Some(groups.clone()),
            ..Design::default()
        };
        Self {
            name,
            groups,
            shared,
            persistence,
            design,
        }
    }

    /// One time series.
    pub fn series(name: &'static str, samples: usize, persistence: f64) -> Self {
        let design = Design {
            order: RowOrder::TimeSeries,
            ..Design::default()
        };
        Self {
            name,
            groups: vec![0; samples],
            shared: 0.0,
            persistence,
            design,
        }
    }

    /// Several time series, each with an offset of its own.
    pub fn runs(name: &'static str, sizes: &[usize], shared: f64, persistence: f64) -> Self {
        let mut runs = Self::grouped(
            name,
            consecutive_groups(sizes.iter().copied()),
            shared,
            persistence,
        );
        runs.design.order = RowOrder::TimeSeries;
        runs
    }

    /// One of each kind.
    pub fn all() -> Vec<Self> {
        let lengths = (0..30).map(|text| 2 + text % 6);
        vec![
            Self::grouped("repeats", (0..120).map(|row| row % 40).collect(), 0.7, 0.0),
            Self::grouped("tokens", consecutive_groups(lengths), 0.4, 0.5),
            Self::series("series", 160, 0.6),
            Self::runs("runs", &[14, 26, 18, 22, 16, 24, 21, 19], 0.2, 0.6),
        ]
    }

    /// The same samples, declared independent.
    pub fn ignored(self) -> Self {
        Self {
            design: Design {
                order: RowOrder::Independent,
                ..Design::default()
            },
            ..self
        }
    }

    /// Standard normal values that depend on each other along the samples.
    pub fn noise(&self, seed: u64, features: usize) -> Array2<f64> {
        let samples = self.groups.len();
        let offsets = noise(!seed, samples, features);
        let mut values = noise(seed, samples, features);
        for row in (1..samples).filter(|&row| self.groups[row] == self.groups[row - 1]) {
            let before = values.row(row - 1).to_owned();
            values.row_mut(row).zip_mut_with(&before, |value, before| {
                *value = self.persistence * before + (1.0 - self.persistence.powi(2)).sqrt() * *value;
            });
        }
        values * (1.0 - self.shared).sqrt()
            + offsets.select(ndarray::Axis(0), &self.groups) * self.shared.sqrt()
    }

    /// Layers of the given widths that mix the same causes, with noise of their own.
    pub fn related(&self, seed: u64, widths: &[usize]) -> Vec<Array2<f64>> {
        mixed(seed, widths, |seed, features| self.noise(seed, features))
    }

    /// Each measure's score of one pair of layers.
    fn trial(&self, layers: Vec<Array2<f64>>, request: Request) -> Result<Vec<Score>> {
        let layers = Vec::from_iter(layers.into_iter().map(Layer::new));
        let hardware = Hardware {
            device: Device::Cpu,
            threads: Some(1),
            memory: Some(1 << 30),
            gpu_memory: None,
        };
        let scores = crate::score_under(&self.design, &layers, 1, request, &hardware, None)?;
        let only = |scored: &Scored| {
            scored
                .get(0, 0)
                .ok_or_else(|| Error::failure("a pair has no score"))
        };
        scores.iter().map(only).collect()
    }

    /// For each measure, the share of trials in which 19 shuffles give p = 0.05.
    fn findings(
        &self,
        measures: &[Measure],
        trials: u64,
        layers: impl Fn(u64) -> Vec<Array2<f64>>,
    ) -> Result<Vec<f64>> {
        let mut counts = vec![0.0; measures.len()];
        for seed in 0..trials {
            let permutations = Some(Permutations::new(19).seed(seed));
            let request = Request {
                permutations,
                ..Request::new(measures, Precision::F32)
            };
            for (count, score) in counts.iter_mut().zip(self.trial(layers(seed), request)?) {
                *count += f64::from(score.chance.is_some_and(|chance| chance.p_value <= 0.05));
            }
        }
        Ok(counts.into_iter().map(|count| count / trials as f64).collect())
    }

    /// For each measure, the share of trials in which unrelated layers are found related.
    pub fn false_findings(&self, measures: &[Measure], trials: u64) -> Result<Vec<f64>> {
        let unrelated = |seed: u64| {
            let layer = |(side, width)| self.related(2 * seed + side, &[width]);
            (0..).zip(WIDTHS).flat_map(layer).collect()
        };
        self.findings(measures, trials, unrelated)
    }

    /// The same for wide layers without common causes, whose scores hardly vary from trial to trial.
    pub fn false_findings_of_wide_layers(&self, measures: &[Measure], trials: u64) -> Result<Vec<f64>> {
        self.findings(measures, trials, |seed| {
            vec![self.noise(2 * seed, 300), self.noise(2 * seed + 1, 200)]
        })
    }

    /// The same for related layers.
    pub fn power(&self, measures: &[Measure], trials: u64) -> Result<Vec<f64>> {
        self.findings(measures, trials, |seed| self.related(seed, &WIDTHS))
    }

    /// For each measure, the share of trials whose interval holds the mean score of twice as many other trials.
    pub fn coverage(&self, measures: &[Measure], bootstrap: Bootstrap, trials: u64) -> Result<Vec<f64>> {
        let plain = Request::new(measures, Precision::F32);
        let mut expected = vec![0.0; measures.len()];
        for seed in trials..3 * trials {
            for (mean, score) in expected
                .iter_mut()
                .zip(self.trial(self.related(seed, &WIDTHS), plain.clone())?)
            {
                *mean += score.value / (2 * trials) as f64;
            }
        }
        let mut counts = vec![0.0; measures.len()];
        for seed in 0..trials {
            let request = Request {
                bootstrap: Some(bootstrap.seed(seed)),
                ..plain.clone()
            };
            let scores = self.trial(self.related(seed, &WIDTHS), request)?;
            for ((count, score), expected) in counts.iter_mut().zip(scores).zip(&expected) {
                *count += f64::from(
                    score
                        .interval
                        .is_some_and(|found| (found.low..=found.high).contains(expected)),
                );
            }
        }
        Ok(counts.into_iter().map(|count| count / trials as f64).collect())
    }
}
