//! Centring, cosines and medians, which several formulas share.

use ndarray::{Array2, ArrayView2, Axis};

/// Each column less its mean.
pub fn centre_columns(x: ArrayView2<f64>) -> Array2<f64> {
    // Subtracting the first row makes a constant column exactly 0. Otherwise it would keep the rounding error of its
    // mean.
    let x = &x - &x.row(0);
    &x - x.sum_axis(Axis(0)) / x.nrows() as f64
}

/// A symmetric matrix, centred so that every row and every column has mean 0.
pub fn double_centre(matrix: Array2<f64>) -> Array2<f64> {
    centre_columns(centre_columns(matrix.view()).t())
}

/// Values less their mean. They are all exactly 0 if the values are equal.
pub fn centre(values: &[f64]) -> Vec<f64> {
    let mean = values.iter().map(|value| value - values[0]).sum::<f64>() / values.len() as f64;
    values.iter().map(|value| value - values[0] - mean).collect()
}

/// a·b / (‖a‖·‖b‖), where a matrix counts as the vector of its entries.
pub fn cosine<'a>(a: impl IntoIterator<Item = &'a f64>, b: impl IntoIterator<Item = &'a f64>) -> f64 {
    let mut ab = 0.0;
    let mut aa = 0.0;
    let mut bb = 0.0;
    for (a, b) in a.into_iter().zip(b) {
        ab += a * b;
        aa += a * a;
        bb += b * b;
    }
    ab / (f64::sqrt(aa) * f64::sqrt(bb))
}

/// The median of values that rise or fall, or `None` if there are none.
pub fn median_of_sorted(values: &[f64]) -> Option<f64> {
    let len = values.len();
    if len == 0 {
        return None;
    }
    Some((values[(len - 1) / 2] + values[len / 2]) / 2.0)
}
