//! How far the engine may be from the reference, and the outcome of one comparison.

use repsim_core::{Measure, Precision};
use repsim_engine::matrix::Kind;

/// The worst error of one quantity, on one case, at one precision.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Check {
    /// The case's name.
    pub case: String,
    /// What was computed.
    pub quantity: String,
    /// The precision that it was computed at.
    pub precision: Precision,
    /// The largest error. It is NaN if any value was NaN, in the engine or in the reference.
    pub error: f64,
    /// The largest error allowed.
    pub tolerance: f64,
}

impl Check {
    /// Whether the error is within the tolerance. NaN never passes.
    pub fn passes(&self) -> bool {
        self.error <= self.tolerance
    }
}

/// The largest absolute value of `errors`. It is NaN if any error is, or if there are none.
pub fn worst(errors: impl IntoIterator<Item = f64>) -> f64 {
    errors
        .into_iter()
        .map(f64::abs)
        .reduce(|largest, error| {
            if largest.is_nan() || largest > error {
                largest
            } else {
                error
            }
        })
        .unwrap_or(f64::NAN)
}

fn by_precision(precision: Precision, [at_f64, at_f32, at_f16]: [f64; 3]) -> f64 {
    match precision {
        Precision::F64 => at_f64,
        Precision::F16 => at_f16,
        _ => at_f32,
    }
}

/// The largest absolute error of a score, for 128 samples or more.
pub fn score_tolerance(measure: Measure, precision: Precision) -> f64 {
    by_precision(precision, measure.about().tolerance)
}

/// The largest error of a matrix's entry. It is absolute for the Gaussian kinds, relative to the entry for the
/// exponential distance, and relative to the largest entry for the others.
pub fn matrix_tolerance(kind: Kind, precision: Precision) -> f64 {
    // Each array has the tolerances at f64, f32 and f16.
    let tolerances = match kind {
        Kind::ExponentialDistanceSquared => [1e-9, 1e-4, 2e-3],
        _ => [1e-10, 2e-5, 4e-3],
    };
    by_precision(precision, tolerances)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nan_never_passes() {
        let passes = |error| {
            Check {
                case: String::new(),
                quantity: String::new(),
                precision: Precision::F32,
                error,
                tolerance: 1.0,
            }
            .passes()
        };
        assert!(passes(worst([0.5, -0.9])));
        for errors in [&[f64::NAN, 0.1][..], &[0.1, f64::NAN, 0.2], &[0.1, -2.0], &[]] {
            assert!(!passes(worst(errors.iter().copied())), "{errors:?}");
        }
    }
}
