//! The kinds of matrix, and the options that each takes.

use std::fmt;
use std::str::FromStr;

use ndarray::Array2;
use repsim_core::backend::GaussianForm;
use repsim_core::{Error, Result};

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
    /// exp(−s / 2σ²).
    Gaussian,
    /// 2(1 − exp(−s / 2σ²)).
    GaussianDistanceSquared,
    /// The square root of that.
    GaussianDistance,
    /// exp(u·u) + exp(v·v) − 2·exp(u·v), with u = Ωᵀx and v = Ωᵀw.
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
        f.pad(
            NAMES
                .iter()
                .find(|(kind, _)| kind == self)
                .map_or("", |(_, name)| name),
        )
    }
}

impl FromStr for Kind {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let unknown = || {
            Error::input(format!(
                "unknown kind '{text}': use {}",
                NAMES.map(|(_, name)| name).join(", ")
            ))
        };
        NAMES
            .iter()
            .find(|(_, name)| *name == text)
            .map(|&(kind, _)| kind)
            .ok_or_else(unknown)
    }
}

#[derive(Clone, Debug)]
pub(super) enum Bandwidth {
    Sigma(f64),
    PerRow(Vec<f64>),
    Median,
}

/// A kind of matrix with its options. An option that the kind does not take is an error when it is used.
#[derive(Clone, Debug)]
pub struct Matrix {
    pub(super) kind: Kind,
    pub(super) bandwidth: Option<Bandwidth>,
    pub(super) relevances: Option<Vec<f64>>,
    pub(super) omega: Option<Array2<f64>>,
    /// The files that options came from.
    origins: Vec<(&'static str, String)>,
}

impl From<Kind> for Matrix {
    fn from(kind: Kind) -> Self {
        Self::new(kind)
    }
}

impl Matrix {
    /// A kind without options. A Gaussian kind then takes the median distance as its σ.
    pub fn new(kind: Kind) -> Self {
        Self {
            kind,
            bandwidth: None,
            relevances: None,
            omega: None,
            origins: Vec::new(),
        }
    }

    /// Sets a Gaussian's σ.
    pub fn sigma(self, sigma: f64) -> Self {
        Self {
            bandwidth: Some(Bandwidth::Sigma(sigma)),
            ..self
        }
    }

    /// Sets one σ for each row of W.
    pub fn sigmas(self, sigmas: impl Into<Vec<f64>>) -> Self {
        Self {
            bandwidth: Some(Bandwidth::PerRow(sigmas.into())),
            ..self
        }
    }

    /// Takes σ² to be the median of s: over all entries, or over the pairs i < j if there is no W.
    pub fn median_sigma(self) -> Self {
        Self {
            bandwidth: Some(Bandwidth::Median),
            ..self
        }
    }

    /// Sets a Gaussian's weight λ ≥ 0 for each feature, used as given: s = Σ λⱼ(xⱼ − wⱼ)².
    pub fn relevances(self, relevances: impl Into<Vec<f64>>) -> Self {
        Self {
            relevances: Some(relevances.into()),
            ..self
        }
    }

    /// Sets the exponential distance's Ω, which has one row for each feature.
    pub fn omega(self, omega: Array2<f64>) -> Self {
        Self {
            omega: Some(omega),
            ..self
        }
    }

    /// Makes errors about `option` name the file that it came from.
    #[doc(hidden)]
    pub fn named(mut self, option: &'static str, file: &std::path::Path) -> Self {
        self.origins
            .push((option, format!("{option} {}", file.display())));
        self
    }

    fn name(&self, option: &'static str) -> &str {
        self.origins
            .iter()
            .find(|(named, _)| *named == option)
            .map_or(option, |(_, name)| name)
    }

    /// Checks the options against a W of `rows` × `features`.
    pub(super) fn check(&self, rows: usize, features: usize, condensed: bool) -> Result<()> {
        let kind = self.kind;
        let gaussian = self.kind.gaussian_form().is_some();
        let exponential = kind == Kind::ExponentialDistanceSquared;
        let options = [
            (
                "⟦sigmas⟧",
                matches!(self.bandwidth, Some(Bandwidth::PerRow(_))),
                gaussian,
            ),
            ("⟦sigma⟧", self.bandwidth.is_some(), gaussian),
            ("⟦relevances⟧", self.relevances.is_some(), gaussian),
            ("⟦omega⟧", self.omega.is_some(), exponential),
            (
                "⟦condensed⟧",
                condensed,
                !gaussian && !exponential && kind != Kind::Gram,
            ),
        ];
        if let Some((option, ..)) = options.iter().find(|(_, given, taken)| *given && !taken) {
            return Err(Error::input(format!("{kind} does not take {option}")));
        }
        let list =
            |name: &str, values: &[f64], (len, of): (usize, &str), (sound, rule): (fn(f64) -> bool, &str)| {
                if values.len() != len {
                    return Err(Error::input(format!(
                        "{name} has {} values, but there are {len} {of}",
                        values.len()
                    )));
                }
                match values
                    .iter()
                    .position(|&value| !(value.is_finite() && sound(value)))
                {
                    Some(at) if len > 1 => Err(Error::input(format!(
                        "{name} has {} at index {at}; it must be {rule}",
                        values[at]
                    ))),
                    Some(at) => Err(Error::input(format!(
                        "{name} is {}; it must be {rule}",
                        values[at]
                    ))),
                    None => Ok(()),
                }
            };
        let positive = ((|value| value > 0.0) as fn(f64) -> bool, "positive and finite");
        match &self.bandwidth {
            Some(Bandwidth::Sigma(sigma)) => list("⟦sigma⟧", &[*sigma], (1, ""), positive)?,
            Some(Bandwidth::PerRow(sigmas)) => {
                list(self.name("⟦sigmas⟧"), sigmas, (rows, "rows in W"), positive)?
            }
            _ => {}
        }
        if let Some(relevances) = &self.relevances {
            list(
                self.name("⟦relevances⟧"),
                relevances,
                (features, "features"),
                (|value| value >= 0.0, "finite and not negative"),
            )?;
        }
        match &self.omega {
            None if exponential => Err(Error::input(format!("{kind} needs ⟦omega⟧"))),
            Some(omega) if omega.nrows() != features || omega.is_empty() => Err(Error::input(format!(
                "{} has shape {:?}; it needs {features} rows, one for each feature, and a column or more",
                self.name("⟦omega⟧"),
                omega.shape()
            ))),
            Some(omega) if omega.iter().any(|value| !value.is_finite()) => Err(Error::input(format!(
                "{} has non-finite values",
                self.name("⟦omega⟧")
            ))),
            _ => Ok(()),
        }
    }
}
