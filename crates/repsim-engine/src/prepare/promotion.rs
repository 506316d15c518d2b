//! Which layers need more digits than the run's precision has. Those are *promoted*: their products are taken on the host
//! in f64, and only the results are rounded. No other layer is affected.

use repsim_core::{Precision, Survey};

/// Distances must vary by this many times their [`noise`] for a correlation to keep its tolerance.
const LEAST_SIGNAL: f64 = 300.0;

/// The share of a typical entry of a Gram matrix or RDM that may be rounding error. A layer whose
/// entries vary by less has nothing to correlate.
pub fn noise(precision: Precision, features: usize) -> f64 {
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
    variance.sqrt() < LEAST_SIGNAL * noise(precision, features) * mean
}

/// Whether all of a layer's distances may be nearly equal. Its rows are then the corners of a simplex, which needs as many
/// dimensions, and they lie equally far from their mean.
pub fn may_be_equidistant(survey: &Survey, precision: Precision) -> bool {
    let features = survey.shift.len();
    if precision == Precision::F64 || !(3..=features + 1).contains(&survey.norms.len()) {
        return false;
    }
    let mean_square: f64 = survey.mean.iter().map(|mean| mean * mean).sum();
    let from_mean = survey
        .norms
        .iter()
        .zip(&survey.dots)
        .map(|(norm, dot)| norm - 2.0 * dot + mean_square);
    are_nearly_equal(&Vec::from_iter(from_mean), precision, features)
}

/// The relative error of a value that is rounded to a precision.
pub fn rounding(precision: Precision) -> f64 {
    match precision {
        Precision::F16 => 3e-4,
        Precision::F64 => 7e-17,
        _ => 4e-8,
    }
}

/// Counts the rows whose rounding error is large beside `bandwidth` times a typical distance. Their distances to each other
/// may be wrong. The typical distance is the lower quartile of the rows' distances from the shift.
pub fn far_rows(survey: &Survey, precision: Precision, bandwidth: f64) -> usize {
    let allowed_squared_error = match precision {
        Precision::F64 => return 0,
        Precision::F16 => 1e-5,
        _ => 1e-8,
    };
    let mut norms = survey.norms.clone();
    let zeros = norms.iter().filter(|&&norm| norm == 0.0).count();
    let quartile = (norms.len() / 4).max(zeros).min(norms.len() - 1);
    let typical = *norms.select_nth_unstable_by(quartile, f64::total_cmp).1;
    let limit = allowed_squared_error * typical * (bandwidth / rounding(precision)).powi(2);
    norms.iter().filter(|&&norm| norm > limit).count()
}

/// Whether a Gaussian kernel needs f64, if its σ is `bandwidth` times the median distance.
pub fn kernel_needs_f64(survey: &Survey, precision: Precision, bandwidth: f64) -> bool {
    (precision != Precision::F64 && survey.outruns(precision)) || far_rows(survey, precision, bandwidth) > 1
}
