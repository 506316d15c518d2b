//! The options that a kind of matrix takes, and their checks. A matrix has an entry for each row x of an input X and
//! each row w of an input W, which is X itself if no W is given.

use ndarray::Array2;
use repsim_core::{Error, Result};

use super::kind::Kind;

/// How a Gaussian gets its σ.
#[derive(Clone, Debug)]
pub(super) enum Bandwidth {
    Sigma(f64),
    /// One σ for each row of W.
    PerRow(Vec<f64>),
    Median,
}

/// Says which matrix to compute: a kind with its options. It holds neither the inputs nor the result. An option that
/// the kind does not take is an error when it is used.
#[derive(Clone, Debug)]
pub struct Matrix {
    pub(super) kind: Kind,
    pub(super) bandwidth: Option<Bandwidth>,
    /// A Gaussian's weight for each feature.
    pub(super) relevances: Option<Vec<f64>>,
    /// The exponential distance's projection matrix Ω.
    pub(super) omega: Option<Array2<f64>>,
    /// For each option that came from a file: its name, and that name followed by the file's path, for errors.
    names_with_files: Vec<(&'static str, String)>,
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
            names_with_files: Vec::new(),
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

    /// Takes σ² to be the median of ‖x − w‖²: over all entries, or over the pairs i < j if there is no W.
    pub fn median_sigma(self) -> Self {
        Self {
            bandwidth: Some(Bandwidth::Median),
            ..self
        }
    }

    /// Sets a Gaussian's weight λ ≥ 0 for each feature, used as given: the squared distance becomes Σ λⱼ(xⱼ − wⱼ)².
    pub fn relevances(self, relevances: impl Into<Vec<f64>>) -> Self {
        Self {
            relevances: Some(relevances.into()),
            ..self
        }
    }

    /// Sets the exponential distance's projection matrix Ω, which has one row for each feature.
    pub fn omega(self, omega: Array2<f64>) -> Self {
        Self {
            omega: Some(omega),
            ..self
        }
    }

    /// Makes errors about `option` name the file that it came from.
    #[doc(hidden)]
    pub fn named(mut self, option: &'static str, file: &std::path::Path) -> Self {
        self.names_with_files
            .push((option, format!("{option} {}", file.display())));
        self
    }

    /// What an error calls an option.
    fn name_in_errors(&self, option: &'static str) -> &str {
        self.names_with_files
            .iter()
            .find(|(named, _)| *named == option)
            .map_or(option, |(_, name)| name)
    }

    /// Checks the options against a W of `rows` × `features`.
    pub(super) fn check(&self, rows: usize, features: usize, condensed: bool) -> Result<()> {
        if let Some(option) = self.option_not_taken(condensed) {
            return Err(Error::input(format!("{} does not take {option}", self.kind)));
        }
        match &self.bandwidth {
            Some(Bandwidth::Sigma(sigma)) => check_values("⟦sigma⟧", &[*sigma], Allowed::Positive)?,
            Some(Bandwidth::PerRow(sigmas)) => {
                let name = self.name_in_errors("⟦sigmas⟧");
                check_length(name, sigmas, rows, "rows in W")?;
                check_values(name, sigmas, Allowed::Positive)?;
            }
            Some(Bandwidth::Median) | None => {}
        }
        if let Some(relevances) = &self.relevances {
            let name = self.name_in_errors("⟦relevances⟧");
            check_length(name, relevances, features, "features")?;
            check_values(name, relevances, Allowed::NotNegative)?;
        }
        self.check_omega(features)
    }

    /// The first option that is given although the kind does not take it.
    fn option_not_taken(&self, condensed: bool) -> Option<&'static str> {
        let is_gaussian = self.kind.gaussian_form().is_some();
        let is_exponential = self.kind == Kind::ExponentialDistanceSquared;
        let is_plain_distance = !is_gaussian && !is_exponential && self.kind != Kind::Gram;
        if !is_gaussian && matches!(self.bandwidth, Some(Bandwidth::PerRow(_))) {
            Some("⟦sigmas⟧")
        } else if !is_gaussian && self.bandwidth.is_some() {
            Some("⟦sigma⟧")
        } else if !is_gaussian && self.relevances.is_some() {
            Some("⟦relevances⟧")
        } else if !is_exponential && self.omega.is_some() {
            Some("⟦omega⟧")
        } else if !is_plain_distance && condensed {
            Some("⟦condensed⟧")
        } else {
            None
        }
    }

    fn check_omega(&self, features: usize) -> Result<()> {
        let kind = self.kind;
        match &self.omega {
            None if kind == Kind::ExponentialDistanceSquared => {
                Err(Error::input(format!("{kind} needs ⟦omega⟧")))
            }
            Some(omega) if omega.nrows() != features || omega.is_empty() => Err(Error::input(format!(
                "{} has shape {:?}; it needs {features} rows, one for each feature, and a column or more",
                self.name_in_errors("⟦omega⟧"),
                omega.shape()
            ))),
            Some(omega) if omega.iter().any(|value| !value.is_finite()) => Err(Error::input(format!(
                "{} has non-finite values",
                self.name_in_errors("⟦omega⟧")
            ))),
            _ => Ok(()),
        }
    }
}

/// The finite numbers that an option may hold.
#[derive(Clone, Copy)]
enum Allowed {
    Positive,
    NotNegative,
}

fn check_values(name: &str, values: &[f64], allowed: Allowed) -> Result<()> {
    let is_allowed = |value: f64| match allowed {
        Allowed::Positive => value.is_finite() && value > 0.0,
        Allowed::NotNegative => value.is_finite() && value >= 0.0,
    };
    let Some(index) = values.iter().position(|&value| !is_allowed(value)) else {
        return Ok(());
    };
    let rule = match allowed {
        Allowed::Positive => "positive and finite",
        Allowed::NotNegative => "finite and not negative",
    };
    let value = values[index];
    Err(Error::input(if values.len() > 1 {
        format!("{name} has {value} at index {index}; it must be {rule}")
    } else {
        format!("{name} is {value}; it must be {rule}")
    }))
}

/// Fails unless there is a value for each of `count` things, such as "features".
fn check_length(name: &str, values: &[f64], count: usize, things: &str) -> Result<()> {
    if values.len() == count {
        return Ok(());
    }
    Err(Error::input(format!(
        "{name} has {} values, but there are {count} {things}",
        values.len()
    )))
}
