//! The options that say how sure a score is: intervals, and the test against chance.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::str::FromStr;

use repsim_core::{Error, Result};
use serde::{Deserialize, Serialize};

const MOST_RESAMPLES: usize = 1 << 30;

/// A random seed of 53 bits, which any reader of JSON keeps exactly.
fn fresh_seed() -> u64 {
    // A new `RandomState` has random keys, so its hash of any value is 64 random bits.
    let random_bits = RandomState::new().hash_one(0);
    random_bits >> (u64::BITS - f64::MANTISSA_DIGITS)
}

/// Where a seed came from. If it was drawn at random, a resumed run takes its folder's seed instead.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum SeedOrigin {
    #[default]
    Chosen,
    Drawn,
}

impl SeedOrigin {
    pub fn is_drawn(self) -> bool {
        matches!(self, Self::Drawn)
    }
}

/// All origins are equal, so that a comparison of two requests ignores them. The same seed gives the same numbers,
/// whether it was chosen or drawn.
impl PartialEq for SeedOrigin {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// How to test each score against chance, by shuffling the samples of the second layer.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Permutations {
    pub(crate) count: usize,
    pub(crate) seed: u64,
    #[serde(skip)]
    pub(crate) seed_origin: SeedOrigin,
}

impl Permutations {
    /// `count` shuffles, with a fresh seed.
    pub fn new(count: usize) -> Self {
        Self {
            count,
            seed: fresh_seed(),
            seed_origin: SeedOrigin::Drawn,
        }
    }

    /// Sets the seed. Each shuffle depends only on the seed and on its own index.
    pub fn seed(self, seed: u64) -> Self {
        Self {
            seed,
            seed_origin: SeedOrigin::Chosen,
            ..self
        }
    }

    pub(crate) fn check(&self) -> Result<()> {
        if (1..=1_000_000).contains(&self.count) {
            return Ok(());
        }
        Err(Error::input(format!(
            "cannot test with {} permutations; give 1 to a million, such as 999",
            self.count
        )))
    }
}

/// How to find an interval for each score.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bootstrap {
    pub(crate) resamples: usize,
    pub(crate) level: f64,
    pub(crate) seed: u64,
    #[serde(skip)]
    pub(crate) seed_origin: SeedOrigin,
    pub(crate) method: IntervalMethod,
}

impl Bootstrap {
    /// 95% intervals from `resamples` resamples, by each measure's own method, with a fresh seed.
    pub fn new(resamples: usize) -> Self {
        Self {
            resamples,
            level: 0.95,
            seed: fresh_seed(),
            seed_origin: SeedOrigin::Drawn,
            method: IntervalMethod::Auto,
        }
    }

    /// 95% intervals by a [jackknife](IntervalMethod::Jackknife) for every measure, which is the quickest method.
    pub fn jackknife() -> Self {
        // The jackknife sets its own number of resamples, which is at most this.
        let most_deletions = 20;
        Self::new(most_deletions).method(IntervalMethod::Jackknife)
    }

    /// Sets the confidence level, between 0 and 1.
    pub fn level(self, level: f64) -> Self {
        Self { level, ..self }
    }

    /// Sets the seed. Each resample depends only on the seed and on its own index.
    pub fn seed(self, seed: u64) -> Self {
        Self {
            seed,
            seed_origin: SeedOrigin::Chosen,
            ..self
        }
    }

    /// Sets the method: any but [`IntervalMethod::DistinctPairs`], which only some measures have.
    pub fn method(self, method: IntervalMethod) -> Self {
        Self { method, ..self }
    }

    pub(crate) fn check(&self) -> Result<()> {
        if !(self.level > 0.0 && self.level < 1.0) {
            let level = self.level;
            return Err(Error::input(format!(
                "the confidence level (⟦ci⟧) is {level}; give a fraction between 0 and 1, such as 0.95"
            )));
        }
        if !(2..=MOST_RESAMPLES).contains(&self.resamples) {
            return Err(Error::input(format!(
                "cannot bootstrap with {} resamples; 1000 is usual",
                self.resamples
            )));
        }
        match self.method {
            IntervalMethod::Auto | IntervalMethod::Jackknife | IntervalMethod::Percentile => Ok(()),
            other => Err(Error::input(format!(
                "the interval method '{other}' cannot be chosen: use auto, jackknife or percentile"
            ))),
        }
    }
}

/// A way to find an interval.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum IntervalMethod {
    /// `DistinctPairs` or `Jackknife`, whichever keeps its coverage for the measure.
    Auto,
    /// Percentiles of a bootstrap that leaves out the pairs made of one original row.
    DistinctPairs,
    /// A jackknife over 20 random groups, with Student's t, centred on the score.
    Jackknife,
    /// Percentiles of the plain row bootstrap. Repeated rows inflate it.
    Percentile,
}

impl fmt::Display for IntervalMethod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Auto => "auto",
            Self::DistinctPairs => "distinct-pairs",
            Self::Jackknife => "jackknife",
            Self::Percentile => "percentile",
        })
    }
}

impl FromStr for IntervalMethod {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        [Self::Auto, Self::Jackknife, Self::Percentile]
            .into_iter()
            .find(|method| method.to_string() == name)
            .ok_or_else(|| {
                Error::input(format!(
                    "unknown interval method '{name}': use auto, jackknife or percentile"
                ))
            })
    }
}
