//! Student's t distribution.

use statrs::distribution::{ContinuousCDF, StudentsT};

/// Without degrees of freedom, all its figures are NaN.
pub struct Student(Option<StudentsT>);

impl Student {
    pub fn new(degrees_of_freedom: usize) -> Self {
        Self(StudentsT::new(0.0, 1.0, degrees_of_freedom as f64).ok())
    }

    /// The chance of reaching `t`.
    pub fn tail(&self, t: f64) -> f64 {
        self.0
            .map_or(f64::NAN, |student| student.sf(t.clamp(-1e30, 1e30)))
    }

    /// The t below which this share of the distribution lies.
    pub fn quantile(&self, share: f64) -> f64 {
        self.0.map_or(f64::NAN, |student| student.inverse_cdf(share))
    }

    /// The t that is reached with this chance.
    pub fn critical(&self, tail: f64) -> f64 {
        -self.quantile(tail)
    }
}
