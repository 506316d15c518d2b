//! Which layers need more digits than the run's precision has. Those are *promoted*: their products are taken
//! on the host in f64, and only the results are rounded. No other layer is affected.

use repsim_core::{Precision, Survey};

/// Below this share of two rows' squared norms, a squared distance has lost too many digits to cancellation,
/// and is recomputed from differences.
pub const CLOSE_SHARE: f64 = 0.01;

/// Distances must vary by this many times their [`relative_error`], or a correlation of them may be off by more than its
/// tolerance.
const LEAST_SIGNAL_TO_NOISE: f64 = 300.0;

/// The share of a typical entry of a Gram matrix or RDM that may be rounding error. A layer whose
/// entries vary by less has nothing to correlate. `features` is 0 for a precomputed RDM.
pub fn relative_error(precision: Precision, features: usize) -> f64 {
    match precision {
        Precision::F64 => 1e-13,
        Precision::F16 if features > 0 => 2e-6 + 1e-3 / (features as f64).sqrt(),
        _ => 2e-6,
    }
}

/// Whether some squared distances of a layer vary too little for the precision.
pub fn are_nearly_equal(squares: &[f64], precision: Precision, features: usize) -> bool {
    let count = squares.len() as f64;
    let mean = squares.iter().sum::<f64>() / count;
    let variance = squares.iter().map(|square| (square - mean).powi(2)).sum::<f64>() / count;
    variance.sqrt() < LEAST_SIGNAL_TO_NOISE * relative_error(precision, features) * mean
}

/// Each row's squared distance from the mean row, after the survey's scale: ‖z − mean‖² = z·z − 2 z·mean + mean·mean.
pub fn squares_from_mean(survey: &Survey) -> impl Iterator<Item = f64> {
    let squared_mean: f64 = survey.mean.iter().map(|mean| mean * mean).sum();
    let norms_and_dots = survey.squared_norms.iter().zip(&survey.dots_with_mean);
    norms_and_dots.map(move |(squared_norm, dot)| squared_norm - 2.0 * dot + squared_mean)
}

/// Whether all of a layer's distances may be nearly equal. Its n rows are then the corners of a simplex, so
/// they need n − 1 features, and they lie equally far from their mean.
pub fn may_be_equidistant(survey: &Survey, precision: Precision) -> bool {
    let features = survey.shift.len();
    let samples = survey.squared_norms.len();
    if precision == Precision::F64 || samples < 3 || samples > features + 1 {
        return false;
    }
    let squares: Vec<f64> = squares_from_mean(survey).collect();
    are_nearly_equal(&squares, precision, features)
}

/// The relative error of a value that is rounded to a precision.
pub fn rounding(precision: Precision) -> f64 {
    match precision {
        Precision::F16 => 3e-4,
        Precision::F64 => 7e-17,
        _ => 4e-8,
    }
}

/// Counts the *far rows*: outliers so large that rounding may spoil their distances to each other.
///
/// The survey's shift is subtracted from every row before it is rounded, so a row's rounding error grows with its
/// distance from the shift. A row is far if that error is large beside `bandwidth` times a typical distance, which is
/// the lower quartile of the rows' distances from the shift. A measure without a kernel gives a `bandwidth` of 1.
pub fn far_rows(survey: &Survey, precision: Precision, bandwidth: f64) -> usize {
    let allowed_squared_error = match precision {
        Precision::F64 => return 0,
        Precision::F16 => 1e-5,
        _ => 1e-8,
    };
    // A row is far if rounding² · square > allowed_squared_error · bandwidth² · typical_square.
    let far_ratio = allowed_squared_error * (bandwidth / rounding(precision)).powi(2);
    // Most layers have no far row even beside their least row, which is quicker to find than a quartile.
    let least_far_square = far_ratio * survey.squared_norms.iter().copied().fold(f64::INFINITY, f64::min);
    if survey
        .squared_norms
        .iter()
        .all(|&square| square <= least_far_square)
    {
        return 0;
    }

    let mut squares = survey.squared_norms.clone();
    // Rows at the shift itself give no typical distance, so the quartile is moved past them.
    let zeros = squares.iter().filter(|&&square| square == 0.0).count();
    let quartile = (squares.len() / 4).max(zeros).min(squares.len() - 1);
    let (_, &mut typical_square, _) = squares.select_nth_unstable_by(quartile, f64::total_cmp);
    squares
        .iter()
        .filter(|&&square| square > far_ratio * typical_square)
        .count()
}

/// Whether a Gaussian kernel needs f64, since many rows would underflow or several are [far](far_rows). Its σ is
/// `bandwidth` times the median distance.
pub fn kernel_needs_f64(survey: &Survey, precision: Precision, bandwidth: f64) -> bool {
    if precision == Precision::F64 {
        return false;
    }
    // Only distances between two far rows can be wrong, so one far row does no harm.
    survey.underflows_at(precision) || far_rows(survey, precision, bandwidth) > 1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn distances_are_nearly_equal_only_beside_the_noise_of_the_precision() {
        let squares = [1.0, 1.0001, 0.9999];
        assert!(are_nearly_equal(&squares, Precision::F32, 100));
        assert!(!are_nearly_equal(&squares, Precision::F64, 100));
        assert!(!are_nearly_equal(&[1.0, 2.0, 3.0], Precision::F16, 100));
    }
}
