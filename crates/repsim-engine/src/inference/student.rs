//! Student's t distribution.

use statrs::distribution::{ContinuousCDF, StudentsT};

/// A t statistic is clamped to this size, since a standard error of 0 makes it infinite.
const LARGEST_T: f64 = 1e30;

/// Student's t distribution. With 0 degrees of freedom, all its probabilities and quantiles are NaN.
pub struct Student {
    distribution: Option<StudentsT>,
}

impl Student {
    pub fn new(degrees_of_freedom: usize) -> Self {
        let location = 0.0;
        let scale = 1.0;
        let distribution = StudentsT::new(location, scale, degrees_of_freedom as f64).ok();
        Self { distribution }
    }

    /// The upper tail probability P(T ≥ t), which is the one-sided p-value of `t`.
    pub fn tail(&self, t: f64) -> f64 {
        match self.distribution {
            Some(distribution) => distribution.sf(t.clamp(-LARGEST_T, LARGEST_T)),
            None => f64::NAN,
        }
    }

    /// The t with P(T ≤ t) = `probability`.
    pub fn quantile(&self, probability: f64) -> f64 {
        match self.distribution {
            Some(distribution) => distribution.inverse_cdf(probability),
            None => f64::NAN,
        }
    }

    /// The critical value: the t with P(T ≥ t) = `tail`.
    pub fn critical(&self, tail: f64) -> f64 {
        -self.quantile(tail)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::inference::assert_close;

    #[test]
    fn one_degree_of_freedom_gives_the_cauchy_distribution() {
        let cauchy = Student::new(1);
        assert_close(cauchy.tail(1.0), 0.25);
        assert_close(cauchy.tail(-1.0), 0.75);
        assert_close(cauchy.quantile(0.75), 1.0);
    }

    #[test]
    fn critical_values_agree_with_the_tables() {
        assert_close(Student::new(9).critical(0.025), 2.262_157_16);
        assert_close(Student::new(19).critical(0.025), 2.093_024_05);
    }

    #[test]
    fn an_infinite_statistic_has_a_p_value() {
        assert_close(Student::new(5).tail(f64::INFINITY), 0.0);
        assert_close(Student::new(5).tail(f64::NEG_INFINITY), 1.0);
    }

    #[test]
    fn without_degrees_of_freedom_everything_is_nan() {
        assert!(Student::new(0).tail(1.0).is_nan());
        assert!(Student::new(0).critical(0.05).is_nan());
    }
}
