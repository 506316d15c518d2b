//! The kinds of matrix.

use std::fmt;
use std::str::FromStr;

use repsim_core::backend::GaussianForm;
use repsim_core::{Error, Result, did_you_mean};

/// What a matrix holds for a row x of X and a row w of W, where s = ‖x − w‖². It parses from, and
/// prints as, its command-line name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// x·w.
    Gram,
    /// s.
    SqEuclidean,
    /// √s.
    Euclidean,
    /// One minus the cosine of x and w.
    Cosine,
    /// One minus the Pearson correlation of x and w.
    Correlation,
    /// exp(−s / 2σ²), where σ is the bandwidth.
    Gaussian,
    /// 2(1 − exp(−s / 2σ²)).
    GaussianDistanceSquared,
    /// √(2(1 − exp(−s / 2σ²))).
    GaussianDistance,
    /// exp(u·u) + exp(v·v) − 2·exp(u·v), with u = Ωᵀx and v = Ωᵀw for a given projection matrix Ω.
    ExponentialDistanceSquared,
}

const NAMES: [(Kind, &str); 9] = [
    (Kind::Gram, "gram"),
    (Kind::SqEuclidean, "sqeuclidean"),
    (Kind::Euclidean, "euclidean"),
    (Kind::Cosine, "cosine"),
    (Kind::Correlation, "correlation"),
    (Kind::Gaussian, "gaussian"),
    (Kind::GaussianDistanceSquared, "gaussian-distance-squared"),
    (Kind::GaussianDistance, "gaussian-distance"),
    (Kind::ExponentialDistanceSquared, "exponential-distance-squared"),
];

impl Kind {
    /// Every kind.
    pub fn all() -> impl Iterator<Item = Self> {
        NAMES.into_iter().map(|(kind, _)| kind)
    }

    pub(super) fn gaussian_form(self) -> Option<GaussianForm> {
        match self {
            Self::Gaussian => Some(GaussianForm::Kernel),
            Self::GaussianDistanceSquared => Some(GaussianForm::DistanceSquared),
            Self::GaussianDistance => Some(GaussianForm::Distance),
            _ => None,
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entry = NAMES.iter().find(|(kind, _)| kind == self);
        f.pad(entry.map_or("", |(_, name)| name))
    }
}

impl FromStr for Kind {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if let Some(&(kind, _)) = NAMES.iter().find(|(_, name)| *name == text) {
            return Ok(kind);
        }
        let names = NAMES.map(|(_, name)| name);
        let hint = did_you_mean(text, names);
        Err(Error::input(format!(
            "unknown kind '{text}'{hint}: use {}",
            names.join(", ")
        )))
    }
}
